//! What listened in a pod that refused a call.

use std::net::SocketAddr;

use crate::{
    diagnose::{
        facts::{backend::Facts, listeners},
        failures::{
            failure::{Failure, Source},
            state::Presence,
        },
        words::{list, place},
    },
    model::{Endpoint, Symptom},
};

pub const LOOKALIKES: &str = "A listener on loopback or on another port, or a firewall that \
                              rejects, would look the same from here";

pub struct Listening {
    endpoint: Endpoint,
    addresses: Vec<SocketAddr>,
    is_host: bool,
}

impl Listening {
    pub fn of(facts: &Facts, failure: &Failure, endpoint: &Endpoint) -> Option<Self> {
        let is_host = facts.pod(endpoint).is_some_and(|pod| pod.host_network);
        let all = listeners::at(facts, endpoint, failure.time(facts))?.iter();
        let mut addresses: Vec<_> = all.map(|listener| listener.address).collect();
        addresses.retain(|address| !is_host || address.port() == endpoint.address.port());
        Some(Self {
            endpoint: endpoint.clone(),
            addresses,
            is_host,
        })
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.addresses.iter().any(|address| address.port() == port)
    }

    pub fn clue(&self) -> String {
        let place = place(&self.endpoint);
        match (self.addresses.is_empty(), self.is_host) {
            (true, true) => format!("Nothing on the host network of {place} listens on that port"),
            (true, false) => format!("Nothing at all listens in {place}"),
            (false, _) => format!("In {place}, only {} listens", list(&self.addresses)),
        }
    }
}

/// The endpoints whose own kernel may have refused. A firewall's refusal comes with a discard.
pub fn refusing<'a>(facts: &Facts<'a>, failure: &'a Failure) -> Option<Vec<&'a Endpoint>> {
    (failure.symptom == Symptom::Refused && failure.discard().is_none())
        .then(|| failure.suspects(facts))
}

/// Ports on which the webhook may be serving instead. A port that has ever worked is the right one.
pub fn other_ports(facts: &Facts, failure: &Failure, endpoint: &Endpoint) -> Vec<u16> {
    let is_right = facts.timeline(Some(endpoint)).last_success().is_some()
        || listeners::listens(facts, endpoint) == Some(true)
        || !listeners::starts(facts, endpoint).is_empty();
    if is_right {
        return Vec::new();
    }
    let listeners = listeners::at(facts, endpoint, failure.time(facts));
    listeners::other_ports(facts.pod(endpoint), endpoint.address.port(), listeners)
}

/// A refusal is over once a listener is there, whether or not anybody has called since.
pub fn presence(facts: &Facts, failure: &Failure) -> Presence {
    let suspects = failure.suspects(facts);
    let is_pods_own = failure.has_arrived() || matches!(failure.source, Source::Reported(_));
    let listens = |at: &&Endpoint| listeners::listens(facts, at) == Some(true);
    if !suspects.is_empty() && is_pods_own && suspects.iter().all(listens) {
        Presence::Gone
    } else if (failure.endpoint.iter()).any(|at| listeners::has_no_listener(facts, at))
        && failure.has_arrived()
    {
        Presence::Still
    } else {
        Presence::Unknown
    }
}
