//! `why` for packets that vanish right at the worker's device: with VLAN tags, or under XDP.
//!
//! They take a second link between the nodes, chosen by their port, so that the faults hit no others.

use anyhow::Result;
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::tiny_program::{TinyProgram, Xdp};

use super::network::Network;
use super::why::{self, Port};
use crate::Results;
use crate::webhook::Certificates;

const WORKERS_MAC: &str = "02:00:00:00:01:02";

pub fn run(network: &Network, agents: &[Agent; 2], certificates: &Certificates) -> Result<Results> {
    connect(network)?;
    let ask = |port, expected| why::ask(network, agents, certificates, port, expected);
    let under = |xdp, port, expected| {
        let _program = TinyProgram::on_device(&network.worker.host.net, "eth1", xdp)?;
        ask(port, expected)
    };
    let tagged = |port| ask(port, ("lost_on_webhook_node", "seen at eth1"));
    let results = [
        ("Vlan-Why-OneTag", tagged(Port::OneTag)),
        ("Vlan-Why-TwoTags", tagged(Port::TwoTags)),
        (
            "Xdp-Why-Generic",
            under(
                Xdp::GenericDrop,
                Port::GenericXdp,
                ("dropped_on_webhook_node", "NOT_SPECIFIED"),
            ),
        ),
        // No tap sees these packets, and yet the network is not to blame.
        (
            "Xdp-Why-Driver",
            under(Xdp::DriverBounce, Port::DriverXdp, ("unexplained", "XDP")),
        ),
    ];
    Ok(results
        .map(|(name, result)| (name.to_owned(), result))
        .into())
}

fn connect(network: &Network) -> Result<()> {
    let (cp, worker) = (&network.cp.host.net, &network.worker.host.net);
    cp.ip(&format!(
        "link add eth1 type veth peer name eth1 address {WORKERS_MAC} netns {}",
        worker.path()
    ))?;
    for (net, own) in [(cp, 1), (worker, 2)] {
        // Like most cards, veth takes the outermost tag out of the frame. The others stay in it.
        net.ip(&format!(
            "link set eth1 up
             link add tags0 link eth1 up type vlan id 10
             link add tags1 link tags0 up type vlan id 11 protocol 802.1ad
             link add tags2 link tags1 up type vlan id 12
             address add 10.11.0.{own}/24 dev eth1
             address add 10.11.1.{own}/24 dev tags1
             address add 10.11.2.{own}/24 dev tags2"
        ))?;
    }
    // XDP would discard ARP too.
    cp.ip(&format!(
        "neighbour add 10.11.0.2 lladdr {WORKERS_MAC} dev eth1"
    ))?;
    // A dummy device discards what it sends, and reports no drop.
    worker.ip("link add sink up type dummy")?;
    for (net, port, route) in [
        (cp, Port::GenericXdp, "via 10.11.0.2"),
        (cp, Port::DriverXdp, "via 10.11.0.2"),
        (cp, Port::OneTag, "via 10.11.1.2"),
        (cp, Port::TwoTags, "via 10.11.2.2"),
        (worker, Port::OneTag, "dev sink"),
        (worker, Port::TwoTags, "dev sink"),
    ] {
        let port = port.number();
        net.ip(&format!(
            "route add default {route} table {port}
             rule add dport {port} table {port}"
        ))?;
    }
    Ok(())
}
