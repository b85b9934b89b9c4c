//! The guest's network, and what goes wrong at each address of it.
//!
//! The guest is a node with one pod. The node calls, and the pod serves.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use webhook_trace_lab::host::{Netns, command};
use webhook_trace_lab::roles::raw_server::Behaviour;

#[derive(Clone, Copy)]
pub enum Server {
    Absent,
    Tls,
    Raw(Behaviour),
}

pub struct Case {
    pub name: &'static str,
    pub address: SocketAddr,
    pub server: Server,
    /// What the client must say, or `None` if it must succeed.
    pub error: Option<&'static str>,
    /// Every event, as `side outcome`, sorted.
    pub events: &'static [&'static str],
}

pub fn all() -> Vec<Case> {
    use Server::{Absent, Raw, Tls};
    let case = |name, address: &str, server, error, events| Case {
        name,
        address: address.parse().expect("a literal address"),
        server,
        error,
        events,
    };
    let timeout = Some("timed out");
    vec![
        case(
            "healthy",
            "10.244.1.10:9000",
            Tls,
            None,
            &["caller established", "webhook established"],
        ),
        case(
            "refused",
            "10.244.1.10:9001",
            Absent,
            Some("refused"),
            &["caller refused", "webhook refused"],
        ),
        case(
            "reset",
            "10.244.1.10:9002",
            Raw(Behaviour::ResetAfterHello),
            Some("reset"),
            &["caller tls_reset", "webhook tls_reset"],
        ),
        case(
            "rejected",
            "10.244.1.10:9003",
            Absent,
            Some("No route to host"),
            &["caller unreachable", "webhook syn_dropped"],
        ),
        case(
            "dropped-leaving",
            "10.10.9.9:9004",
            Absent,
            timeout,
            &["caller syn_dropped"],
        ),
        // A node that holds both ends reports both.
        case(
            "dropped-within",
            "10.244.1.10:9004",
            Absent,
            timeout,
            &["caller syn_dropped", "webhook syn_dropped"],
        ),
        case(
            "dropped-arriving",
            "10.244.1.10:9005",
            Absent,
            timeout,
            &["caller syn_timeout", "webhook syn_dropped"],
        ),
        case(
            "queue-full",
            "10.244.1.10:9006",
            Raw(Behaviour::NeverAccept),
            timeout,
            &["caller syn_timeout", "webhook syn_ignored"],
        ),
        case(
            "answer-lost",
            "10.244.1.11:9007",
            Tls,
            timeout,
            &["caller syn_timeout", "webhook synack_timeout"],
        ),
        case(
            "lost",
            "10.10.9.9:9008",
            Absent,
            timeout,
            &["caller syn_timeout"],
        ),
        case(
            "no-route",
            "10.10.8.8:9009",
            Absent,
            Some("unreachable"),
            &["caller unreachable"],
        ),
    ]
}

/// Returns the pod. A dummy device loses a packet as a network does, with no drop to see.
pub fn build_network() -> Result<Netns> {
    let pod = Netns::create()?;
    let node = format!(
        "ip link set lo up
         ip link add pod up type veth peer name eth0 netns {}
         ip address add 10.244.1.1/24 dev pod
         ip address add 10.10.1.2/32 dev lo
         ip route add 10.244.1.11 dev pod src 10.10.1.2
         ip link add void up type dummy
         ip route add 10.10.9.0/24 dev void
         nft table ip node {{ chain c {{ type filter hook output priority 0; tcp dport 9004 drop; \
         }}; }}",
        pod.path()
    );
    // Not through `sh`, whose `ip` is BusyBox's own.
    for line in node.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let status = command(words[0]).args(&words[1..]).status()?;
        ensure!(status.success(), "`{}` failed", line.trim());
    }
    pod.ip("link set eth0 up
            address add 10.244.1.10/24 dev eth0
            address add 10.244.1.11/24 dev eth0
            link add void up type dummy
            route add 10.10.1.2 dev void")?;
    pod.nft(
        "table ip pod { chain c {
            type filter hook input priority 0
            tcp dport 9003 reject with icmp type host-unreachable
            tcp dport 9005 drop
        }; }",
    )?;
    Ok(pod)
}
