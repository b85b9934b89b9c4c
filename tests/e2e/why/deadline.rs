//! Whatever stays silent, there is an answer. `cargo xtask bench client` says how soon.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::relay::Link;
use webhook_trace_lab::roles::raw_server::Behaviour;
use webhook_trace_lab::scenario::{Mode, Setup};

use super::ask::Asker;
use super::sources::refusing;
use crate::support::{Cluster, Mute, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    tests!(on(Mode::Iptables, Pace::Timed):
        a_silent_agent_or_api_server_is_a_blind_spot,
        a_probe_goes_unanswered,
        a_sound_agent_is_read_behind_forty_silent_ones,
        an_agent_is_silent_and_a_probe_unanswered,
        a_pod_stalls_both_probes,
        a_late_answer_does_not_wait_for_a_stalled_pod_again,
    )
}

fn a_silent_agent_or_api_server_is_a_blind_spot(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "silent-source")?;
    let mute = Mute::start(&cluster.lab)?;
    let mut asker = Asker::with_all_agents(cluster)?;
    let answer = asker.ask(&["silent-source", &mute.as_agent()])?;
    answer
        .is("broken", &["not_listening"])?
        .says("blind_spots", &["did not answer"])?;

    asker.desk.reach_api_server_at(mute.address)?;
    let answer = asker.ask(&["silent-source", "--timeout=5s"])?;
    answer
        .is("broken", &["not_listening"])?
        .says("blind_spots", &["cannot read from the API server"])?;
    Ok(())
}

fn a_probe_goes_unanswered(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("unanswered", &Setup::default())?;
    Fault::NetworkDropsReplies.inject(&installed.pods[0])?;
    let answer = Asker::without_control_plane(cluster)?.ask(&["unanswered", "--probe"])?;
    answer.is("broken", &["reply_dropped"])?;
    Asker::without_agents(cluster)?
        .ask(&["unanswered", "--probe"])?
        .is("broken", &["unexplained"])?
        .says("summary", &["not a slow handler"])?
        .says(
            "blind_spots",
            &["no agent was read. One on the webhook's node would"],
        )?;
    Ok(())
}

fn a_sound_agent_is_read_behind_forty_silent_ones(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "many-silent")?;
    let mutes = (0..40)
        .map(|_| Mute::start(&cluster.lab))
        .collect::<Result<Vec<_>>>()?;
    let mut args = vec!["many-silent".to_owned()];
    args.extend(mutes.iter().map(Mute::as_agent));
    args.push(format!("--agent={}", cluster.cp().ports.api));
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let answer = Asker::without_control_plane(cluster)?.ask(&args)?;
    answer.is("broken", &["not_listening"])?;
    let spots = answer.backend["blind_spots"].to_string();
    ensure_eq!(spots.matches("did not answer").count(), mutes.len());
    ensure!(!spots.contains("The caller's side"), "{answer}");
    Ok(())
}

fn an_agent_is_silent_and_a_probe_unanswered(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("both-silent", &Setup::default())?;
    Fault::NetworkDropsReplies.inject(&installed.pods[0])?;
    let mute = Mute::start(&cluster.lab)?;
    let answer = Asker::without_control_plane(cluster)?.ask(&[
        "both-silent",
        "--probe",
        &mute.as_agent(),
    ])?;
    answer
        .is("broken", &["reply_dropped"])?
        .says("blind_spots", &["did not answer"])?;
    Ok(())
}

fn a_pod_stalls_both_probes(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("stalls-probes", &Setup::running(Behaviour::Stall))?;
    let answer = Asker::with_all_agents(cluster)?.ask(&["stalls-probes", "--probe"])?;
    // The connection arrived, so no firewall may be blamed.
    answer
        .is("broken", &["unexplained"])?
        .says("summary", &["stalls in the TLS handshake"])?
        .says("fix", &["Ask again in ten seconds"])?;
    ensure!(!answer.to_string().contains("security group"), "{answer}");

    sleep(Duration::from_secs(10));
    Asker::with_all_agents(cluster)?
        .ask(&["stalls-probes", "--probe"])?
        .is("broken", &["tls_stalled"])
        .map(drop)
}

fn a_late_answer_does_not_wait_for_a_stalled_pod_again(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("stalls-afar", &Setup::running(Behaviour::Stall))?;
    let mut asker = Asker::with_all_agents(cluster)?;
    let _link = asker
        .desk
        .move_away(Link::lagging(Duration::from_millis(400)))?;
    asker
        .ask(&["stalls-afar", "--probe"])?
        .is("broken", &["unexplained"])?
        .says("blind_spots", &["no agent fetched it"])
        .map(drop)
}
