//! An API server that is far away, sheds load or does not answer, and a terminal that goes away.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use webhook_trace_lab::host::command;
use webhook_trace_lab::relay::Link;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::Mode;
use webhook_trace_lab::terminal::Terminal;
use webhook_trace_lab::wait;

use super::front::{Front, RETRY_AFTER};
use crate::support::{Cluster, Mute, Pace, Test, ensure_eq, fails, tests};
use crate::why::{ask::Asker, sources::refusing};

pub fn tests() -> Vec<Test> {
    tests!(on(Mode::Aggregator, Pace::Asking):
        a_slow_link_makes_the_answer_late_and_not_blind,
        retry_after_is_honoured_and_a_wrong_clock_is_told_of,
        only_our_own_client_gets_events_without_their_webhooks,
        ctrl_c_answers_with_what_there_is,
        top_ends_when_its_terminal_closes,
    )
}

fn a_slow_link_makes_the_answer_late_and_not_blind(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "far-away")?;
    let mut asker = Asker::with_all_agents(cluster)?;
    let _link = asker.desk.move_away(Link {
        round_trip: Duration::from_millis(900),
        ..Link::VPN
    })?;
    let answer = asker.ask(&["far-away", "--timeout=2m"])?;
    answer.is("broken", &["not_listening"])?;
    ensure!(!answer.to_string().contains("no answer"), "{answer}");
    Ok(())
}

fn retry_after_is_honoured_and_a_wrong_clock_is_told_of(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "shed")?;
    let mut asker = Asker::without_agents(cluster)?;
    let front = Front::put_before(&mut asker.desk, "Fri, 01 Jan 2100 00:00:00 GMT")?;
    let finished = asker.run(&["shed", "--timeout=2m"])?;
    ensure!(
        finished.stdout.contains("pod webhook-")
            && !finished.stdout.contains("429")
            && finished.stderr.contains("days behind the cluster's"),
        "{finished}"
    );
    for (path, times) in front.requests.lock().unwrap().iter() {
        ensure!(
            !path.contains("customresourcedefinitions"),
            "it read the CRDs"
        );
        let is_early = |retry: &_| *retry < times[0] + Duration::from_secs(RETRY_AFTER);
        ensure!(
            times.len() > 1 && (path == "/metrics" || !times[1..].iter().any(is_early)),
            "{path}: {times:?}"
        );
    }
    Ok(())
}

fn only_our_own_client_gets_events_without_their_webhooks(cluster: &Cluster) -> Result<()> {
    let installed = refusing(cluster, "repeated")?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    let (agent, mentions) = (cluster.cp(), |text: &str| {
        text.matches("repeated.lab.test").count()
    });
    let get = |more: &str| agent.get(agent.ports.api, &format!("/v1/events?name=repeated{more}"));
    wait::until("both refusals", || Ok(mentions(&get("")?) == 2))?;
    ensure_eq!(mentions(&get("&compact=true")?), 1);
    let printed = agent.spawn_events(&["repeated", "-o", "json"])?.finish()?;
    ensure_eq!(mentions(&printed.success()?), 2);
    Ok(())
}

fn ctrl_c_answers_with_what_there_is(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "impatient")?;
    let (mut asker, mute) = (Asker::with_all_agents(cluster)?, Mute::start(&cluster.lab)?);
    // With no TLS to time out, nothing but the person ends the wait.
    asker.desk.edit_kubeconfig("mute", |cluster, _| {
        cluster["server"] = format!("http://{}", mute.address).into();
    })?;
    let mut why = asker.desk.command("why")?;
    why.args(["impatient", "--timeout=1h"]);
    let mut terminal = Terminal::start(&asker.desk.host().net, why, (120, 60))?;
    terminal.wait_for(&["waiting: for", "the API server's counters", "Ctrl-C"])?;
    // The agents are asked a second after the start, and the test cannot see when they answer.
    std::thread::sleep(Duration::from_secs(5));
    terminal.press("\x03")?;
    ensure_eq!(terminal.finish()?.code(), Some(1));
    // Its last lines may still be on their way to the screen.
    wait::until("the answer", || {
        let screen = terminal.text();
        Ok(screen.contains("interrupted") && screen.contains("not_listening"))
    })
    .map_err(|error| error.context(terminal.text()))
}

fn top_ends_when_its_terminal_closes(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "window")?;
    let desk = Asker::with_all_agents(cluster)?.desk;
    let mut top = desk.top(&["window"], (120, 24))?;
    top.wait_for(&["window/webhook:443"])?;
    top.close()?;

    // The signal goes to the shell alone, and a shell that ignores it passes it on to nobody.
    let (inner, code) = (desk.command("top")?, cluster.lab.site.dir.join("top.code"));
    let mut shell = command("sh");
    shell
        .args(["-c", r#"trap "" HUP; "$@" window; echo $? > "$0""#])
        .arg(&code)
        .arg(inner.get_program())
        .args(inner.get_args())
        .env("KUBECONFIG", &cluster.lab.kubeconfig);
    let mut shell = Terminal::start(&desk.host().net, shell, (120, 24))?;
    shell.wait_for(&["window/webhook:443"])?;
    shell.close()?;
    let code = fs::read_to_string(code)?;
    ensure!(matches!(code.trim(), "0" | "129"), "it ended with {code}");
    Ok(())
}
