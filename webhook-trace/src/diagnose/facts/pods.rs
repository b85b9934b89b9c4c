//! The state of the pods behind the endpoints, and of their nodes.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

use super::{backend::Facts, timeline::shift};
use crate::{
    admission::matcher::selects,
    model::{Budget, ChangeKind, Endpoint, PodFacts},
};

/// A pod that turned ready within this time may still be starting.
pub const STARTING: SignedDuration = SignedDuration::from_mins(1);
/// The API keeps whole seconds, and the agent hears a little later.
pub const ROUNDING: SignedDuration = SignedDuration::from_secs(2);

/// Why the pod behind an endpoint is not at its address.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    Deleted,
    Moved(Vec<IpAddr>),
    /// The objects have it there, and the agent on its node finds no process.
    NoProcess,
}

/// Only of an endpoint that still gets calls.
pub fn absence(facts: &Facts, endpoint: &Endpoint) -> Option<Absence> {
    if endpoint.pod.is_none() || facts.is_gone(endpoint) {
        return None;
    }
    let pod = facts.pod(endpoint);
    let addresses = pod.map_or(&[][..], |pod| &pod.addresses);
    if facts.objects.pods.is_some() && pod.is_none() {
        return Some(Absence::Deleted);
    }
    if !addresses.is_empty() && !addresses.contains(&endpoint.address.ip()) {
        return Some(Absence::Moved(addresses.to_vec()));
    }
    let (view, watched) = facts.wire.beside(endpoint)?;
    let sees_pods = view.agent.status.own_blind_spots().next().is_none()
        && !pod.is_some_and(|pod| pod.sandboxed);
    (sees_pods && watched.listeners.is_none()).then_some(Absence::NoProcess)
}

pub fn is_node_down(facts: &Facts, node: Option<&String>) -> bool {
    node.is_some_and(|node| facts.cluster.nodes_ready.get(node) == Some(&false))
}

/// Whether some pod could serve again without being created and scheduled anew.
pub fn has_live_pod(facts: &Facts) -> Option<bool> {
    let mut pods = facts.objects.pods.as_ref()?.iter();
    Some(pods.any(|pod| {
        pod.node.is_some() && !is_node_down(facts, pod.node.as_ref()) && !pod.is_ending()
    }))
}

/// When the first of the pods that get calls turned ready, if that is known of all.
pub fn first_ready(facts: &Facts) -> Option<Timestamp> {
    let times = facts.routable.iter().map(|at| facts.pod(at)?.ready_since);
    times.min().flatten()
}

/// When the endpoint last turned ready before `before`. The agent's record outlives the pod.
pub fn turned_ready(facts: &Facts, endpoint: &Endpoint, before: Timestamp) -> Option<Timestamp> {
    let before = shift(before, ROUNDING);
    let changes = facts.wire.changes_of(endpoint, &ChangeKind::Ready);
    let times = changes.map(|change| change.time);
    let recorded = times.filter(|&time| time <= before).max();
    let stated = facts.pod(endpoint).and_then(|pod| pod.ready_since);
    match stated.filter(|&ready| ready <= before) {
        Some(ready) => {
            let is_the_same = |time: &Timestamp| (ready..shift(ready, ROUNDING)).contains(time);
            Some(recorded.filter(is_the_same).unwrap_or(ready))
        }
        None => recorded,
    }
}

pub fn was_just_ready(facts: &Facts, endpoint: &Endpoint, at: Timestamp) -> bool {
    turned_ready(facts, endpoint, at).is_some_and(|ready| at.duration_since(ready) < STARTING)
}

/// The NetworkPolicies that isolate this pod. None applies on the host network.
pub fn policies(facts: &Facts, pod: &PodFacts) -> Option<Vec<String>> {
    let policies = facts.objects.policies.as_ref()?.iter().filter(|policy| {
        policy.ingress && !pod.host_network && selects(&policy.pod_selector, &pod.labels)
    });
    Some(policies.map(|policy| policy.name.clone()).collect())
}

pub fn covers(budget: &Budget, pod: &PodFacts) -> bool {
    let selector = budget.spec.selector.as_ref();
    budget
        .namespace
        .as_ref()
        .is_none_or(|it| *it == pod.namespace)
        && selector.is_some_and(|it| selects(it, &pod.labels))
}

/// Whether no pod is there to take a call.
pub fn are_down(facts: &Facts) -> bool {
    let are_known = facts.service().is_some_and(|it| it.endpoints_known);
    let is_down = |at: &&Endpoint| {
        !at.ready || absence(facts, at).is_some() || is_node_down(facts, at.node.as_ref())
    };
    (are_known || !facts.routable.is_empty()) && facts.routable.iter().all(is_down)
}

/// Whether the pods may be down for want of the network plugin.
pub fn may_lack_network(facts: &Facts) -> bool {
    let mut plugins = facts.cluster.network_pods.iter();
    let is_lost = |at: &&Endpoint| absence(facts, at) == Some(Absence::NoProcess);
    plugins.any(|pod| pod.ready_since.is_none())
        || facts.routable.iter().any(is_lost)
        || (facts.pods().iter()).any(|pod| pod.node.is_some() && pod.addresses.is_empty())
}
