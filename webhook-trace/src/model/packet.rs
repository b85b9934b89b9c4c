//! `/v1/packets`: what an armed agent sees. It is between our own client and agent.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Briefs, DatapathKind, Side, names::open_enum};

pub const LONGEST_ARMING: Duration = Duration::from_mins(5);
pub const MOST_ARMED_BACKENDS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PacketLine {
    Packet(Box<Packet>),
    /// Only where every packet was asked for. They write their own line.
    #[serde(skip_serializing)]
    Briefs(Briefs),
    Report(TapReport),
}

/// The first line, and then one several times a second. No later packet is older.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TapReport {
    pub node: String,
    pub time: Timestamp,
    /// So far, and at most: another client's packets may be among them.
    pub lost: u64,
    /// Why this is the last line, if that is not the time that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<String>,
}

open_enum!(Point {
    SocketIn = "socket_in",
    SocketOut = "socket_out",
    Device = "device",
    Drop = "drop",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    pub time: Timestamp,
    pub point: Point,
    /// Who sent it.
    pub from: Side,
    pub backend: String,
    pub caller: SocketAddr,
    /// An endpoint, or the ClusterIP.
    pub webhook: SocketAddr,
    pub pod: Option<String>,
    /// As in events. Only a SYN or a socket tells it.
    pub connection: Option<String>,
    pub seq: u32,
    /// What it acknowledges, unless it opens or closes the connection.
    pub ack: Option<u32>,
    pub is_syn: bool,
    pub has_payload: bool,
    /// The tunnel around it, and the address that the tunnel's packet came from.
    pub tunnel: Option<(DatapathKind, IpAddr)>,
    /// At a device or a drop.
    pub device: Option<String>,
    /// The device is the pod's own.
    pub is_in_pod: bool,
    pub drop_reason: Option<String>,
    /// From the outermost IP header on, as are the headers.
    pub length: u32,
    /// The [`Briefs`] of this cell are like this packet, until another one has the cell.
    pub cell: Option<u32>,
    /// In Base64. Empty unless every packet was asked for.
    pub headers: String,
}

impl Packet {
    pub fn device_in_words(&self) -> Option<String> {
        let whose = if self.is_in_pod { "the pod's " } else { "" };
        Some(format!("{whose}{}", self.device.as_ref()?))
    }
}
