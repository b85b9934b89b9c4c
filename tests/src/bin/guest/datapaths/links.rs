//! `why` for packets that vanish right at the worker's device: with a VLAN tag, or under XDP.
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
    let tagged = ask(Port::Vlan, ("lost_on_webhook_node", "seen at eth1"));
    let generic = under(
        Xdp::GenericDrop,
        Port::GenericXdp,
        ("dropped_on_webhook_node", "NOT_SPECIFIED"),
    );
    // No tap sees these packets, and yet the network is not to blame.
    let in_driver = under(Xdp::DriverBounce, Port::DriverXdp, ("unexplained", "XDP"));
    Ok(vec![
        ("Vlan-Why".to_owned(), tagged),
        ("GenericXdp-Why".to_owned(), generic),
        ("DriverXdp-Why".to_owned(), in_driver),
    ])
}

fn connect(network: &Network) -> Result<()> {
    let (cp, worker) = (&network.cp.host.net, &network.worker.host.net);
    let [tagged, generic, driver] =
        [Port::Vlan, Port::GenericXdp, Port::DriverXdp].map(Port::number);
    cp.ip(&format!(
        "link add eth1 type veth peer name eth1 address {WORKERS_MAC} netns {}",
        worker.path()
    ))?;
    for (net, own) in [(cp, 1), (worker, 2)] {
        // Like most cards, veth takes the outer tag out of the frame. The inner one stays in it.
        net.ip(&format!(
            "link set eth1 up
             address add 10.11.0.{own}/24 dev eth1
             link add vlan6 link eth1 up type vlan id 6
             link add vlan7 link vlan6 up type vlan id 7
             address add 10.11.7.{own}/24 dev vlan7"
        ))?;
    }
    // XDP would discard ARP too.
    cp.ip(&format!(
        "neighbour add 10.11.0.2 lladdr {WORKERS_MAC} dev eth1
         route add default via 10.11.0.2 table 1
         route add default via 10.11.7.2 table 2
         rule add dport {generic} table 1
         rule add dport {driver} table 1
         rule add dport {tagged} table 2"
    ))?;
    // A dummy device discards what it sends, and reports no drop.
    worker.ip(&format!(
        "link add sink up type dummy
         route add default dev sink table 1
         rule add dport {tagged} table 1"
    ))
}
