//! `caller.kind`, for callers other than a process named kube-apiserver.

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::{Family, NodeId};
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::host::Finished;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::workload::{Pod, PodSpec, Program};

use crate::support::{
    Cluster, Pace, Side, Test, ensure_eq, expect, expect_silence, only, settle, tests,
};

pub fn tests() -> Vec<Test> {
    let tunnels = |mode| {
        tests![on(mode, Pace::Crowd):
            tunnel_on_another_node,
            tunnel_on_the_webhooks_node,
            tunnel_is_refused,
            tunnel_is_cut_off,
            tunnel_is_stopped_on_its_node,
        ]
    };
    let groups = [
        tunnels(Mode::Iptables),
        tunnels(Mode::Vxlan),
        tests![on(Mode::Iptables, Pace::Crowd): process_names, kubelet_probe_of_a_starting_pod],
        tests![on(Mode::Iptables, Pace::Heavy): apiserver_cidr],
    ];
    groups.into_iter().flatten().collect()
}

/// Dials the ClusterIP from a pod on `node`, as konnectivity's agent does for the API server.
fn through_tunnel(cluster: &Cluster, installed: &Installed, node: NodeId) -> Result<Finished> {
    let spec = PodSpec::new(Program::Idle)
        .of("konnectivity-agent", "a")
        .on(node);
    let tunnel = Pod::start(&installed.namespace, spec)?;
    installed.service().wait_until_routed(node)?;
    let client = Config {
        to: installed.service().address(),
        action: cluster.https_get(installed),
    };
    let run = client.run_as("proxy-agent", &tunnel.host)?;
    settle();
    Ok(run)
}

fn verify_tunnel(
    cluster: &Cluster,
    installed: &Installed,
    node: NodeId,
    outcomes: [&'static str; 2],
) -> Result<()> {
    let backend = installed.backend();
    let called = expect(&[cluster.agent(node)], backend, Side::Caller, outcomes[0])?;
    for event in &called {
        ensure_eq!(event.caller.kind, "apiserver");
        ensure_eq!(event.caller.process.as_deref(), Some("proxy-agent"));
        ensure_eq!(event.dialed, Some(installed.service().address()));
        // The address is translated outside the pod, so the caller's side need not know the endpoint.
        let endpoint = event.endpoint.as_ref().map(|endpoint| endpoint.address);
        ensure!(
            endpoint.is_none_or(|address| address == installed.pods[0].endpoint()),
            "{event:?}"
        );
    }
    for event in expect(&[cluster.worker()], backend, Side::Webhook, outcomes[1])? {
        ensure_eq!(event.connection, called[0].connection);
        ensure!(
            event.caller.kind != "other",
            "the tunnel's call would be ignored: {event:?}"
        );
    }
    Side::BOTH
        .into_iter()
        .try_for_each(|side| expect_silence(cluster.cp(), backend, side))
}

fn tunnel_on_another_node(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("tunnel", &Setup::default())?;
    through_tunnel(cluster, &installed, NodeId::Worker2)?.success()?;
    verify_tunnel(
        cluster,
        &installed,
        NodeId::Worker2,
        ["established answered"; 2],
    )
}

fn tunnel_on_the_webhooks_node(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("tunnel-next-door", &Setup::default())?;
    through_tunnel(cluster, &installed, NodeId::Worker1)?.success()?;
    verify_tunnel(
        cluster,
        &installed,
        NodeId::Worker1,
        ["established answered"; 2],
    )
}

fn tunnel_is_refused(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("tunnel-refused", &Setup::running(Program::Idle))?;
    let run = through_tunnel(cluster, &installed, NodeId::Worker2)?;
    ensure!(run.stderr.contains("refused"), "{run}");
    verify_tunnel(cluster, &installed, NodeId::Worker2, ["refused"; 2])
}

fn tunnel_is_cut_off(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("tunnel-cut-off", &Setup::default())?;
    Fault::NetworkDrops.inject(&installed.pods[0])?;
    let run = through_tunnel(cluster, &installed, NodeId::Worker2)?;
    ensure!(run.stderr.contains("timed out"), "{run}");
    verify_tunnel(cluster, &installed, NodeId::Worker2, ["syn_timeout", ""])
}

fn tunnel_is_stopped_on_its_node(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("tunnel-stopped", &Setup::default())?;
    Fault::NodeDropsFromPods(NodeId::Worker2).inject(&installed.pods[0])?;
    let run = through_tunnel(cluster, &installed, NodeId::Worker2)?;
    ensure!(run.stderr.contains("timed out"), "{run}");
    verify_tunnel(cluster, &installed, NodeId::Worker2, ["syn_dropped", ""])?;
    expect_silence(
        cluster.agent(NodeId::Worker2),
        installed.backend(),
        Side::Webhook,
    )
}

fn process_names(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("process-names", &Setup::running(Program::Idle))?;
    let backend = installed.backend();
    let callers = [
        // Not on cp, so that only the name can tell.
        (NodeId::Worker2, "k3s-server", "apiserver"),
        (NodeId::Worker2, "k3s-agent", "apiserver"),
        (NodeId::Worker2, "rke2", "apiserver"),
        (NodeId::Worker2, "kubelite", "apiserver"),
        // On cp, with the API server's own address.
        (NodeId::Cp, "curl", "other"),
    ];
    for (node, process, kind) in callers {
        installed.service().wait_until_routed(node)?;
        let client = Config {
            to: installed.service().address(),
            action: Action::Connect,
        };
        client.run_as(process, &cluster.lab.node(node).host)?;
        let events = expect(&[cluster.agent(node)], backend, Side::Caller, "refused+")?;
        let caller = &events[events.len() - 1].caller;
        ensure_eq!(
            (caller.process.as_deref(), caller.kind.as_str()),
            (Some(process), kind)
        );
    }
    let labels = [
        ("backend", backend),
        ("outcome", "refused"),
        ("caller", "other"),
    ];
    ensure_eq!(
        cluster
            .cp()
            .metrics()?
            .count("connection_outcomes_total", &labels),
        1
    );
    Ok(())
}

fn kubelet_probe_of_a_starting_pod(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("early-probe", &Setup::running(Program::Idle))?;
    let probe = Config {
        to: installed.pods[0].endpoint(),
        action: Action::Connect,
    };
    probe.run_as("kubelet", &cluster.lab.node(NodeId::Worker1).host)?;
    for side in Side::BOTH {
        let events = expect(&[cluster.worker()], installed.backend(), side, "refused")?;
        ensure_eq!(only(&events, "refused")?.caller.kind, "other");
    }
    Ok(())
}

fn apiserver_cidr(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("provider-network", &Setup::running(Program::Idle))?;
    let (backend, to) = (installed.backend(), installed.pods[0].endpoint());
    let cidr = format!("{}/31", NodeId::Worker2.address(Family::V4));
    let told = cluster.extra_agent(NodeId::Worker1, &["--apiserver-cidr", &cidr])?;
    told.wait_until_watching(backend, &[to])?;
    Config {
        to,
        action: Action::Connect,
    }
    .run_as("client", &cluster.lab.node(NodeId::Worker2).host)?;

    for (agent, kind) in [(&told, "apiserver"), (cluster.worker(), "unknown")] {
        let events = expect(&[agent], backend, Side::Webhook, "refused")?;
        ensure_eq!(only(&events, "refused")?.caller.kind, kind);
    }
    Ok(())
}
