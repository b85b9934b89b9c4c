//! How packets travel on a node, where that limits or changes what its agent sees.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::names::open_enum;

open_enum!(DatapathKind {
    Geneve = "geneve",
    Ipip = "ipip",
    Ipvs = "ipvs",
    Netkit = "netkit",
    OpenVSwitch = "openvswitch",
    Tun = "tun",
    Vxlan = "vxlan",
    WireGuard = "wireguard",
    Xdp = "xdp",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datapath {
    pub kind: DatapathKind,
    /// One of the devices that show it.
    pub device: String,
    /// What the agent cannot see there. It is also among the agent's blind spots.
    pub unseen: Option<String>,
    /// A policy can discard a packet there and leave no trace.
    pub hides_drops: bool,
    /// Encrypted packets that the node discarded. Which connections they carried is unknown.
    pub dropped: Option<TunnelDrops>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunnelDrops {
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    /// Of the latest, as are the fields below.
    pub drop_reason: Option<String>,
    pub source: IpAddr,
    /// The UDP port that it was sent to.
    pub port: u16,
}

impl DatapathKind {
    /// As its makers write it.
    pub fn title(&self) -> &str {
        match self {
            Self::Geneve => "Geneve",
            Self::Ipip => "IPIP",
            Self::Ipvs => "IPVS",
            Self::OpenVSwitch => "Open vSwitch",
            Self::Tun => "TUN",
            Self::Xdp => "XDP",
            Self::Vxlan => "VXLAN",
            Self::WireGuard => "WireGuard",
            Self::Netkit | Self::Unrecognised(_) => self.as_str(),
        }
    }

    /// What a firewall between two nodes sees of it. Network plugins differ in their ports.
    pub fn outer_packets(&self) -> Option<&'static str> {
        match self {
            Self::Geneve => Some("UDP 6081"),
            Self::Ipip => Some("IP protocol 4"),
            Self::Vxlan => Some("UDP 4789 or 8472"),
            Self::WireGuard => Some("UDP 51820, 51821 or 51871"),
            _ => None,
        }
    }
}
