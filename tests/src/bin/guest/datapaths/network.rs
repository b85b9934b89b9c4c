//! Two nodes behind a router, joined by every datapath at once. `cp` calls, and the worker has a
//! pod for each datapath.

use std::path::Path;

use anyhow::Result;
use webhook_trace_lab::cluster::{Node, NodeId};
use webhook_trace_lab::host::{Cgroup, Host, Netns, Process, command};
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::mesh_proxy::{self, ISTIO_PORT, LINKERD_PORT};

use super::cases::{CLUSTER_IP, Case, Datapath, Fault, POD, WALLED_POD};
use super::netkit;
use crate::DIR;

pub const WIREGUARD_PORT: u16 = 51820;

// Processes are dropped before their nodes.
pub struct Network {
    processes: Vec<Process>,
    pub router: Netns,
    pub cp: Node,
    pub worker: Node,
}

impl Network {
    pub fn boot(cgroup: &Cgroup) -> Result<Self> {
        let boot = |id| Node::boot(id, cgroup, Path::new("/etc/hosts"), Path::new(DIR));
        let network = Self {
            processes: Vec::new(),
            router: Netns::create()?,
            cp: boot(NodeId::Cp)?,
            worker: boot(NodeId::Worker1)?,
        };
        for (net, own, _) in network.ends() {
            network.router.ip(&format!(
                "link add node{own} up type veth peer name eth0 netns {}
                 address add 10.10.{own}.1/24 dev node{own}",
                net.path()
            ))?;
            net.ip(&format!(
                "link set eth0 up
                 address add 10.10.{own}.2/24 dev eth0
                 route add default via 10.10.{own}.1"
            ))?;
        }
        network.router.ip("route add 10.244.0.0/16 via 10.10.2.2")?;
        for net in [&network.router, &network.worker.host.net] {
            net.sysctl(&[("ipv4/ip_forward", "1")])?;
        }
        Ok(network)
    }

    /// Each node's network and number, and the other's number.
    fn ends(&self) -> [(&Netns, u8, u8); 2] {
        [(&self.cp.host.net, 1, 2), (&self.worker.host.net, 2, 1)]
    }

    /// Returns once it prints `ready`. It runs until the network is dropped.
    pub fn start(&mut self, host: &Host, role: &Role) -> Result<()> {
        let mut process = host.spawn("pod", role.command()?)?;
        process.wait_for_output("ready")?;
        self.processes.push(process);
        Ok(())
    }

    /// Returns the datapath's pod. Its policy is in force.
    pub fn add(&mut self, datapath: Datapath) -> Result<Host> {
        let pod = self.plug(datapath, POD)?;
        match datapath {
            Datapath::Ipvs => self.ipvs()?,
            Datapath::Ipip | Datapath::Geneve | Datapath::WireGuard => self.tunnel(datapath)?,
            Datapath::OpenVSwitch => return self.open_vswitch().map(|()| pod),
            Datapath::Netkit => {
                let walled = self.plug(datapath, WALLED_POD)?;
                return self.start(&walled, &Role::Pause).map(|()| pod);
            }
            Datapath::Mesh => self.mesh(&pod)?,
        }
        let (address, port) = (datapath.pod(POD), Fault::PolicyDrops.port());
        let policy = format!("ip daddr {address} tcp dport {port}");
        self.worker.host.net.wall("forward", &policy)?;
        Ok(pod)
    }

    fn plug(&self, datapath: Datapath, host: u8) -> Result<Host> {
        let (node, pod) = (&self.worker.host.net, Netns::create()?);
        let (address, gateway) = (datapath.pod(host), datapath.pod(1));
        let link = format!("{}{host}", datapath.name());
        if datapath == Datapath::Netkit {
            netkit::add(node, &link, &pod, host == WALLED_POD)?;
        } else {
            let pod = pod.path();
            node.ip(&format!(
                "link add {link} type veth peer name eth0 netns {pod}"
            ))?;
        }
        node.ip(&format!("link set {link} up"))?;
        if datapath != Datapath::OpenVSwitch {
            node.ip(&format!(
                "address add {gateway} dev {link}
                 route add {address} dev {link}"
            ))?;
        }
        pod.ip(&format!(
            "link set eth0 up
             address add {address}/24 dev eth0
             route add default via {gateway}"
        ))?;
        self.worker.host.nested(&format!("pods/{link}"), pod)
    }

    /// As kube-proxy sets it up.
    fn ipvs(&self) -> Result<()> {
        let net = &self.cp.host.net;
        net.ip(&format!(
            "link add kube-ipvs0 type dummy
             address add {CLUSTER_IP} dev kube-ipvs0"
        ))?;
        net.sysctl(&[("ipv4/vs/conntrack", "1")])?;
        net.nft(&format!(
            "table ip proxy {{ chain out {{ type nat hook postrouting priority srcnat; ip saddr \
             {CLUSTER_IP} oif eth0 masquerade; }}; }}"
        ))?;
        let mut rules = Vec::new();
        for case in Case::all_of(Datapath::Ipvs) {
            let (service, endpoint) = (case.dialed(), case.endpoint());
            rules.push(format!("-A -t {service} -s rr"));
            if case.fault != Fault::NoEndpoint {
                rules.push(format!("-a -t {service} -r {endpoint} -m"));
            }
        }
        net.tool(&["ipvsadm", "--restore"], &rules.join("\n"))
            .map(drop)
    }

    fn tunnel(&self, datapath: Datapath) -> Result<()> {
        let subnet = datapath as u8;
        for (net, own, peer) in self.ends() {
            let (device, create, next_hop) = match datapath {
                // The module's own device, as Calico uses it.
                Datapath::Ipip => ("tunl0", String::new(), format!("via 10.10.{peer}.2 onlink")),
                Datapath::Geneve => (
                    "geneve0",
                    format!(
                        "link add geneve0 address 02:00:00:00:00:0{own} type geneve id 1 remote \
                         10.10.{peer}.2
                         link set geneve0 up
                         neighbour add 10.245.{subnet}.{peer} lladdr 02:00:00:00:00:0{peer} dev \
                         geneve0\n"
                    ),
                    format!("via 10.245.{subnet}.{peer} onlink"),
                ),
                _ => ("wg0", "link add wg0 type wireguard\n".into(), String::new()),
            };
            let beyond = match own {
                1 => format!("{}/24", datapath.pod(0)),
                _ => format!("10.245.{subnet}.{peer}"),
            };
            net.ip(&format!(
                "{create}link set {device} up
                 address add 10.245.{subnet}.{own} dev {device}
                 route add {beyond} dev {device} {next_hop}"
            ))?;
        }
        if datapath == Datapath::WireGuard {
            self.exchange_keys()?;
        }
        Ok(())
    }

    fn exchange_keys(&self) -> Result<()> {
        let wg = |verb, input: &str| self.router.tool(&["wg", verb], input.trim());
        let keys = [wg("genkey", "")?, wg("genkey", "")?];
        for (net, own, peer) in self.ends() {
            let private = &keys[usize::from(own) - 1];
            let public = wg("pubkey", &keys[usize::from(peer) - 1])?;
            let settings = format!(
                "[Interface]\nListenPort={WIREGUARD_PORT}\nPrivateKey={private}\n[Peer]\n\
                 PublicKey={public}\nAllowedIPs=0.0.0.0/0\nEndpoint=10.10.{peer}.2:{WIREGUARD_PORT}"
            );
            net.tool(&["wg", "setconf", "wg0", "/proc/self/fd/0"], &settings)?;
        }
        Ok(())
    }

    /// With its daemon, which decides the first packet of each flow.
    fn open_vswitch(&mut self) -> Result<()> {
        let host = &self.worker.host;
        host.sh("mkdir /run/openvswitch; ovsdb-tool create /run/db /etc/vswitch.ovsschema")?;
        let mut database = command("ovsdb-server");
        database.args(["--remote=punix:/run/openvswitch/db.sock", "/run/db"]);
        self.processes.push(host.spawn("ovsdb", database)?);
        host.sh("ovs-vsctl --retry --no-wait init")?;
        let switch = command("ovs-vswitchd");
        self.processes.push(host.spawn("vswitchd", switch)?);
        host.sh(&format!(
            "ovs-vsctl add-br br-int -- add-port br-int openvswitch{POD}
             ovs-ofctl add-flow br-int tcp,tp_dst={},actions=drop",
            Fault::PolicyDrops.port()
        ))?;
        host.net.ip(&format!(
            "link set br-int up
             address add {}/24 dev br-int",
            Datapath::OpenVSwitch.pod(1)
        ))
    }

    /// The refusal's port leads to a proxy that is not running.
    fn mesh(&mut self, pod: &Host) -> Result<()> {
        pod.net.nft(&mesh_proxy::redirect_rules(ISTIO_PORT))?;
        pod.net.nft(&format!(
            "insert rule ip mesh in tcp dport {} redirect to :{LINKERD_PORT}",
            Fault::Refused.port()
        ))?;
        self.start(pod, &Role::MeshProxy(ISTIO_PORT))
    }
}
