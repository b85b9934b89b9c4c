//! Wires the nodes to a router that has no other link, and pods to their node.

use anyhow::Result;

use super::{Node, NodeId, Options, PodNetwork};
use crate::host::Netns;

pub const BRIDGE: &str = "cni0";
pub const VXLAN_PORT: u16 = 8472;

/// Returns the router.
pub(super) fn connect(nodes: &[Node], options: &Options) -> Result<Netns> {
    let forwarding = [("ipv4/ip_forward", "1"), ("ipv6/conf/all/forwarding", "1")];
    let router = Netns::create()?;
    router.sysctl(&forwarding)?;
    for node in nodes {
        node.host.net.sysctl(&forwarding)?;
        router.ip(&router_side(node, options))?;
        node.host.net.ip(&node_side(node.id, options))?;
        if options.pod_network == PodNetwork::Vxlan {
            tunnel(node, options)?;
        }
    }
    Ok(router)
}

fn router_side(node: &Node, options: &Options) -> String {
    let (link, subnet) = (node.id.name(), node.id.subnet());
    let mut commands = vec![
        format!(
            "link add {link} type veth peer name eth0 netns {}",
            node.host.net.path()
        ),
        format!("link set {link} up"),
    ];
    for family in options.families {
        let bits = family.subnet_bits();
        commands.push(format!(
            "address add {}/{bits} dev {link}",
            family.router(subnet)
        ));
        if options.pod_network != PodNetwork::Vxlan {
            let pods = family.pod_cidr(subnet);
            commands.push(format!("route add {pods} via {}", family.node(subnet)));
        }
    }
    commands.join("\n")
}

fn node_side(node: NodeId, options: &Options) -> String {
    let subnet = node.subnet();
    let bridged = options.pod_network != PodNetwork::PointToPoint;
    let mut commands = vec!["link set eth0 up".to_owned()];
    if bridged {
        // A bridge without an address of its own changes it as pods come and go.
        commands.push(format!(
            "link add {BRIDGE} address 02:00:00:00:01:0{subnet} up type bridge mcast_snooping 0"
        ));
    }
    for family in options.families {
        let bits = family.subnet_bits();
        commands.push(format!(
            "address add {}/{bits} dev eth0",
            family.node(subnet)
        ));
        commands.push(format!("route add default via {}", family.router(subnet)));
        commands.push(if bridged {
            format!("address add {}/{bits} dev {BRIDGE}", family.pod(subnet, 1))
        } else {
            format!("route add blackhole {}", family.pod_cidr(subnet))
        });
    }
    commands.join("\n")
}

fn tunnel(node: &Node, options: &Options) -> Result<()> {
    let underlay = options.primary_family();
    let mac = |node: NodeId| format!("02:00:00:00:02:0{}", node.subnet());
    let peers = || NodeId::ALL.into_iter().filter(|&peer| peer != node.id);
    let mut commands = vec![format!(
        "link add vxlan0 address {} up type vxlan id 1 local {} dev eth0 dstport {VXLAN_PORT} \
         nolearning",
        mac(node.id),
        node.id.address(underlay),
    )];
    for family in options.families {
        commands.push(format!(
            "address add {} dev vxlan0",
            family.pod(node.id.subnet(), 0)
        ));
        for peer in peers() {
            let (pods, gateway) = (family.pod_cidr(peer.subnet()), family.pod(peer.subnet(), 0));
            commands.push(format!(
                "neighbour add {gateway} lladdr {} dev vxlan0",
                mac(peer)
            ));
            commands.push(format!("route add {pods} via {gateway} dev vxlan0 onlink"));
        }
    }
    node.host.net.ip(&commands.join("\n"))?;
    let entries: Vec<_> = peers()
        .map(|peer| {
            format!(
                "fdb add {} dev vxlan0 dst {}",
                mac(peer),
                peer.address(underlay)
            )
        })
        .collect();
    node.host
        .net
        .tool(&["bridge", "-batch", "-"], &entries.join("\n"))?;
    Ok(())
}

/// The node's end of the link to the pod with this host number.
pub fn pod_link(host: u8) -> String {
    format!("veth{host}")
}

pub fn pod_mtu(options: &Options) -> u16 {
    match options.pod_network {
        PodNetwork::Vxlan => options.primary_family().pick(1450, 1430),
        PodNetwork::Routed | PodNetwork::PointToPoint => 1500,
    }
}

/// Creates a pod's network namespace and plugs it into `node`, as a CNI plugin would.
pub fn plug_pod(node: &Node, host: u8, options: &Options) -> Result<Netns> {
    let pod = Netns::create()?;
    let (link, subnet, mtu) = (pod_link(host), node.id.subnet(), pod_mtu(options));
    // The MAC follows from the address, so a pod that reuses one is reachable at once.
    let mut outside = vec![format!(
        "link add {link} mtu {mtu} up type veth peer name eth0 mtu {mtu} address \
         02:00:00:01:0{subnet}:{host:02x} netns {}",
        pod.path()
    )];
    let mut inside = vec!["link set eth0 up".to_owned()];
    if options.pod_network != PodNetwork::PointToPoint {
        outside.push(format!("link set {link} master {BRIDGE}"));
    }
    for &family in options.families {
        let (address, gateway) = (family.pod(subnet, host), family.pod(subnet, 1));
        if options.pod_network == PodNetwork::PointToPoint {
            outside.push(format!("address add {gateway} dev {link}"));
            outside.push(format!("route add {address} dev {link}"));
            inside.push(format!("address add {address} dev eth0"));
            inside.push(format!("route add {gateway} dev eth0"));
        } else {
            inside.push(format!(
                "address add {address}/{} dev eth0",
                family.subnet_bits()
            ));
        }
        inside.push(format!("route add default via {gateway}"));
    }
    node.host.net.ip(&outside.join("\n"))?;
    pod.ip(&inside.join("\n"))?;
    Ok(pod)
}
