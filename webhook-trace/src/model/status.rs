//! `/v1/status`: what an agent watches, what it has counted, and how far it can be trusted.

use std::{collections::BTreeMap, net::SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    CallerKind, Endpoint, Outcome, OutcomeResult, Side, Stage, Webhook, backend::is_named,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStatus {
    pub version: u32,
    pub agent_version: String,
    pub node: String,
    /// The node's clock, now.
    pub time: Timestamp,
    /// When the hooks were attached. Counts start here.
    pub started: Timestamp,
    pub hooks: Vec<Hook>,
    /// What this agent cannot see, in words.
    pub blind_spots: Vec<String>,
    /// An API server's address is this node's.
    pub runs_api_server: bool,
    pub index: IndexStatus,
    pub losses: Losses,
    pub backends: Vec<BackendStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub name: String,
    pub attached: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexStatus {
    /// Every watch is running. Always true without a cluster.
    pub synced: bool,
    /// When the index was last known to be current.
    pub last_sync: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// By reason. Detail was lost, and the counts are still exact.
    pub events_dropped: BTreeMap<String, u64>,
    /// By reason. The counts may be too low.
    pub observations_missed: BTreeMap<String, u64>,
    /// No earlier than the latest miss.
    pub last_missed: Option<Timestamp>,
    /// No earlier than the latest miss that may have hidden a packet. Until then, silence proves
    /// nothing.
    pub last_blind: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendStatus {
    pub backend: String,
    pub webhooks: Vec<Webhook>,
    pub timeout_seconds: u32,
    pub watched_since: Timestamp,
    pub service_addresses: Vec<SocketAddr>,
    pub endpoints: Vec<EndpointStatus>,
    pub counts: Vec<Counts>,
    /// Answers have no events, so this is the proof that a pooled connection works.
    pub answers: Vec<Answers>,
}

impl BackendStatus {
    pub fn is_named(&self, name: &str) -> bool {
        is_named(name, &self.backend, &self.webhooks)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointStatus {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// It is on this agent's node.
    pub local: bool,
    /// Since when the kernel has traced this address.
    pub watched_since: Timestamp,
    /// All that listens in the pod. Unknown for another node's, or if no process of it is in view.
    pub listeners: Option<Vec<Listener>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    /// When `listen()` was called, if the agent saw it.
    pub since: Option<Timestamp>,
}

/// Since the agent started, or the backend appeared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub side: Side,
    pub caller: CallerKind,
    pub attempts: u64,
    /// Only those that occurred.
    pub outcomes: Vec<OutcomeCount>,
    pub latency: Vec<Latency>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutcomeCount {
    pub stage: Stage,
    pub outcome: Outcome,
    pub result: OutcomeResult,
    pub count: u64,
}

/// How long a stage took, where it completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub stage: Stage,
    /// Upper bounds in seconds, with cumulative counts.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum_seconds: f64,
}

/// Requests that one endpoint answered, probes and callers of kind `other` left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answers {
    pub side: Side,
    /// Unknown for a caller in a pod.
    pub endpoint: Option<SocketAddr>,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Losses {
    /// A client holds fewer of the agent's failures than the agent does.
    pub fn note_not_fetched(&mut self) {
        self.events_dropped.insert("not_fetched".to_owned(), 1);
    }
}

impl Latency {
    pub fn add(&mut self, other: &Self) {
        self.buckets
            .iter_mut()
            .zip(&other.buckets)
            .for_each(|(sum, more)| sum.1 += more.1);
        self.count += other.count;
        self.sum_seconds += other.sum_seconds;
    }
}
