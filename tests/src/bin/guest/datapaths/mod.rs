//! Each datapath with each fault, seen by an agent on either end.

mod cases;
mod links;
mod netkit;
mod network;
mod why;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use webhook_trace_lab::agent::{Agent, Metrics, Ports};
use webhook_trace_lab::cluster::Node;
use webhook_trace_lab::host::{Cgroup, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::Outcomes;

use self::cases::{Case, Datapath, Fault};
use self::network::{Network, WIREGUARD_PORT};
use crate::Results;
use crate::webhook::{Certificates, ensure_met};

pub fn run(cgroup: &Cgroup, certificates: &Certificates) -> Result<Results> {
    let datapaths = Datapath::all()?;
    let cases: Vec<_> = datapaths.iter().copied().flat_map(Case::all_of).collect();
    let mut network = Network::boot(cgroup)?;
    for &datapath in &datapaths {
        let pod = network.add(datapath).with_context(|| datapath.name())?;
        for fault in [Fault::Healthy, Fault::SlowHandler] {
            let server = certificates.server(Case { datapath, fault }.endpoint());
            network.start(&pod, &server)?;
        }
    }
    let agents = [
        start_agent(&network.cp, &cases)?,
        start_agent(&network.worker, &cases)?,
    ];
    let on_node = why::of_flow_that_drops(&network, &agents, certificates);
    let called = call_all(&network, certificates, &cases)?;
    let on_router = why::of_router_that_drops(&network, &agents, certificates);

    // Judged only after the last call, so that a late or repeated outcome shows too.
    let metrics = [agents[0].metrics()?, agents[1].metrics()?];
    let mut results = vec![
        ("OpenVSwitch-Why-Flow".to_owned(), on_node),
        ("OpenVSwitch-Why-Router".to_owned(), on_router),
    ];
    for (case, called) in called {
        let judged = called.and_then(|()| judge(case, &agents, [&metrics[0], &metrics[1]]));
        results.push((case.name(), judged));
    }
    for datapath in datapaths {
        let agent = &agents[usize::from(datapath != Datapath::Ipvs)];
        if datapath != Datapath::Mesh {
            let name = format!("{datapath:?}-Status");
            results.push((name, is_in_status(datapath, &*agent.status()?)));
        }
    }
    // Last, because XDP on any device changes what `why` may conclude.
    results.extend(links::run(&network, &agents, certificates)?);
    Ok(results)
}

fn start_agent(node: &Node, cases: &[Case]) -> Result<Agent> {
    let mut agent = command(programs::product()?);
    agent.args(Ports::DEFAULT.agent_args(node));
    agent.args(why::targets());
    for case in cases {
        let mut addresses = vec![case.dialed(), case.endpoint()];
        addresses.dedup();
        agent.args(
            addresses
                .iter()
                .map(|address| format!("--target={}={address}", case.name())),
        );
    }
    Agent::start(node, Ports::DEFAULT, agent)
}

/// A firewall cannot tell WireGuard's packets apart, so each of the last two faults hits everything.
fn call_all(
    network: &Network,
    certificates: &Certificates,
    cases: &[Case],
) -> Result<Vec<(Case, Result<()>)>> {
    let mut called = Vec::new();
    let mut call_at_once = |is_chosen: &dyn Fn(&Case) -> bool| {
        let mut clients = Vec::new();
        for &case in cases.iter().filter(|case| is_chosen(case)) {
            let handler = match case.fault {
                Fault::SlowHandler => Handler::Hang,
                _ => Handler::Allow,
            };
            let client = certificates.client(case.dialed(), handler)?;
            clients.push((case, network.cp.services.spawn("client", client)?));
        }
        for (case, client) in clients {
            called.push((case, ensure_met(client, case.expected()?.error)));
        }
        anyhow::Ok(())
    };
    // The emulator is too slow for many TLS handshakes at once.
    for datapath in Datapath::all()? {
        let hits_all = |fault| matches!(fault, Fault::TunnelDropped | Fault::NetworkDrops);
        call_at_once(&|case| case.datapath == datapath && !hits_all(case.fault))?;
    }
    let worker = &network.worker.host.net;
    worker.wall("input", "iif eth0 meta l4proto { 4, 17 }")?;
    call_at_once(&|case| case.fault == Fault::TunnelDropped)?;
    network.router.wall("forward", "")?;
    call_at_once(&|case| case.fault == Fault::NetworkDrops)?;
    Ok(called)
}

fn judge(case: Case, [cp, worker]: &[Agent; 2], metrics: [&Metrics; 2]) -> Result<()> {
    let (name, expected) = (case.name(), case.expected()?);
    let called = cp.events(&name)?;
    // A mesh's proxy is a caller too.
    let arrived = worker.events_where(|e| e.backend == name && e.caller.kind != "other")?;
    let sides = [
        ("caller", "apiserver", expected.caller, metrics[0]),
        ("webhook", "unknown", expected.webhook, metrics[1]),
    ];
    for (side, caller, outcomes, metrics) in sides {
        let counted = metrics.outcomes(&[("backend", &name), ("side", side), ("caller", caller)]);
        Outcomes(outcomes)
            .check(&counted)
            .with_context(|| format!("the {side} side: {called:?} {arrived:?}"))?;
    }
    let first = called.first().context("the caller's side has no event")?;
    ensure!(
        called.iter().all(|event| event.side == "caller"),
        "{called:?}"
    );
    for event in &arrived {
        let has_reason = (event.drop_reason.as_deref())
            .is_some_and(|reason| reason.starts_with(expected.drop_reason));
        let has_tunnel = (event.line).contains(&format!(r#""tunnel":"{}""#, case.datapath.name()));
        ensure!(
            event.connection == first.connection
                && event.endpoint.as_ref().map(|it| it.address) == Some(case.endpoint())
                && has_reason == (event.outcome == "syn_dropped")
                && has_tunnel == (case.fault == Fault::TunnelDropped),
            "{event:?} after {first:?}"
        );
    }
    for agent in [cp, worker] {
        let status = agent.backend_status(&name)?;
        ensure!(status["losses"][0].is_null(), "{status}");
    }
    Ok(())
}

fn is_in_status(datapath: Datapath, status: &Value) -> Result<()> {
    let mut all = status["datapaths"].as_array().into_iter().flatten();
    let entry = all.find(|entry| entry["kind"] == datapath.name());
    let entry = entry.with_context(|| format!("it is not in {}", status["datapaths"]))?;
    let hides_drops = datapath == Datapath::OpenVSwitch && cases::hides_open_vswitch()?;
    let is_sealed = datapath == Datapath::WireGuard;
    let has_blind_spot = hides_drops || is_sealed || datapath == Datapath::Ipvs;
    let is_told =
        (status["blind_spots"].as_array()).is_some_and(|all| all.contains(&entry["unseen"]));
    ensure!(
        entry["hides_drops"] == hides_drops
            && is_told == has_blind_spot
            && (entry["dropped"]["port"] == WIREGUARD_PORT) == is_sealed,
        "{entry}"
    );
    Ok(())
}
