//! The ways in which one lab differs from another.

use super::Family;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub proxy_mode: ProxyMode,
    pub pod_network: PodNetwork,
    /// The API server dials endpoints itself instead of ClusterIPs, as on EKS.
    pub aggregator_routing: bool,
    /// The first is the cluster's primary family.
    pub families: &'static [Family],
    /// The API server's process name. k3s, RKE2 and MicroK8s each have their own.
    pub apiserver_name: &'static str,
    /// It runs in the node's root cgroup, as k3s does in a container.
    pub apiserver_in_root_cgroup: bool,
    pub apiserver_args: Vec<String>,
    pub apiserver_env: Vec<(&'static str, String)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            proxy_mode: ProxyMode::Iptables,
            pod_network: PodNetwork::Routed,
            aggregator_routing: false,
            families: &[Family::V4],
            apiserver_name: "kube-apiserver",
            apiserver_in_root_cgroup: false,
            apiserver_args: Vec::new(),
            apiserver_env: Vec::new(),
        }
    }
}

impl Options {
    pub fn primary_family(&self) -> Family {
        self.families[0]
    }

    /// One value for each family, as Kubernetes flags take them.
    pub(super) fn per_family(&self, value: impl Fn(Family) -> String) -> String {
        let values: Vec<_> = self.families.iter().copied().map(value).collect();
        values.join(",")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyMode {
    Iptables,
    Nftables,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodNetwork {
    /// The router carries pod addresses. Pods share a bridge on their node.
    Routed,
    /// As `Routed`, but each pod has a route of its own and no bridge, as with Calico and on EKS.
    PointToPoint,
    /// Pod traffic crosses the router inside VXLAN, as with flannel.
    Vxlan,
}
