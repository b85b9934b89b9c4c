//! The tunnels that network plugins put around pods' packets. Each is known by its header, because
//! the UDP ports differ from cluster to cluster.

use bytemuck::{CheckedBitPattern, Pod, Zeroable};

use crate::{
    address::Address,
    counters::DatedCount,
    packet::{Bytes, UDP},
};

const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, CheckedBitPattern, Zeroable)]
#[repr(u8)]
pub enum Tunnel {
    #[default]
    None = 0,
    Vxlan,
    Geneve,
    Ipip,
    WireGuard,
}

impl Tunnel {
    /// By the first four bytes of a UDP packet's payload.
    #[inline(always)]
    pub(crate) fn of_udp(first: u32) -> Option<Self> {
        const ETHERNET: u32 = 0x6558;
        const HAS_NETWORK_ID: u32 = 0x08 << 24;
        if first & 0xc000_ffff == ETHERNET {
            Some(Self::Geneve)
        } else if first & HAS_NETWORK_ID != 0 {
            Some(Self::Vxlan)
        } else if matches!(first.rotate_left(8), 1..=4) {
            // A message type, and three reserved bytes.
            Some(Self::WireGuard)
        } else {
            None
        }
    }
}

/// The tunnel whose header is at `at`, and where its inner IP header is: zero if it is encrypted.
#[inline(always)]
pub(crate) fn unwrap(bytes: &impl Bytes, protocol: u8, at: u32) -> Option<(Tunnel, u32)> {
    match protocol {
        IPV4_IN_IP | IPV6_IN_IP => return Some((Tunnel::Ipip, at)),
        UDP => {}
        _ => return None,
    }
    let first = (bytes.word(at + 8)? >> 32) as u32;
    let tunnel = Tunnel::of_udp(first)?;
    let options = match tunnel {
        Tunnel::WireGuard => return Some((tunnel, 0)),
        Tunnel::Geneve => (first >> 24) * 4,
        _ => 0,
    };
    let ethernet_at = at + 16 + options;
    matches!(bytes.word(ethernet_at + 12)? >> 48, 0x0800 | 0x86dd)
        .then_some((tunnel, ethernet_at + 14))
}

/// WireGuard packets that this node discarded. Which connections they carried cannot be known.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SealedDrops {
    pub dropped: DatedCount,
    /// Of the latest, as are the addresses. Only the destination has a port.
    pub reason: u64,
    pub source: Address,
    pub destination: Address,
}
