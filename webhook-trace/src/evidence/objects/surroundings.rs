//! What is the same for every backend: the API servers, and what webhooks depend on.

use futures::{future::join_all, join};
use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use kube::api::ListParams;

use super::{
    gap::{Gap, Part, note},
    reduce,
};
use crate::{
    evidence::{agents::TUNNEL_LABELS, api::Api},
    model::ClusterFacts,
};

/// How the common network plugins label their node pods.
const NETWORK_LABELS: [&str; 2] = [
    "k8s-app in (aws-node,azure-cns,calico-node,canal,cilium,flannel,kindnet,kube-router,netd)",
    "app in (antrea,flannel,kindnet,kube-flannel,kube-ovn-cni,multus,ovnkube-node,weave-net)",
];

pub async fn read(api: &Api) -> (ClusterFacts, Vec<Gap>) {
    let pods = async |namespace, labels, limit| {
        api.list::<Pod>(
            namespace,
            &ListParams::default().labels(labels).limit(limit),
        )
        .await
    };
    let system = Some("kube-system");
    let own = ListParams::default().labels("kubernetes.io/service-name=kubernetes");
    let (slices, api_servers, tunnels, network, version) = join!(
        api.list::<EndpointSlice>(Some("default"), &own),
        pods(system, "component=kube-apiserver", 10),
        join_all(TUNNEL_LABELS.map(|labels| pods(system, labels, 100))),
        join_all(NETWORK_LABELS.map(|labels| pods(None, labels, 1))),
        api.version(),
    );
    let mut gaps = Vec::new();
    let slices = note(&mut gaps, Part::ApiServers, slices).unwrap_or_default();
    let addresses = slices
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .flat_map(|endpoint| &endpoint.addresses);
    let api_servers = note(&mut gaps, Part::SystemPods, api_servers);
    let tunnels = || tunnels.iter().flatten().flatten();
    let cluster = ClusterFacts {
        api_servers: addresses
            .filter_map(|address| address.parse().ok())
            .collect(),
        proxy: api_servers.iter().flatten().find_map(reduce::proxy),
        aggregator_routing: api_servers
            .iter()
            .flatten()
            .find_map(reduce::aggregator_routing),
        tunnel_nodes: tunnels()
            .filter_map(|pod| pod.spec.as_ref()?.node_name.clone())
            .collect(),
        tunnel_pod: tunnels().next().map(reduce::pod),
        version: version.ok(),
        network_pods: network
            .iter()
            .flatten()
            .flatten()
            .map(reduce::pod)
            .collect(),
        ..ClusterFacts::default()
    };
    (cluster, gaps)
}
