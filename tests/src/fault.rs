//! Faults of the network. Each affects one endpoint only, so that scenarios can share nodes.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

use crate::cluster::network::{VXLAN_PORT, pod_link};
use crate::cluster::{Family, NodeId, PodNetwork};
use crate::host::Netns;
use crate::workload::Pod;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CallerNodeDrops,
    /// An egress NetworkPolicy for the pods of this node.
    NodeDropsFromPods(NodeId),
    /// A security group.
    NetworkDrops,
    /// A stateless ACL.
    NetworkDropsReplies,
    /// Loses the third packet of each five, which TCP repairs.
    LossTowardsWebhook,
    LossFromWebhook,
    FirstSynLost,
    /// Loses this share of the packets in each direction, at places drawn from the seed.
    SeededLoss {
        percent: u8,
        seed: u64,
    },
    MtuHoleTowardsWebhook,
    MtuHoleFromWebhook,
    /// A NetworkPolicy, or ufw.
    WebhookNodeDrops,
    WebhookNodeDropsReplies,
    /// A tc program on the pod's link, as with Cilium.
    WebhookNodeDropsInTc,
    /// The firewall drops the VXLAN packet around each of the caller's.
    WebhookNodeDropsTunnel,
    WebhookNodeResets,
    WebhookNodeRejectsPort,
    WebhookNodeProhibits,
    /// A datapath in user space takes the pod's packets, and the kernel sees no drop.
    RoutedIntoTun,
    /// The pod's link is gone, and its endpoint is not.
    PodVanishes,
}

/// A fault in force. It stays until it is healed or its lab ends.
pub struct Injected {
    net: Netns,
    undo: Option<String>,
    /// This fault also ends when it is dropped.
    _tun: Option<File>,
}

impl Injected {
    pub fn heal(self) -> Result<()> {
        let undo = self.undo.context("this fault cannot be healed")?;
        self.net
            .tool(&undo.split(' ').collect::<Vec<_>>(), "")
            .map(drop)
    }
}

impl Fault {
    pub fn inject(self, pod: &Pod) -> Result<Injected> {
        let lab = pod.namespace.lab;
        let caller = &lab.node(NodeId::Cp).host.net;
        let node = &lab.node(pod.spec.node).host.net;
        let tunnelled = lab.options.pod_network == PodNetwork::Vxlan && !pod.spec.host_network;
        let on_router = if tunnelled { in_tunnel } else { plain };
        let (arriving, leaving): (&[_], &[_]) = (&["forward", "input"], &["forward", "output"]);
        let routed: &[_] = &["forward"];

        let (net, hooks, packets, way, action): (_, &[_], Matcher, _, _) = match self {
            Self::CallerNodeDrops => (caller, &["output"], plain, Way::Towards, "drop"),
            Self::NodeDropsFromPods(id) => {
                (&lab.node(id).host.net, routed, plain, Way::Towards, "drop")
            }
            Self::NetworkDrops => (&lab.router, routed, on_router, Way::Towards, "drop"),
            Self::NetworkDropsReplies => (&lab.router, routed, on_router, Way::From, "drop"),
            Self::LossTowardsWebhook => (&lab.router, routed, on_router, Way::Towards, LOSE_SOME),
            Self::LossFromWebhook => (&lab.router, routed, on_router, Way::From, LOSE_SOME),
            Self::FirstSynLost => (&lab.router, routed, on_router, Way::Towards, LOSE_FIRST),
            Self::MtuHoleTowardsWebhook => {
                (&lab.router, routed, on_router, Way::Towards, DROP_LARGE)
            }
            Self::MtuHoleFromWebhook => (&lab.router, routed, on_router, Way::From, DROP_LARGE),
            Self::WebhookNodeDrops => (node, arriving, plain, Way::Towards, "drop"),
            Self::WebhookNodeDropsReplies => (node, leaving, plain, Way::From, "drop"),
            Self::WebhookNodeDropsTunnel => (node, arriving, in_tunnel, Way::Towards, "drop"),
            Self::WebhookNodeResets => {
                (node, arriving, plain, Way::Towards, "reject with tcp reset")
            }
            Self::WebhookNodeRejectsPort => (node, arriving, plain, Way::Towards, REJECT_PORT),
            Self::WebhookNodeProhibits => (node, arriving, plain, Way::Towards, PROHIBIT),
            Self::SeededLoss { percent, seed } => {
                let rules = seeded_loss(pod.endpoint(), on_router, percent, seed);
                return firewall(&lab.router, routed, &rules);
            }
            Self::WebhookNodeDropsInTc => return drop_in_tc(node, pod),
            Self::RoutedIntoTun => return route_into_tun(node, pod),
            Self::PodVanishes => {
                pod.unplug()?;
                return Ok(Injected {
                    net: node.clone(),
                    undo: None,
                    _tun: None,
                });
            }
        };
        let rule = |&ip| format!("{} {action}", packets(SocketAddr::new(ip, pod.port), way));
        firewall(
            net,
            hooks,
            &pod.addresses.iter().map(rule).collect::<Vec<_>>(),
        )
    }
}

const LOSE_SOME: &str = "numgen inc mod 5 == 2 drop";
const LOSE_FIRST: &str = "numgen inc mod 1000 == 0 drop";
const DROP_LARGE: &str = "meta length > 1300 drop";
const REJECT_PORT: &str = "reject with icmpx type port-unreachable";
const PROHIBIT: &str = "reject with icmpx type admin-prohibited";

#[derive(Clone, Copy)]
enum Way {
    Towards,
    From,
}

type Matcher = fn(SocketAddr, Way) -> String;

fn plain(endpoint: SocketAddr, way: Way) -> String {
    let (address, port) = (endpoint.ip(), endpoint.port());
    let ip = Family::of(address).pick("ip", "ip6");
    match way {
        Way::Towards => format!("{ip} daddr {address} tcp dport {port}"),
        Way::From => format!("{ip} saddr {address} tcp sport {port}"),
    }
}

fn in_tunnel(endpoint: SocketAddr, way: Way) -> String {
    /// The UDP, VXLAN and Ethernet headers.
    const INNER_IP: u32 = 8 + 8 + 14;
    let (source_offset, bytes, value) = match endpoint.ip() {
        IpAddr::V4(address) => (12, 4, u128::from(address.to_bits())),
        IpAddr::V6(address) => (8, 16, address.to_bits()),
    };
    let offset = match way {
        Way::From => INNER_IP + source_offset,
        Way::Towards => INNER_IP + source_offset + bytes,
    };
    format!(
        "udp dport {VXLAN_PORT} @th,{},{} {value:#x}",
        offset * 8,
        bytes * 8
    )
}

fn seeded_loss(endpoint: SocketAddr, packets: Matcher, percent: u8, seed: u64) -> [String; 2] {
    let mut rng = fastrand::Rng::with_seed(seed);
    [Way::Towards, Way::From].map(|way| {
        let lost = rng.choose_multiple(0..1000, usize::from(percent) * 10);
        let lost: Vec<_> = lost.iter().map(u32::to_string).collect();
        let (packets, lost) = (packets(endpoint, way), lost.join(", "));
        format!("{packets} numgen inc mod 1000 {{ {lost} }} drop")
    })
}

fn firewall(net: &Netns, hooks: &[&str], rules: &[String]) -> Result<Injected> {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    let table = format!("inet fault{}", SERIAL.fetch_add(1, Ordering::Relaxed));
    let rules = rules.join("\n");
    let chain =
        |hook| format!("chain {hook} {{\ntype filter hook {hook} priority filter;\n{rules}\n}}");
    let chains: Vec<_> = hooks.iter().map(chain).collect();
    net.nft(&format!("table {table} {{\n{}\n}}", chains.join("\n")))?;
    Ok(Injected {
        net: net.clone(),
        undo: Some(format!("nft delete table {table}")),
        _tun: None,
    })
}

fn drop_in_tc(node: &Netns, pod: &Pod) -> Result<Injected> {
    // Classic BPF, as tc reads it: return TC_ACT_SHOT for TCP, and let neighbour discovery pass.
    let drop_tcp = |protocol_at| format!("4,48 0 0 {protocol_at},21 0 1 6,6 0 0 2,6 0 0 0");
    let link = pod_link(pod.host_number.context("the pod is on the host network")?);
    let commands = [
        format!("qdisc add dev {link} clsact"),
        format!(
            "filter add dev {link} egress protocol ip bpf da bytecode '{}'",
            drop_tcp(23)
        ),
        format!(
            "filter add dev {link} egress protocol ipv6 bpf da bytecode '{}'",
            drop_tcp(20)
        ),
    ];
    node.tool(&["tc", "-batch", "-"], &commands.join("\n"))?;
    Ok(Injected {
        net: node.clone(),
        undo: Some(format!("tc qdisc delete dev {link} clsact")),
        _tun: None,
    })
}

fn route_into_tun(node: &Netns, pod: &Pod) -> Result<Injected> {
    let name = format!(
        "sink{}",
        pod.host_number.context("the pod is on the host network")?
    );
    let tun = node.open_tun(&name)?;
    node.ip(&format!("link set {name} up"))?;
    for address in &pod.addresses {
        node.ip(&format!("route add {address} dev {name}"))?;
    }
    Ok(Injected {
        net: node.clone(),
        undo: Some(format!("ip link set {name} down")),
        _tun: Some(tun),
    })
}
