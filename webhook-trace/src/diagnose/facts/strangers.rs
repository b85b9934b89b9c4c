//! Servers that answer in a webhook's place, known by their certificates.

use super::backend::Facts;
use crate::model::Endpoint;

pub const KUBELET_PORT: u16 = 10250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stranger {
    Kubelet,
    /// With its default certificate.
    IngressController,
}

/// Whether the pod has its node's address, and the kubelet's port on it.
pub fn shares_kubelet_port(facts: &Facts, endpoint: &Endpoint) -> bool {
    let is_on_fargate = (endpoint.node.as_ref()).is_some_and(|it| it.starts_with("fargate-"));
    endpoint.address.port() == KUBELET_PORT
        && (is_on_fargate || facts.pod(endpoint).is_some_and(|pod| pod.host_network))
}

/// Whose certificate has these `names`, and whether that is certain. `at` is where it was met.
pub fn owner(names: &[String], at: Option<&Endpoint>) -> Option<(Stranger, bool)> {
    if names.iter().any(|name| name == "ingress.local") {
        return Some((Stranger::IngressController, true));
    }
    if names.iter().any(|name| name.contains(".svc")) {
        return None;
    }
    let node = at.and_then(|at| at.node.as_deref());
    let node = node.map(|node| node.trim_start_matches("fargate-"));
    let is_of_a_node = names.iter().any(|name| {
        Some(name.trim_start_matches("fargate-")) == node || name.ends_with(".internal")
    });
    let is_on_its_port = at.map(|at| at.address.port() == KUBELET_PORT);
    (is_of_a_node && is_on_its_port != Some(false))
        .then_some((Stranger::Kubelet, is_on_its_port.is_some()))
}
