//! `why` on Open vSwitch, which before Linux 6.6 drops a packet without a trace.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::host::command;
use webhook_trace_lab::relay::Relay;
use webhook_trace_lab::roles::client::Action;
use webhook_trace_lab::{programs, wait};

use super::cases::{Datapath, POD, hides_open_vswitch};
use super::network::Network;
use crate::webhook::Certificates;

const BEHIND_FLOW: u16 = 9100;
const BEHIND_ROUTER: u16 = 9101;

fn endpoint(port: u16) -> SocketAddr {
    (Datapath::OpenVSwitch.pod(POD), port).into()
}

pub fn targets() -> [String; 2] {
    [BEHIND_FLOW, BEHIND_ROUTER].map(|port| format!("--target=why-{port}={}", endpoint(port)))
}

pub fn of_flow_that_drops(
    network: &Network,
    agents: &[Agent; 2],
    certificates: &Certificates,
) -> Result<()> {
    let flow = format!("ovs-ofctl add-flow br-int tcp,tp_dst={BEHIND_FLOW},actions=drop");
    network.worker.host.sh(&flow)?;
    let expected = if hides_open_vswitch()? {
        ("lost_on_webhook_node", "Open vSwitch")
    } else {
        ("dropped_on_webhook_node", "OVS_DROP_")
    };
    ask(network, agents, certificates, BEHIND_FLOW, expected)
}

/// The router must be dropping everything.
pub fn of_router_that_drops(
    network: &Network,
    agents: &[Agent; 2],
    certificates: &Certificates,
) -> Result<()> {
    let expected = (
        "dropped_in_network",
        "nothing of that reached the interface",
    );
    ask(network, agents, certificates, BEHIND_ROUTER, expected)
}

fn ask(
    network: &Network,
    [cp, worker]: &[Agent; 2],
    certificates: &Certificates,
    port: u16,
    (cause, evidence): (&str, &str),
) -> Result<()> {
    let (name, host) = (format!("why-{port}"), &network.cp.host);
    let dial = certificates.caller(endpoint(port), Action::Hold { syns: 1, ports: 1 })?;
    let _dial = network.cp.services.spawn("client", dial)?;
    wait::until("the dial to be overdue", || {
        Ok(!cp.events(&name)?.is_empty())
    })?;
    let tunnel = Relay::start(
        &host.net,
        vec![(network.worker.host.net.clone(), worker.ports.api)],
    )?;
    let mut why = command(programs::product()?);
    why.args(["why", &name, "-o", "json"]);
    why.args([cp.ports.api, tunnel.address].map(|agent| format!("--agent={agent}")));
    let finished = host.run(why)?;
    let answer: Value =
        serde_json::from_str(&finished.stdout).with_context(|| finished.to_string())?;
    match answer["backends"][0]["findings"]
        .as_array()
        .map(Vec::as_slice)
    {
        Some([it]) if it["cause"] == cause && it["evidence"].to_string().contains(evidence) => {
            Ok(())
        }
        _ => bail!("expected {cause}: {finished}"),
    }
}
