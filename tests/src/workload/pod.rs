//! A pod: its network namespace, cgroup, processes and Pod object.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Listen, Namespace, Program, now};
use crate::cluster::{Family, NodeId, network, path_of};
use crate::host::{Host, Process};
use crate::roles::Role;

/// Every workload has this label, as the scaffolding of many operators does. Services select by it.
pub(super) const COMMON_LABEL: (&str, &str) = ("control-plane", "controller-manager");
pub(super) const PORT_NAME: &str = "webhook-server";

#[derive(Clone, Debug)]
pub struct PodSpec {
    pub name: String,
    /// The Deployment that owns it.
    pub workload: String,
    pub node: NodeId,
    pub program: Program,
    /// The container port. On the host network the lab picks a free one instead.
    pub port: u16,
    pub listen: Listen,
    pub host_network: bool,
    pub state: PodState,
    /// Take over the address of a deleted pod, given its [`Pod::host_number`].
    pub host_number: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodState {
    Ready,
    NotReady,
    /// Being deleted, and still serving.
    Terminating,
}

impl PodSpec {
    pub fn new(program: impl Into<Program>) -> Self {
        Self {
            name: String::new(),
            workload: String::new(),
            node: NodeId::Worker1,
            program: program.into(),
            port: 9443,
            listen: Listen::AsDeclared,
            host_network: false,
            state: PodState::Ready,
            host_number: None,
        }
        .of("webhook", "a")
    }

    /// Names the pod as a replica of `workload`.
    #[must_use]
    pub fn of(self, workload: &str, replica: &str) -> Self {
        Self {
            name: format!("{workload}-7d9f-{replica}"),
            workload: workload.to_owned(),
            ..self
        }
    }

    #[must_use]
    pub fn on(self, node: NodeId) -> Self {
        Self { node, ..self }
    }

    #[must_use]
    pub fn listening(self, listen: Listen) -> Self {
        Self { listen, ..self }
    }

    #[must_use]
    pub fn on_host_network(self) -> Self {
        Self {
            host_network: true,
            ..self
        }
    }

    #[must_use]
    pub fn in_state(self, state: PodState) -> Self {
        Self { state, ..self }
    }
}

pub struct Pod<'a> {
    pub namespace: Namespace<'a>,
    pub spec: PodSpec,
    /// One for each family of the cluster, the primary first.
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    /// The last part of its addresses. A pod on the host network has none.
    pub host_number: Option<u8>,
    pub host: Host,
    pub(super) object: Value,
    program: Option<Process>,
    _pause: Process,
}

impl<'a> Pod<'a> {
    pub fn start(namespace: &Namespace<'a>, spec: PodSpec) -> Result<Self> {
        let lab = namespace.lab;
        let node = lab.node(spec.node);
        let (host_number, port, net) = if spec.host_network {
            (None, node.unused_port(), node.host.net.clone())
        } else {
            let number = spec
                .host_number
                .map_or_else(|| node.unused_pod_host(), Ok)?;
            (
                Some(number),
                spec.port,
                network::plug_pod(node, number, &lab.options)?,
            )
        };
        let address = |family: &Family| match host_number {
            Some(number) => family.pod(node.id.subnet(), number),
            None => node.id.address(*family),
        };
        let host = node
            .host
            .nested(&format!("pods/{}_{}", namespace.name, spec.name), net)?;
        let mut pod = Self {
            namespace: namespace.clone(),
            addresses: lab.options.families.iter().map(address).collect(),
            port,
            host_number,
            object: Value::Null,
            program: None,
            _pause: host.spawn("pause", Role::Pause.command()?)?,
            host,
            spec,
        };
        pod.object = lab.api.create(&pod.manifest()?)?;
        pod.run(pod.spec.program)?;
        pod.set_state(pod.spec.state)?;
        Ok(pod)
    }

    /// Its primary address and container port.
    pub fn endpoint(&self) -> SocketAddr {
        SocketAddr::new(self.addresses[0], self.port)
    }

    /// Kills what runs in the pod, and returns once `program` listens in its place.
    pub fn run(&mut self, program: impl Into<Program>) -> Result<()> {
        self.program = None;
        self.spec.program = program.into();
        if let Some(command) = self.spec.program.command(self)? {
            let mut process = self.host.spawn(&self.namespace.name, command)?;
            process.wait_for_output("ready")?;
            self.program = Some(process);
        }
        Ok(())
    }

    /// What the pod's program has printed.
    pub fn output(&self) -> String {
        self.program
            .as_ref()
            .map(Process::stdout)
            .unwrap_or_default()
    }

    /// Changes the Pod object. [`super::Service::set_endpoints`] passes the change on.
    pub fn set_state(&mut self, state: PodState) -> Result<()> {
        self.spec.state = state;
        let (api, path, now) = (&self.namespace.lab.api, path_of(&self.object)?, now());
        let ready = state != PodState::NotReady;
        let conditions = ["ContainersReady", "Ready"].map(|kind| {
            json!({"type": kind, "status": if ready { "True" } else { "False" }, "lastTransitionTime": now})
        });
        let created = &self.object["metadata"]["creationTimestamp"];
        let status = json!({
            "phase": "Running", "startTime": created, "conditions": conditions,
            "hostIP": self.spec.node.address(Family::of(self.addresses[0])),
            "podIP": self.addresses[0],
            "podIPs": self.addresses.iter().map(|ip| json!({"ip": ip})).collect::<Vec<_>>(),
            "containerStatuses": [{
                "name": "manager", "image": "lab/webhook", "imageID": "", "restartCount": 0,
                "ready": ready, "started": true, "state": {"running": {"startedAt": created}},
            }],
        });
        api.patch(&format!("{path}/status"), &json!({"status": status}))?;
        if state == PodState::Terminating {
            api.delete(&format!("{path}?gracePeriodSeconds=3600"))?;
        }
        Ok(())
    }

    /// Cuts the pod off its node, as when its sandbox is gone. The objects stay.
    pub fn unplug(&self) -> Result<()> {
        let link = network::pod_link(self.host_number.context("the pod is on the host network")?);
        let node = self.namespace.lab.node(self.spec.node);
        node.host.net.ip(&format!("link delete {link}"))
    }

    /// Removes the pod and its object at once, and frees its address.
    pub fn delete(mut self) -> Result<()> {
        self.program = None;
        if self.host_number.is_some() {
            self.unplug()?;
        }
        let path = path_of(&self.object)?;
        self.namespace
            .lab
            .api
            .delete(&format!("{path}?gracePeriodSeconds=0"))
    }

    fn manifest(&self) -> Result<Value> {
        let labels = json!({
            COMMON_LABEL.0: COMMON_LABEL.1,
            "app.kubernetes.io/name": self.spec.workload,
            "pod-template-hash": "7d9f",
        });
        let containers = json!([{
            "name": "manager", "image": "lab/webhook",
            "ports": [{"name": PORT_NAME, "containerPort": self.port}],
        }]);
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let workload = &self.spec.workload;
        let deployment = self.owner("Deployment", workload, &template, &json!([]))?;
        let replica_set = self.owner(
            "ReplicaSet",
            &format!("{workload}-7d9f"),
            &template,
            &deployment,
        )?;
        Ok(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "namespace": self.namespace.name, "name": self.spec.name,
                "labels": labels, "ownerReferences": replica_set,
            },
            "spec": {
                "nodeName": self.spec.node.name(), "hostNetwork": self.spec.host_network,
                "containers": containers,
            },
        }))
    }

    /// Creates an owner unless another replica has, and returns the references to it.
    fn owner(&self, kind: &str, name: &str, template: &Value, owners: &Value) -> Result<Value> {
        let api = &self.namespace.lab.api;
        let owner = json!({
            "apiVersion": "apps/v1", "kind": kind,
            "metadata": {"namespace": self.namespace.name, "name": name, "ownerReferences": owners},
            "spec": {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template},
        });
        let owner = api.get(&path_of(&owner)?).or_else(|_| api.create(&owner))?;
        let uid = &owner["metadata"]["uid"];
        Ok(
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]),
        )
    }
}
