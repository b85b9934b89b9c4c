//! A Service and its EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pod::{COMMON_LABEL, PORT_NAME};
use super::{Namespace, Pod, PodState};
use crate::cluster::{Family, NodeId, path_of};

#[derive(Clone, Debug)]
pub struct ServiceSpec {
    pub name: &'static str,
    pub port: u16,
    /// `None` targets the container port by its name.
    pub target_port: Option<u16>,
    /// In a dual-stack cluster, the family of the address that the API server dials.
    pub primary_family: Option<Family>,
    /// Puts an unrelated port before the webhook's.
    pub metrics_port: bool,
}

impl Default for ServiceSpec {
    fn default() -> Self {
        Self {
            name: "webhook",
            port: 443,
            target_port: None,
            primary_family: None,
            metrics_port: false,
        }
    }
}

pub struct Service<'a> {
    namespace: Namespace<'a>,
    pub spec: ServiceSpec,
    /// The primary first.
    pub cluster_ips: Vec<IpAddr>,
    object: Value,
    slice_paths: BTreeSet<String>,
    routed: Vec<IpAddr>,
}

impl<'a> Service<'a> {
    pub const METRICS_PORT: u16 = 8080;

    pub fn create(namespace: &Namespace<'a>, spec: ServiceSpec, pods: &[Pod]) -> Result<Self> {
        let mut families = namespace.lab.options.families.to_vec();
        families.sort_by_key(|&family| Some(family) != spec.primary_family);
        let target = spec.target_port.map_or(json!(PORT_NAME), Value::from);
        let mut ports = vec![json!({"name": "https", "port": spec.port, "targetPort": target})];
        if spec.metrics_port {
            ports.insert(0, json!({"name": "metrics", "port": Self::METRICS_PORT}));
        }
        let object = namespace.lab.api.create(&json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": namespace.name, "name": spec.name},
            "spec": {
                "selector": {COMMON_LABEL.0: COMMON_LABEL.1},
                "ports": ports,
                "ipFamilyPolicy": "PreferDualStack",
                "ipFamilies": families.iter().map(|family| family.name()).collect::<Vec<_>>(),
            },
        }))?;
        let mut service = Self {
            namespace: namespace.clone(),
            spec,
            cluster_ips: Vec::deserialize(&object["spec"]["clusterIPs"])?,
            object,
            slice_paths: BTreeSet::new(),
            routed: Vec::new(),
        };
        service.set_endpoints(pods)?;
        Ok(service)
    }

    /// Creates a Service that is an alias of [`Namespace::external_name`].
    pub fn create_external(namespace: &Namespace, name: &str) -> Result<()> {
        namespace.lab.api.create(&json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": namespace.name, "name": name},
            "spec": {"type": "ExternalName", "externalName": namespace.external_name()},
        }))?;
        Ok(())
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.cluster_ips[0], self.spec.port)
    }

    /// Writes one slice for each family and port number, as the EndpointSlice controller does.
    pub fn set_endpoints(&mut self, pods: &[Pod]) -> Result<()> {
        let api = &self.namespace.lab.api;
        let mut paths = BTreeSet::new();
        for family in self.cluster_ips.iter().copied().map(Family::of) {
            let mut by_port = BTreeMap::<_, Vec<_>>::new();
            for pod in pods {
                let port = self.spec.target_port.unwrap_or(pod.port);
                by_port
                    .entry(Some(port))
                    .or_default()
                    .push(endpoint(pod, family));
            }
            if by_port.is_empty() {
                by_port.insert(None, Vec::new());
            }
            for (index, (port, endpoints)) in by_port.into_iter().enumerate() {
                let slice = self.slice(family, index, port, &endpoints);
                let path = path_of(&slice)?;
                if self.slice_paths.contains(&path) {
                    api.patch(&path, &slice)?;
                } else {
                    api.create(&slice)?;
                }
                paths.insert(path);
            }
        }
        self.slice_paths
            .difference(&paths)
            .try_for_each(|path| api.delete(path))?;
        self.slice_paths = paths;

        // kube-proxy falls back on terminating endpoints when none is ready.
        let addresses = |state| -> Vec<_> {
            let chosen = pods.iter().filter(|pod| pod.spec.state == state);
            chosen.flat_map(|pod| pod.addresses.clone()).collect()
        };
        self.routed = addresses(PodState::Ready);
        if self.routed.is_empty() {
            self.routed = addresses(PodState::Terminating);
        }
        Ok(())
    }

    /// Waits until kube-proxy on `node` has caught up with the endpoints.
    pub fn wait_until_routed(&self, node: NodeId) -> Result<()> {
        let name = format!("{}/{}", self.namespace.name, self.spec.name);
        self.namespace
            .lab
            .kube_proxy(node)
            .wait_for(&name, &self.routed)
    }

    fn slice(&self, family: Family, index: usize, port: Option<u16>, endpoints: &[Value]) -> Value {
        let name = self.spec.name;
        let mut ports: Vec<_> = port
            .iter()
            .map(|port| json!({"name": "https", "port": port}))
            .collect();
        if self.spec.metrics_port {
            ports.insert(0, json!({"name": "metrics", "port": Self::METRICS_PORT}));
        }
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {
                "namespace": self.namespace.name,
                "name": format!("{name}-{}-{index}", family.name().to_lowercase()),
                "labels": {"kubernetes.io/service-name": name},
                "ownerReferences": [{
                    "apiVersion": "v1", "kind": "Service", "name": name,
                    "uid": self.object["metadata"]["uid"], "controller": true,
                }],
            },
            "addressType": family.name(), "ports": ports, "endpoints": endpoints,
        })
    }
}

fn endpoint(pod: &Pod, family: Family) -> Value {
    let state = pod.spec.state;
    json!({
        "addresses": pod.addresses.iter().filter(|&&ip| Family::of(ip) == family).collect::<Vec<_>>(),
        "nodeName": pod.spec.node.name(),
        "conditions": {
            "ready": state == PodState::Ready,
            "serving": state != PodState::NotReady,
            "terminating": state == PodState::Terminating,
        },
        "targetRef": {
            "kind": "Pod", "namespace": pod.namespace.name, "name": pod.spec.name,
            "uid": pod.object["metadata"]["uid"],
        },
    })
}
