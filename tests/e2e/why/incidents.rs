//! Four outages as they were reported, with agents everywhere and with none on the control plane.
//! The fifth is in `deadlock`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup, catalog};
use webhook_trace_lab::workload::{Kind, Program, Tls};

use super::ask::{Asker, error_of};
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, fails, tests};

pub fn tests() -> Vec<Test> {
    let on = |mode| tests!(on(mode, Pace::Asking): broad_selector, ready_too_early, install_race, security_group);
    [Mode::Iptables, Mode::Aggregator]
        .into_iter()
        .flat_map(on)
        .collect()
}

fn both(cluster: &Cluster) -> Result<[Asker<'_>; 2]> {
    Ok([
        Asker::with_all_agents(cluster)?,
        Asker::without_control_plane(cluster)?,
    ])
}

fn broad_selector(cluster: &Cluster) -> Result<()> {
    let scenario = catalog::named("broad-selector")?;
    let mut installed = cluster.install("tyk", &scenario.setup)?;
    let replies = scenario.play(&mut installed)?;
    let error = replies
        .iter()
        .find_map(|reply| error_of(reply).ok())
        .unwrap_or_default();
    for asker in both(cluster)? {
        asker
            .ask(&["--error", error])?
            .is("degraded", &["selector_too_broad"])?
            .says(
                "summary",
                &[
                    "control-plane=controller-manager",
                    "deployment/other-operator",
                    "deployment/third-operator",
                ],
            )?
            .says(
                "evidence",
                &["other-operator-7d9f-a", "third-operator-7d9f-a"],
            )?;
    }
    let asker = Asker::without_agents(cluster)?;
    asker
        .ask(&["--error", error])?
        .is("degraded", &["selector_too_broad"])?;
    let answer = asker.ask(&["tyk", "--probe"])?;
    answer.is("degraded", &["selector_too_broad"])?;

    let selector = || {
        let mut service = cluster
            .lab
            .api
            .get("/api/v1/namespaces/tyk/services/webhook")?;
        anyhow::Ok(service["spec"]["selector"].take())
    };
    let (before, [apply, undo]) = (selector()?, answer.patch_and_undo()?);
    asker.obey(apply)?;
    ensure_eq!(
        selector()?,
        json!({"control-plane": "controller-manager", "app.kubernetes.io/name": "webhook"})
    );
    asker.obey(undo)?;
    ensure_eq!(selector()?, before);
    Ok(())
}

fn mutating_with_no_listener() -> Setup {
    let mut setup = Setup::running(Program::Idle);
    setup.webhook.kind = Kind::Mutating;
    setup
}

fn ready_too_early(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("load-balancer", &mutating_with_no_listener())?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    for mut asker in both(cluster)? {
        // After a minute, a pod is no longer taken to be starting.
        asker.is_urgent = true;
        asker
            .ask(&["load-balancer"])?
            .is("broken", &["ready_before_listening"])?;
    }
    installed.pods[0].run(Tls::default())?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    for asker in both(cluster)? {
        asker
            .ask(&["load-balancer"])?
            .is("recovered", &["ready_before_listening"])?
            .says("summary", &["was Ready for", " s before it listened"])?
            .says(
                "fix",
                &[
                    "readiness probe on port 9443",
                    "webhook-trace wait load-balancer",
                    "longer timeout cannot cure",
                ],
            )?;
    }
    Ok(())
}

fn install_race(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("app-mesh", &mutating_with_no_listener())?;
    for _ in 0..3 {
        fails(
            &installed.webhook.call(Handler::Allow)?,
            "connection refused",
        )?;
    }
    sleep(Duration::from_millis(500));
    installed.pods[0].run(Tls::default())?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    for asker in both(cluster)? {
        let answer = asker.ask(&["app-mesh"])?;
        answer
            .is("recovered", &["ready_before_listening"])?
            .says("timeline", &["configuration created", " ready"])?
            .says(
                "fix",
                &["before the configuration existed", "never mutated"],
            )?;
        let moments = answer.findings()[0]["timeline"]
            .as_array()
            .into_iter()
            .flatten();
        let texts: Vec<_> = moments
            .filter_map(|moment| moment["text"].as_str())
            .collect();
        ensure!(
            texts.ends_with(&[
                "first refusal",
                "last of 3 refusals",
                "began to listen",
                "first answer"
            ]),
            "{answer}"
        );
    }

    // By the time anybody looks, the pod is often gone.
    let first = installed.pods.remove(0);
    let spec = first.spec.clone().of("webhook", "b");
    installed.pods.push(webhook_trace_lab::workload::Pod::start(
        &installed.namespace,
        spec,
    )?);
    installed.sync_endpoints()?;
    first.delete()?;
    for asker in both(cluster)? {
        asker
            .ask(&["app-mesh"])?
            .is("recovered", &["ready_before_listening"])?
            .says("summary", &["webhook-7d9f-a was Ready for"])?;
    }
    Ok(())
}

fn security_group(cluster: &Cluster) -> Result<()> {
    let scenario = catalog::named("security-group")?;
    let mut installed = cluster.install("ingress-nginx", &scenario.setup)?;
    let replies = scenario.play(&mut installed)?;
    let rule = format!("Allow TCP port {} (not 443", installed.pods[0].port);
    let [everywhere, managed] = both(cluster)?;
    let answers = [
        everywhere.ask(&["ingress-nginx"])?,
        managed.ask(&["ingress-nginx"])?,
        managed.ask(&["--error", error_of(&replies[0])?])?,
        managed.ask(&["ingress-nginx", "--probe", "--since=0"])?,
    ];
    for answer in &answers {
        answer
            .is("broken", &["dropped_in_network"])?
            .says("basis", &["inferred"])?
            .says(
                "summary",
                &[
                    "lost between",
                    "worker1: typically a security group, NACL or cloud firewall",
                ],
            )?
            .says("fix", &[&rule, "from 10.10.1.2 to 10.10.2.2"])?;
    }
    // Whether a SYN was repeated while the interface was watched decides how that is worded.
    answers[0].says("evidence", &[" left cp, and no", "worker1"])?;
    answers[1].says(
        "evidence",
        &["all at the timeout, since the configuration was created"],
    )?;
    answers[1].says("blind_spots", &["The caller's side"])?;
    Ok(())
}
