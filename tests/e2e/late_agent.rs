//! Agents that start after the traffic did, or on a kernel that tells them less.

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup, catalog};

use crate::support::{
    Cluster, Pace, Side, Test, allowed, ensure_eq, expect, fails, only, settle, tests,
};

pub fn tests() -> Vec<Test> {
    let groups = [
        tests![on(Mode::Iptables, Pace::Heavy): picks_up_older_connections, works_without_drop_reasons],
        tests![on(Mode::Ipv6, Pace::Heavy): picks_up_older_connections],
    ];
    groups.into_iter().flatten().collect()
}

fn picks_up_older_connections(cluster: &Cluster) -> Result<()> {
    let slow = cluster.install("older-slow", &Setup::default())?;
    let cut_off = cluster.install("older-cut-off", &Setup::default())?;
    for installed in [&slow, &cut_off] {
        allowed(&installed.webhook.call(Handler::Allow)?)?;
    }
    let cp = cluster.extra_agent(NodeId::Cp, &[])?;
    let worker = cluster.extra_agent(NodeId::Worker1, &[])?;
    for installed in [&slow, &cut_off] {
        cp.wait_until_watching(installed.backend(), &installed.endpoints())?;
        worker.wait_until_watching(installed.backend(), &installed.endpoints())?;
    }

    allowed(&slow.webhook.call(Handler::Allow)?)?;
    fails(
        &slow.webhook.call(Handler::Hang)?,
        "context deadline exceeded",
    )?;
    // The agent that saw the handshake proves that all three calls used one connection.
    let whole = "established answered answered request_timeout";
    let whole = expect(&[cluster.cp()], slow.backend(), Side::Caller, whole)?;
    let truth = only(&whole, "request_timeout")?;
    for (agent, side) in [(&cp, Side::Caller), (&worker, Side::Webhook)] {
        let events = expect(&[agent], slow.backend(), side, "answered request_timeout")?;
        let timeout = only(&events, "request_timeout")?;
        ensure_eq!(timeout.connection, truth.connection);
        ensure_eq!(timeout.endpoint, truth.endpoint);
        ensure_eq!(timeout.caller.kind, "apiserver");
    }

    // Here the first thing that the late agent sees is the request that fails.
    Fault::NetworkDrops.inject(&cut_off.pods[0])?;
    fails(
        &cut_off.webhook.call(Handler::Allow)?,
        "context deadline exceeded",
    )?;
    expect(&[&cp], cut_off.backend(), Side::Caller, "request_unacked").map(drop)
}

fn works_without_drop_reasons(cluster: &Cluster) -> Result<()> {
    let agent = cluster.extra_agent(NodeId::Worker1, &["--no-drop-reasons"])?;
    let mut played = Vec::new();
    for name in [
        "healthy",
        "closes-after-answering",
        "not-listening",
        "reset-after-hello",
        "webhook-node-drops",
    ] {
        let scenario = catalog::named(name)?;
        let mut installed = cluster.install(&format!("no-reason-{name}"), &scenario.setup)?;
        agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
        scenario.play(&mut installed)?;
        played.push((scenario, installed));
    }
    settle();
    for (scenario, installed) in &played {
        for event in expect(
            &[&agent],
            installed.backend(),
            Side::Webhook,
            scenario.webhook.0,
        )? {
            ensure!(event.drop_reason.is_none(), "{event:?}");
        }
    }
    Ok(())
}
