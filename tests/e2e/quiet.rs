//! These must raise nothing. Quiet cases with one caller and one webhook are scenarios.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::{Call, Pod, PodSpec, Program, Service, Stack, Tls};

use crate::support::{
    Cluster, Pace, Side, Test, allowed, ensure_eq, expect, expect_silence, fails, settle, tests,
};

pub fn tests() -> Vec<Test> {
    let on = |mode| tests![on(mode, Pace::Crowd): another_webhook_denies, restart_between_calls, kubelet_probes, other_clients, unrelated_pods_and_ports];
    [Mode::Iptables, Mode::Vxlan, Mode::Ipv6]
        .into_iter()
        .flat_map(on)
        .collect()
}

/// The API server may cancel the slower call, or wait for it. Neither is a failure.
fn another_webhook_denies(cluster: &Cluster) -> Result<()> {
    let slow = cluster.install("outvoted", &Setup::default())?;
    let veto = Setup::with_pods([PodSpec::new(Tls::default()).of("veto", "a")]);
    let veto = cluster.install("veto", &veto)?;
    fails(&veto.webhook.call(Handler::Deny)?, "denied the request")?;
    let call = Call {
        handler: Handler::AllowLate,
        handler_of: vec![(veto.pods[0].spec.name.clone(), Handler::Deny)],
        also: vec![veto.webhook.configuration.clone()],
        ..Call::default()
    };
    fails(&slow.webhook.call(call)?, "denied the request")?;
    ensure_no_failure(cluster, slow.backend())?;
    let outcomes = "established answered|request_cancelled";
    expect(&[cluster.worker()], slow.backend(), Side::Webhook, outcomes).map(drop)
}

fn restart_between_calls(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("restarted", &go_server())?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    installed.pods[0].run(Tls::default())?;
    // The API server needs a moment to take the dead connection out of its pool.
    settle();
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    ensure_no_failure(cluster, installed.backend())?;
    let outcomes = "established answered established answered";
    expect(&[cluster.cp()], installed.backend(), Side::Caller, outcomes)?;
    expect(
        &[cluster.worker()],
        installed.backend(),
        Side::Webhook,
        outcomes,
    )
    .map(drop)
}

fn go_server() -> Setup {
    Setup::running(Tls {
        stack: Stack::Go,
        ..Tls::default()
    })
}

fn ensure_no_failure(cluster: &Cluster, backend: &str) -> Result<()> {
    settle();
    for agent in &cluster.agents {
        let counted = agent
            .metrics()?
            .outcomes(&[("backend", backend), ("result", "failure")]);
        let events = agent.events_where(|e| e.backend == backend && e.result == "failure")?;
        ensure!(
            counted.is_empty() && events.is_empty(),
            "{} raised {counted:?} {events:#?}",
            agent.node.name()
        );
    }
    Ok(())
}

fn kubelet_probes(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("probed", &go_server())?;
    let (backend, to) = (installed.backend(), installed.pods[0].endpoint());
    for action in [
        Action::Connect,
        Action::ConnectAndReset,
        cluster.https_get(&installed),
    ] {
        Config { to, action }
            .run_as("kubelet", &cluster.lab.node(NodeId::Worker1).host)?
            .success()?;
    }
    ensure_no_failure(cluster, backend)?;

    let metrics = cluster.worker().metrics()?;
    let probes = [
        ("backend", backend),
        ("side", "webhook"),
        ("caller", "other"),
    ];
    ensure_eq!(metrics.count("connection_attempts_total", &probes), 3);
    ensure_eq!(
        metrics.count("stage_duration_seconds_count", &[("backend", backend)]),
        0
    );
    Ok(())
}

fn other_clients(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("scanned", &go_server())?;
    let (backend, to) = (installed.backend(), installed.service().address());
    let spec = PodSpec::new(Program::Idle)
        .of("monitor", "a")
        .on(NodeId::Worker2);
    let monitor = Pod::start(&installed.namespace, spec)?;
    installed.service().wait_until_routed(NodeId::Worker2)?;
    // From cp it has the API server's address, and the webhook's node cannot tell the two apart.
    for host in [&monitor.host, &cluster.lab.node(NodeId::Cp).host] {
        for action in [
            Action::Connect,
            Action::ConnectAndReset,
            cluster.https_get(&installed),
        ] {
            Config { to, action }.run_as("monitor", host)?.success()?;
        }
    }
    ensure_no_failure(cluster, backend)?;
    ensure_eq!(
        cluster
            .worker()
            .metrics()?
            .count("connection_attempts_total", &[("backend", backend)]),
        6
    );
    Ok(())
}

fn unrelated_pods_and_ports(cluster: &Cluster) -> Result<()> {
    let mut setup = Setup::default();
    setup.service.metrics_port = true;
    let installed = cluster.install("bystanders", &setup)?;
    let bystander = |replica| {
        Pod::start(
            &installed.namespace,
            PodSpec::new(Program::Idle).of("shop", replica),
        )
    };
    let (refusing, walled_off) = (bystander("a")?, bystander("b")?);
    Fault::WebhookNodeDrops.inject(&walled_off)?;
    let other_port = SocketAddr::new(installed.service().address().ip(), Service::METRICS_PORT);

    let unrelated = [refusing.endpoint(), walled_off.endpoint(), other_port];
    for to in unrelated {
        let run = Config {
            to,
            action: Action::Connect,
        }
        .run_as("kubelite", &cluster.lab.node(NodeId::Cp).host)?;
        ensure!(
            run.stderr.contains("refused") || run.stderr.contains("timed out"),
            "{run}"
        );
    }
    settle();
    for agent in &cluster.agents {
        let events = agent.events_where(|event| {
            let endpoint = event.endpoint.as_ref().map(|endpoint| endpoint.address);
            [event.dialed, endpoint]
                .iter()
                .flatten()
                .any(|address| unrelated.contains(address))
        })?;
        ensure!(
            events.is_empty(),
            "{} reported {events:#?}",
            agent.node.name()
        );
        Side::BOTH
            .into_iter()
            .try_for_each(|side| expect_silence(agent, installed.backend(), side))?;
    }
    Ok(())
}
