//! Services without kube-proxy's NAT: an eBPF program changes the address in `connect()`.

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::socket_balancer::SocketBalancer;
use webhook_trace_lab::workload::{Program, Tls};

use crate::support::{
    Cluster, Pace, Side, Test, allowed, ensure_eq, expect, fails, only, settle, tests,
};

pub fn tests() -> Vec<Test> {
    tests![on(Mode::Iptables, Pace::Heavy): runs_before_or_after_the_agent]
}

fn runs_before_or_after_the_agent(cluster: &Cluster) -> Result<()> {
    let mut balanced = cluster.install("socket-balanced", &Setup::running(Program::Idle))?;
    let empty = cluster.install("socket-balanced-empty", &Setup::with_pods([]))?;
    let (cp, endpoint) = (cluster.lab.node(NodeId::Cp), balanced.pods[0].endpoint());
    let _balancers = [
        SocketBalancer::attach(cp, balanced.service().address(), Some(endpoint))?,
        SocketBalancer::attach(cp, empty.service().address(), None)?,
    ];
    // Programs run in the order of attachment, so this agent never sees the ClusterIP.
    let later = cluster.extra_agent(NodeId::Cp, &[])?;
    later.wait_until_watching(balanced.backend(), &[endpoint])?;
    later.wait_until_watching(empty.backend(), &[])?;

    fails(
        &empty.webhook.call(Handler::Allow)?,
        "connect: operation not permitted",
    )?;
    fails(
        &balanced.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    balanced.pods[0].run(Tls::default())?;
    allowed(&balanced.webhook.call(Handler::Allow)?)?;
    settle();

    let outcomes = "refused established answered";
    let arrived = expect(
        &[cluster.worker()],
        balanced.backend(),
        Side::Webhook,
        outcomes,
    )?;
    for agent in [cluster.cp(), &later] {
        let called = expect(&[agent], balanced.backend(), Side::Caller, outcomes)?;
        for event in &called {
            let twin = only(&arrived, &event.outcome)?;
            ensure_eq!(event.connection, twin.connection);
            ensure_eq!(event.endpoint, twin.endpoint);
            ensure_eq!(event.caller.kind, "apiserver");
            // kube-proxy would have masqueraded the call to a random port.
            ensure_eq!(event.caller.address, twin.caller.address);
        }
        let attempts = [("backend", balanced.backend()), ("side", "caller")];
        ensure_eq!(
            agent
                .metrics()?
                .count("connection_attempts_total", &attempts),
            2
        );

        let denied = expect(&[agent], empty.backend(), Side::Caller, "unreachable")?;
        ensure!(
            only(&denied, "unreachable")?.endpoint.is_none(),
            "{denied:?}"
        );
    }
    Ok(())
}
