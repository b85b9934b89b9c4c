//! What the agents saw at their nodes' devices and sockets, in the seconds that they were armed.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Replica;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arming {
    pub backends: Vec<String>,
    pub nodes: BTreeMap<String, ArmedNode>,
    /// The agents that could not be armed, by node or address, and why.
    pub refusals: BTreeMap<String, String>,
    /// When the path probes began, if they were sent meanwhile.
    pub probed: Option<Timestamp>,
    /// Pairs of readings, both taken meanwhile, between which calls failed.
    pub rises: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArmedNode {
    pub from: Timestamp,
    pub until: Timestamp,
    /// Packets that it could not report.
    pub lost: u64,
    /// It saw more connections than have a trail here.
    pub is_partial: bool,
    pub trails: Vec<Trail>,
}

/// One connection on one node. Only the caller's SYNs and data are followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail {
    pub caller: SocketAddr,
    /// An endpoint, or the ClusterIP.
    pub webhook: SocketAddr,
    /// The address that a tunnel brought it from.
    pub tunnel_source: Option<IpAddr>,
    pub connection: Option<String>,
    /// Of the first packet. A retransmission has the same, on every node.
    pub seq: u32,
    pub is_dial: bool,
    /// The caller's socket is on this node.
    pub is_local: bool,
    /// The last device that saw one of its packets.
    pub device: Option<String>,
    /// Whether a socket took one of its packets, the kernel dropped one, or a reply was seen.
    pub was_handled: bool,
    /// When each packet came that nothing of the kind has followed.
    pub unhandled: Vec<Timestamp>,
}
