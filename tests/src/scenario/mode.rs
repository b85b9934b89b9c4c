//! The kinds of cluster that scenarios run on.

use clap::ValueEnum;

use crate::cluster::{Family, Options, PodNetwork, ProxyMode};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Mode {
    /// kube-proxy in iptables mode, on a routed IPv4 network.
    Iptables,
    /// kube-proxy in nftables mode, over VXLAN.
    Vxlan,
    /// The API server dials pods directly, and they have no bridge.
    Aggregator,
    /// IPv6 only.
    Ipv6,
    /// IPv4 and IPv6, with the API server running as `k3s-server` in the root cgroup.
    DualStack,
    /// The API server has an `https_proxy` that is down.
    HttpsProxy,
}

impl Mode {
    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no mode is hidden");
        value.get_name().to_owned()
    }

    pub fn options(self) -> Options {
        let mut options = Options::default();
        match self {
            Self::Iptables => {}
            Self::Vxlan => {
                options.proxy_mode = ProxyMode::Nftables;
                options.pod_network = PodNetwork::Vxlan;
            }
            Self::Aggregator => {
                options.aggregator_routing = true;
                options.pod_network = PodNetwork::PointToPoint;
            }
            Self::Ipv6 => options.families = &[Family::V6],
            Self::DualStack => {
                options.families = &[Family::V4, Family::V6];
                options.apiserver_name = "k3s-server";
                options.apiserver_in_root_cgroup = true;
            }
            Self::HttpsProxy => {
                let proxy = format!("http://{}:3128", Family::V4.router(1));
                options.apiserver_env.push(("https_proxy", proxy));
            }
        }
        options
    }
}
