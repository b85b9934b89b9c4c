//! The history of an endpoint, which puts events in order with what caused them.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Listener, names::open_enum};

/// Something that happened to an endpoint on the agent's own node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub time: Timestamp,
    pub node: String,
    pub backend: String,
    pub endpoint: SocketAddr,
    pub pod: Option<String>,
    pub kind: ChangeKind,
    /// For `listeners`: all that listens in the pod from now on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<Listener>,
}

open_enum!(ChangeKind {
    /// The agent began to watch it: it is new, or the agent is.
    Watched = "watched",
    /// It turned ready, or appeared ready, while the agent was running.
    Ready = "ready",
    NotReady = "not_ready",
    Removed = "removed",
    Listeners = "listeners",
});
