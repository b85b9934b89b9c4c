//! `why` for the pod behind Open vSwitch, which before Linux 6.6 drops a packet without a trace.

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

/// Each port of the pod is a backend, behind a fault of its own.
#[derive(Clone, Copy)]
pub enum Port {
    Flow,
    Router,
    OneTag,
    TwoTags,
    GenericXdp,
    DriverXdp,
}

impl Port {
    pub fn number(self) -> u16 {
        9100 + self as u16
    }

    fn backend(self) -> String {
        format!("why-{}", self.number())
    }

    fn endpoint(self) -> SocketAddr {
        (Datapath::OpenVSwitch.pod(POD), self.number()).into()
    }
}

pub fn targets() -> [String; 6] {
    use Port::{DriverXdp, Flow, GenericXdp, OneTag, Router, TwoTags};
    [Flow, Router, OneTag, TwoTags, GenericXdp, DriverXdp]
        .map(|port| format!("--target={}={}", port.backend(), port.endpoint()))
}

pub fn of_flow_that_drops(
    network: &Network,
    agents: &[Agent; 2],
    certificates: &Certificates,
) -> Result<()> {
    let port = Port::Flow.number();
    let flow = format!("ovs-ofctl add-flow br-int tcp,tp_dst={port},actions=drop");
    network.worker.host.sh(&flow)?;
    let expected = if hides_open_vswitch()? {
        ("lost_on_webhook_node", "Open vSwitch")
    } else {
        ("dropped_on_webhook_node", "OVS_DROP_")
    };
    ask(network, agents, certificates, Port::Flow, expected)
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
    ask(network, agents, certificates, Port::Router, expected)
}

pub fn ask(
    network: &Network,
    [cp, worker]: &[Agent; 2],
    certificates: &Certificates,
    port: Port,
    (cause, evidence): (&str, &str),
) -> Result<()> {
    let (name, host) = (port.backend(), &network.cp.host);
    let dial = certificates.caller(port.endpoint(), Action::Hold { syns: 1, ports: 1 })?;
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
