//! A node: its namespaces, its cgroup subtree and its Node object.

use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use serde_json::json;

use super::{Api, Family, Options};
use crate::host::{Cgroup, Host, Process};
use crate::roles::Role;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeId {
    Cp,
    Worker1,
    Worker2,
}

impl NodeId {
    pub const ALL: [Self; 3] = [Self::Cp, Self::Worker1, Self::Worker2];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cp => "cp",
            Self::Worker1 => "worker1",
            Self::Worker2 => "worker2",
        }
    }

    pub fn subnet(self) -> u8 {
        self as u8 + 1
    }

    pub fn address(self, family: Family) -> IpAddr {
        family.node(self.subnet())
    }
}

pub struct Node {
    pub id: NodeId,
    /// Processes started here see the node's own `/proc`, `/sys`, `/run` and `/etc/hosts`, and
    /// the node's cgroup subtree as `/sys/fs/cgroup`.
    pub host: Host,
    /// The same in a cgroup below the root, where systemd would start a service.
    pub services: Host,
    next_pod: AtomicU16,
    next_port: AtomicU16,
    _init: Process,
}

impl Node {
    /// Pod addresses from here up are left to a CNI plugin.
    pub const FIRST_CNI_HOST: u8 = 230;

    pub fn boot(id: NodeId, cgroup: &Cgroup, hosts: &Path, logs: &Path) -> Result<Self> {
        let name = id.name();
        let init = Role::NodeInit {
            hostname: name.to_owned(),
            hosts: hosts.to_owned(),
        };
        let (host, init) = Host::boot(&init, cgroup.child(name)?, &logs.join(name))?;
        Ok(Self {
            id,
            services: host.nested("system.slice/lab.service", host.net.clone())?,
            host,
            next_pod: AtomicU16::new(10),
            next_port: AtomicU16::new(20_000),
            _init: init,
        })
    }

    /// The host part of a pod address that has never been used on this node.
    pub fn unused_pod_host(&self) -> Result<u8> {
        u8::try_from(self.next_pod.fetch_add(1, Ordering::Relaxed))
            .ok()
            .filter(|&host| host < Self::FIRST_CNI_HOST)
            .with_context(|| format!("{} has run out of pod addresses", self.id.name()))
    }

    /// A port that nothing else on this node's network was given.
    pub fn unused_port(&self) -> u16 {
        self.next_port.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn register(&self, api: &Api, options: &Options) -> Result<()> {
        let name = self.id.name();
        let families = options.families.iter();
        let cidrs: Vec<_> = families
            .clone()
            .map(|f| f.pod_cidr(self.id.subnet()))
            .collect();
        let mut addresses: Vec<_> = families
            .map(|&family| json!({"type": "InternalIP", "address": self.id.address(family)}))
            .collect();
        addresses.push(json!({"type": "Hostname", "address": name}));
        let mut labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
        if self.id == NodeId::Cp {
            labels["node-role.kubernetes.io/control-plane"] = json!("");
        }
        api.create(&json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs},
            "status": {
                "addresses": addresses,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }))?;
        // Admission taints a new node as not ready, and no controller runs here to lift that.
        api.patch(
            &format!("/api/v1/nodes/{name}"),
            &json!({"spec": {"taints": null}}),
        )?;
        Ok(())
    }
}
