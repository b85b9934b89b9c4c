//! The agents follow endpoints as they come, change and go.

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::Event;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Pod, PodSpec, PodState, Program};

use crate::support::{Cluster, Pace, Side, Test, ensure_eq, expect, fails, only, tests};

pub fn tests() -> Vec<Test> {
    let on = |mode| {
        tests![on(mode, Pace::Crowd):
            follows_a_pod_to_another_node,
            watches_a_pod_before_it_is_ready,
            resolves_a_named_port_for_each_pod,
            names_the_pod_that_had_a_reused_address,
            names_a_pod_deleted_during_the_dial,
        ]
    };
    [Mode::Iptables, Mode::Aggregator]
        .into_iter()
        .flat_map(on)
        .collect()
}

fn refuse(installed: &Installed) -> Result<()> {
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )
}

fn pods_of(events: &[Event]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|event| event.endpoint.as_ref()?.pod.as_deref())
        .collect()
}

/// Passes a change of pods on, and waits until the agents list just those pods.
fn sync(cluster: &Cluster, installed: &mut Installed) -> Result<()> {
    installed.sync_endpoints()?;
    let names: Vec<_> = installed.pods.iter().map(|pod| &pod.spec.name).collect();
    for agent in &cluster.agents {
        wait::until(
            &format!("{} to list just {names:?}", agent.node.name()),
            || {
                let listed = agent.endpoints(installed.backend())?.unwrap_or_default();
                let has = |name: &&String| listed.iter().any(|endpoint| endpoint["pod"] == **name);
                Ok(listed.len() == names.len() && names.iter().all(has))
            },
        )?;
    }
    Ok(())
}

fn follows_a_pod_to_another_node(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("moving-pod", &Setup::running(Program::Idle))?;
    refuse(&installed)?;
    let moved = PodSpec::new(Program::Idle)
        .of("webhook", "b")
        .on(NodeId::Worker2);
    let old = std::mem::replace(
        &mut installed.pods[0],
        Pod::start(&installed.namespace, moved)?,
    );
    sync(cluster, &mut installed)?;
    // The old pod is no endpoint any more, so this concerns no webhook.
    let stray = Config {
        to: old.endpoint(),
        action: Action::Connect,
    };
    let stray = stray.run_as("kubelite", &cluster.lab.node(NodeId::Cp).host)?;
    ensure!(stray.stderr.contains("refused"), "{stray}");
    refuse(&installed)?;

    let backend = installed.backend();
    let on_new_node = expect(
        &[cluster.agent(NodeId::Worker2)],
        backend,
        Side::Webhook,
        "refused",
    )?;
    ensure_eq!(pods_of(&on_new_node), ["webhook-7d9f-b"]);
    let called = expect(&[cluster.cp()], backend, Side::Caller, "refused refused")?;
    ensure_eq!(pods_of(&called), ["webhook-7d9f-a", "webhook-7d9f-b"]);
    let on_old_node = expect(&[cluster.worker()], backend, Side::Webhook, "refused")?;
    ensure_eq!(pods_of(&on_old_node), ["webhook-7d9f-a"]);
    Ok(())
}

fn watches_a_pod_before_it_is_ready(cluster: &Cluster) -> Result<()> {
    let before = SystemTime::now();
    let pod = PodSpec::new(Program::Idle).in_state(PodState::NotReady);
    let mut installed = cluster.install("not-ready-yet", &Setup::with_pods([pod]))?;
    let backend = installed.backend().to_owned();
    let watched_since = || {
        let endpoints = cluster
            .worker()
            .endpoints(&backend)?
            .context("the backend is gone")?;
        let since = endpoints[0]["watched_since"]
            .as_str()
            .context("no watched_since")?;
        anyhow::Ok(humantime::parse_rfc3339(since)?)
    };
    let since = watched_since()?;
    ensure!(
        (before..SystemTime::now()).contains(&since),
        "watched_since is outside the test"
    );

    let early = Config {
        to: installed.pods[0].endpoint(),
        action: Action::Connect,
    };
    early.run_as("kubelite", &cluster.lab.node(NodeId::Cp).host)?;
    expect(&[cluster.worker()], &backend, Side::Webhook, "refused")?;

    installed.pods[0].set_state(PodState::Ready)?;
    sync(cluster, &mut installed)?;
    refuse(&installed)?;
    expect(
        &[cluster.worker()],
        &backend,
        Side::Webhook,
        "refused refused",
    )?;
    ensure_eq!(watched_since()?, since);
    Ok(())
}

fn resolves_a_named_port_for_each_pod(cluster: &Cluster) -> Result<()> {
    let pod = |replica, port| PodSpec {
        port,
        ..PodSpec::new(Program::Idle).of("webhook", replica)
    };
    let setup = Setup::with_pods([pod("a", 9443), pod("b", 10250)]);
    let installed = cluster.install("two-port-numbers", &setup)?;
    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        for pod in &installed.pods {
            let seen = wait::some(&format!("a call to {}", pod.spec.name), || {
                refuse(&installed)?;
                let events = expect(&[agent], installed.backend(), side, "refused+")?;
                let mut endpoints = events.into_iter().filter_map(|event| event.endpoint);
                Ok(endpoints.find(|endpoint| endpoint.address == pod.endpoint()))
            })?;
            ensure_eq!(seen.pod.as_ref(), Some(&pod.spec.name));
        }
    }
    Ok(())
}

fn names_the_pod_that_had_a_reused_address(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("reused-address", &Setup::running(Program::Idle))?;
    refuse(&installed)?;
    let first = installed.pods.remove(0);
    let heir = PodSpec {
        host_number: first.host_number,
        ..first.spec.clone().of("webhook", "b")
    };
    first.delete()?;
    installed.pods.push(Pod::start(&installed.namespace, heir)?);
    sync(cluster, &mut installed)?;
    refuse(&installed)?;

    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        expect(&[agent], installed.backend(), side, "refused refused")?;
        // History is read anew, now that the address has changed hands.
        let history = agent
            .spawn_events(&["-o", "json", installed.backend()])?
            .finish()?
            .success()?;
        let history = history
            .lines()
            .map(Event::parse)
            .collect::<Result<Vec<_>>>()?;
        ensure_eq!(pods_of(&history), ["webhook-7d9f-a", "webhook-7d9f-b"]);
    }
    Ok(())
}

fn names_a_pod_deleted_during_the_dial(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("deleted-pod", &Setup::default())?;
    Fault::NetworkDrops.inject(&installed.pods[0])?;
    let Installed {
        pods,
        service,
        webhook,
        ..
    } = &mut installed;
    let labels = [("backend", webhook.backend.as_str())];
    let reply = thread::scope(|scope| {
        let call = scope.spawn(|| webhook.call(Handler::Allow));
        wait::within(Duration::from_secs(10), "the dial to begin", || {
            Ok((cluster
                .cp()
                .metrics()?
                .count("connection_attempts_total", &labels)
                > 0)
            .then_some(()))
        })?;
        pods.remove(0).delete()?;
        service.as_mut().context("no Service")?.set_endpoints(&[])?;
        call.join().expect("the call panicked")
    })?;
    fails(&reply, "context deadline exceeded")?;
    let events = expect(
        &[cluster.cp()],
        installed.backend(),
        Side::Caller,
        "syn_timeout",
    )?;
    ensure_eq!(pods_of(&events), ["webhook-7d9f-a"]);
    ensure!(
        only(&events, "syn_timeout")?.retransmits > Some(0),
        "no retransmits in {events:?}"
    );
    Ok(())
}
