//! What listens in a pod, now and at the time of a failure.

use std::{
    net::SocketAddr,
    ops::{Range, RangeInclusive},
};

use jiff::Timestamp;

use super::backend::Facts;
use crate::model::{ChangeKind, Endpoint, Listener, PodFacts};

/// Where controllers and service meshes serve metrics, health and profiles by default.
const AUXILIARY_PORTS: [u16; 9] = [4143, 4191, 6060, 8080, 8081, 8888, 9090, 9402, 10254];
/// Metrics over TLS in most operators, and the webhook itself in some.
pub const METRICS_OR_WEBHOOK: u16 = 8443;
const MESH_PORTS: RangeInclusive<u16> = 15000..=15090;
/// Where the proxies of Linkerd, Istio and Consul take what is redirected to them.
const MESH_INBOUND: [u16; 3] = [4143, 15006, 20000];

/// Whether a connection to `address` reaches this listener. An IPv6 wildcard takes both families.
pub fn accepts(listener: &Listener, address: SocketAddr) -> bool {
    let ip = listener.address.ip().to_canonical();
    listener.address.port() == address.port()
        && (ip == address.ip() || (ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4())))
}

pub fn is_loopback(listener: &Listener) -> bool {
    listener.address.ip().to_canonical().is_loopback()
}

pub fn current<'a>(facts: &Facts<'a>, endpoint: &Endpoint) -> Option<&'a [Listener]> {
    let listeners = facts.wire.beside(endpoint)?.1.listeners.as_deref();
    listeners.filter(|_| !facts.is_gone(endpoint))
}

/// Whether a listener that would take a call is there now.
pub fn listens(facts: &Facts, endpoint: &Endpoint) -> Option<bool> {
    let mut listeners = current(facts, endpoint)?.iter();
    Some(listeners.any(|listener| accepts(listener, endpoint.address)))
}

/// Whether the agent sees that nothing in the pod would take a call.
pub fn has_no_listener(facts: &Facts, endpoint: &Endpoint) -> bool {
    let mut listeners = current(facts, endpoint).into_iter().flatten();
    // A mesh redirects what arrives to its proxy, and a sandbox has a network stack of its own.
    endpoint.pod.is_some()
        && listens(facts, endpoint) == Some(false)
        && !facts.pod(endpoint).is_some_and(|pod| pod.sandboxed)
        && !listeners.any(|listener| MESH_INBOUND.contains(&listener.address.port()))
}

/// What listened in the pod at `time`, or else now.
pub fn at<'a>(facts: &Facts<'a>, endpoint: &Endpoint, time: Timestamp) -> Option<&'a [Listener]> {
    let changes = facts.wire.changes_of(endpoint, &ChangeKind::Listeners);
    let recorded = changes
        .filter(|change| change.time <= time && listens(facts, endpoint) != Some(false))
        .max_by_key(|change| change.time);
    (recorded.map(|change| &change.listeners[..])).or_else(|| current(facts, endpoint))
}

/// Whether the agent saw a listener for the endpoint at any time in `period`.
pub fn listened_in(facts: &Facts, endpoint: &Endpoint, period: Range<Timestamp>) -> bool {
    let changes = || facts.wire.changes_of(endpoint, &ChangeKind::Listeners);
    let at_start = changes()
        .filter(|it| it.time < period.start)
        .max_by_key(|it| it.time);
    let within = changes().filter(|it| period.contains(&it.time));
    let mut listeners = within.chain(at_start).flat_map(|it| &it.listeners);
    listeners.any(|listener| accepts(listener, endpoint.address))
}

/// When the agent saw what listens in the pod change last.
pub fn last_change(facts: &Facts, endpoint: &Endpoint) -> Option<Timestamp> {
    let changes = facts.wire.changes_of(endpoint, &ChangeKind::Listeners);
    changes.map(|change| change.time).max()
}

/// Each time that a listener for the endpoint appeared, in order.
pub fn starts(facts: &Facts, endpoint: &Endpoint) -> Vec<Timestamp> {
    let changes = facts.wire.changes_of(endpoint, &ChangeKind::Listeners);
    let recorded = changes.flat_map(|change| &change.listeners);
    let mut starts: Vec<_> = recorded
        .chain(current(facts, endpoint).into_iter().flatten())
        .filter(|listener| accepts(listener, endpoint.address))
        .filter_map(|listener| listener.since)
        .collect();
    starts.sort();
    starts.dedup();
    starts
}

pub fn declares(pod: &PodFacts, port: u16) -> bool {
    pod.ports.iter().any(|(declared, _)| *declared == port)
}

/// Ports on which the webhook may be serving instead of the endpoint's: of those that listen if
/// that is known, and else of those that the pod declares.
pub fn other_ports(
    pod: Option<&PodFacts>,
    target: u16,
    listeners: Option<&[Listener]>,
) -> Vec<u16> {
    let declared = pod.map_or(&[][..], |pod| &pod.ports);
    let is_target_declared = pod.is_some_and(|pod| declares(pod, target));
    let may_be_webhook = |&port: &u16| {
        let name = declared.iter().find(|(number, _)| *number == port);
        let has_other_job = match name.map(|(_, name)| name) {
            Some(name) if name.contains("webhook") => false,
            // Where the target is declared, every other declared port has a job of its own.
            Some(name) => {
                let jobs = ["metric", "health", "probe", "prof", "prom"];
                is_target_declared
                    || jobs.iter().any(|word| name.contains(word))
                    || AUXILIARY_PORTS.contains(&port)
            }
            None => {
                AUXILIARY_PORTS.contains(&port)
                    || MESH_PORTS.contains(&port)
                    || (is_target_declared && port == METRICS_OR_WEBHOOK)
                    || pod.is_none_or(|pod| pod.host_network)
            }
        };
        port != target && !has_other_job && !pod.is_some_and(|pod| pod.plain_ports.contains(&port))
    };
    let ports: Vec<_> = match listeners {
        Some(listeners) => {
            let reachable = listeners.iter().filter(|listener| !is_loopback(listener));
            reachable.map(|listener| listener.address.port()).collect()
        }
        None if is_target_declared => Vec::new(),
        None => declared.iter().map(|&(port, _)| port).collect(),
    };
    ports.into_iter().filter(may_be_webhook).collect()
}
