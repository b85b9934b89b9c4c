//! More than the agent can hold. Counts stay exact or the loss is counted, and memory stays flat.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use webhook_trace_lab::agent::{self, Ports};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::client::Action;
use webhook_trace_lab::site::Site;
use webhook_trace_lab::wait;

use crate::support::{BareAgent, LoneNode, Pace, Side, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Heavy): a_full_ring_buffer, a_full_table, a_client_that_never_reads, too_many_clients]
}

fn flood(node: &LoneNode, to: SocketAddr, syns: u32, ports: u16) -> Result<()> {
    node.dial(to, Action::Flood { syns, ports })?
        .success()
        .map(drop)
}

fn outcomes(agent: &BareAgent, side: Side, outcome: &str) -> Result<u64> {
    agent.count(
        "connection_outcomes_total",
        &[
            ("backend", "storm"),
            ("side", side.name()),
            ("outcome", outcome),
        ],
    )
}

fn a_full_ring_buffer(site: &Site) -> Result<()> {
    const REFUSALS: u32 = 20_000;
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let to = "127.0.0.1:8444".parse()?;
    let agent = BareAgent::tracing(
        &node,
        &[("storm", to), ("quiet", "127.0.0.1:8445".parse()?)],
    )?;
    let began = SystemTime::now();
    agent.process.signal(Signal::SIGSTOP)?;
    flood(&node, to, REFUSALS, 1)?;
    let stopped = began..SystemTime::now();
    agent.process.signal(Signal::SIGCONT)?;

    for side in Side::BOTH {
        ensure_eq!(outcomes(&agent, side, "refused")?, u64::from(REFUSALS));
    }
    let dropped = agent.count("events_dropped_total", &[("reason", "ring_full")])?;
    let mut events = command(programs::product()?);
    events.args(["events", "--agent", &Ports::DEFAULT.api.to_string()]);
    let kept = node.0.host.run(events)?.success()?.lines().count() as u64;
    ensure!(dropped > 0, "the ring buffer did not fill");
    ensure_eq!(kept + dropped, 2 * u64::from(REFUSALS));

    ensure_eq!(losses(&node, "quiet")?, [Value::Null; 0]);
    let mut dated = 0;
    for loss in losses(&node, "storm")? {
        for end in ["first", "last"] {
            let time = humantime::parse_rfc3339(loss[end].as_str().unwrap_or_default())?;
            ensure!(stopped.contains(&time), "{loss}");
        }
        ensure_eq!(loss["reason"], "ring_full");
        dated += loss["count"].as_u64().unwrap_or_default();
    }
    ensure_eq!(dated, dropped);
    Ok(())
}

fn losses(node: &LoneNode, backend: &str) -> Result<Vec<Value>> {
    let path = format!("/v1/status?name={backend}");
    let status = agent::get(&node.0.host.net, Ports::DEFAULT.api, &path)?;
    let losses = serde_json::from_str::<Value>(&status)?["backends"][0]["losses"].take();
    Ok(serde_json::from_value(losses)?)
}

fn a_full_table(site: &Site) -> Result<()> {
    const DIALS: u32 = 170_000;
    const PORTS: u16 = 64;
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let at = |offset| SocketAddr::from(([127, 0, 0, 1], 9_000 + offset));
    let targets: Vec<_> = (0..PORTS).map(|offset| ("storm", at(offset))).collect();
    let agent = BareAgent::tracing(&node, &targets)?;
    // The webhook's side remembers each dropped SYN for as long as it could be sent again.
    node.0.host.net.wall("input", "tcp dport 9000-9999")?;
    let before = agent.memory()?;
    flood(&node, at(0), DIALS, PORTS)?;

    let attempts = agent.count("connection_attempts_total", &[("side", "webhook")])?;
    let missed = agent.count(
        "observations_missed_total",
        &[("reason", "flow_table_full")],
    )?;
    ensure!(
        missed > 0 && attempts + missed >= DIALS.into(),
        "{attempts} attempts, {missed} missed"
    );
    let status = agent::get(&node.0.host.net, Ports::DEFAULT.api, "/v1/status")?;
    let losses = &serde_json::from_str::<Value>(&status)?["losses"];
    ensure!(losses["last_blind"].is_string(), "{losses}");
    wait::until("each followed SYN to be counted as dropped", || {
        Ok(outcomes(&agent, Side::Webhook, "syn_dropped")? >= attempts)
    })?;
    ensure_eq!(outcomes(&agent, Side::Webhook, "syn_dropped")?, attempts);
    let grown = agent.memory()?.saturating_sub(before);
    ensure!(grown < 16 << 10, "memory grew by {grown} KiB");
    Ok(())
}

fn a_client_that_never_reads(site: &Site) -> Result<()> {
    const ROUND: u32 = 20_000;
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let (storm, quiet) = ("127.0.0.1:8444".parse()?, "127.0.0.1:8445".parse()?);
    let agent = BareAgent::tracing(&node, &[("storm", storm), ("quiet", quiet)])?;
    let mut stuck = node
        .0
        .host
        .net
        .enter(|| Ok(TcpStream::connect(Ports::DEFAULT.api)?))?;
    stuck.write_all(b"GET /v1/events?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    node.dial(quiet, Action::Connect)?;

    let mut memory = Vec::new();
    for _ in 0..5 {
        flood(&node, storm, ROUND, 1)?;
        ensure_eq!(agent.events("name=quiet")?.len(), 2);
        memory.push(agent.memory()?);
    }
    ensure_eq!(
        outcomes(&agent, Side::Caller, "refused")?,
        5 * u64::from(ROUND)
    );
    ensure!(agent.count("events_dropped_total", &[("reason", "history_full")])? > 0);
    // The first two rounds fill the history.
    ensure!(
        memory[4] < memory[1] + 2048,
        "memory in KiB after each round: {memory:?}"
    );
    Ok(())
}

fn too_many_clients(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("storm", "127.0.0.1:8444".parse()?)])?;
    let (net, Ports { api, metrics }) = (&node.0.host.net, Ports::DEFAULT);
    let refusal = |path: &str| {
        agent::get(net, api, path)
            .err()
            .map(|error| format!("{error:#}"))
    };
    ensure!(refusal(&format!("/v1/status?name={}", "x".repeat(40_000))).is_some());

    let silent = net.enter(|| {
        Ok((0..64)
            .map(|_| TcpStream::connect(api))
            .collect::<Result<Vec<_>, _>>()?)
    })?;
    ensure!(refusal("/v1/status").is_some(), "a 65th client was served");
    agent::get(net, metrics, "/healthz")?;
    wait::until("clients that say nothing to be sent away", || {
        Ok(refusal("/v1/status").is_none())
    })?;
    drop(silent);
    Ok(())
}
