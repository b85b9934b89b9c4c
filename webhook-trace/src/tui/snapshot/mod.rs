//! All that the views show, as plain data. Its text is not escaped yet.

mod connections;
mod meter;
mod tally;
mod traffic;
mod warnings;

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

pub use self::{
    connections::{Connection, Sighting},
    meter::Meter,
    traffic::{Failures, Traffic},
    warnings::Warning,
};
use crate::model::{
    AgentStatus, BackendDiagnosis, BackendStatus, CallerKind, Diagnosis, Event, Evidence,
    SharedCause, Side,
};

const MOST_EVENTS: usize = 1000;

pub struct Snapshot {
    pub time: Timestamp,
    /// How far back failures are counted.
    pub window: SignedDuration,
    pub agents_reached: usize,
    pub agents_missing: Vec<String>,
    /// The worst first.
    pub warnings: Vec<Warning>,
    pub shared_causes: Vec<SharedCause>,
    /// The worst first.
    pub backends: Vec<Backend>,
    /// The latest first.
    pub events: Vec<Event>,
}

pub struct Backend {
    pub diagnosis: BackendDiagnosis,
    pub traffic: Traffic,
    /// Of the diagnosis's endpoints, in their order.
    pub endpoints: Vec<Traffic>,
    /// The latest first.
    pub connections: Vec<Connection>,
    /// The nodes whose agents see its callers.
    pub caller_nodes: Vec<String>,
    /// The nodes whose agents see an endpoint of it.
    pub webhook_nodes: Vec<String>,
}

/// What the agents have of one backend.
#[derive(Default)]
struct Seen<'a> {
    statuses: Vec<(&'a AgentStatus, &'a BackendStatus)>,
    events: Vec<&'a Event>,
}

impl Snapshot {
    pub fn new(evidence: &Evidence, diagnosis: Diagnosis, meter: &mut Meter) -> Self {
        meter.read(evidence);
        let mut seen = HashMap::<&str, Seen>::new();
        for agent in &evidence.agents {
            for backend in &agent.status.backends {
                let statuses = &mut seen.entry(&backend.backend).or_default().statuses;
                statuses.push((&agent.status, backend));
            }
            for event in agent.events.iter().filter(|event| is_call(event)) {
                seen.entry(&event.backend).or_default().events.push(event);
            }
        }
        let mut events: Vec<_> = seen.values().flat_map(|seen| seen.events.clone()).collect();
        events.sort_by_key(|event| (std::cmp::Reverse(event.time), &event.node, &event.backend));
        let backends = diagnosis.backends.into_iter().map(|diagnosis| {
            let seen = seen.remove(diagnosis.backend.as_str()).unwrap_or_default();
            Backend::new(diagnosis, &seen, meter)
        });
        Self {
            time: evidence.time,
            window: SignedDuration::from_secs(evidence.window_seconds.into()),
            agents_reached: evidence.agents.len(),
            agents_missing: evidence.agents_missing.keys().cloned().collect(),
            warnings: warnings::of(evidence),
            shared_causes: diagnosis.shared_causes,
            backends: backends.collect(),
            events: events.into_iter().take(MOST_EVENTS).cloned().collect(),
        }
    }
}

fn is_call(event: &Event) -> bool {
    event.caller.kind != CallerKind::Other
}

impl Backend {
    fn new(diagnosis: BackendDiagnosis, seen: &Seen, meter: &Meter) -> Self {
        let nodes = |sees: fn(&AgentStatus, &BackendStatus) -> bool| -> Vec<_> {
            let seeing = seen
                .statuses
                .iter()
                .filter(|(agent, backend)| sees(agent, backend));
            seeing.map(|(agent, _)| agent.node.clone()).collect()
        };
        let caller_nodes = nodes(|agent, backend| {
            let mut counts = backend.counts.iter();
            agent.runs_api_server
                || counts
                    .any(|counts| counts.side == Side::Caller && counts.caller != CallerKind::Other)
        });
        let webhook_nodes = nodes(|_, backend| backend.endpoints.iter().any(|known| known.local));
        let name = &diagnosis.backend;
        let is_watched = !(caller_nodes.is_empty() && webhook_nodes.is_empty());
        let endpoints = diagnosis.endpoints.iter();
        Self {
            traffic: Traffic {
                counted: diagnosis.latency.filter(|_| !is_watched),
                ..meter.of_backend(name, is_watched)
            },
            endpoints: endpoints
                .map(|endpoint| meter.of_endpoint(name, endpoint, &seen.events))
                .collect(),
            connections: connections::latest(&seen.events, &caller_nodes, &webhook_nodes),
            diagnosis,
            caller_nodes,
            webhook_nodes,
        }
    }
}
