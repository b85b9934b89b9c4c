//! IPv4, IPv6 and TCP headers.

use crate::{
    address::Address,
    tunnel::{self, Tunnel},
};

const HOP_BY_HOP: u8 = 0;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

/// A packet, from its IP header on. In the kernel it can only be read through helpers.
pub trait Bytes {
    /// How many bytes can be read.
    fn size(&self) -> u32;

    /// The eight bytes at `offset`, big-endian, if all of them exist.
    fn word(&self, offset: u32) -> Option<u64>;

    /// Like [`word`](Self::word), but what lies past the end reads as zero.
    #[inline(always)]
    fn padded_word(&self, offset: u32) -> Option<u64> {
        let from = offset.min(self.size().checked_sub(8)?);
        let excess = offset - from;
        if excess >= 8 {
            return None;
        }
        Some(self.word(from)? << (excess * 8))
    }
}

impl Bytes for &[u8] {
    fn size(&self) -> u32 {
        self.len() as u32
    }

    fn word(&self, offset: u32) -> Option<u64> {
        let bytes = self.get(offset as usize..)?.first_chunk()?;
        Some(u64::from_be_bytes(*bytes))
    }
}

/// The start of an IP packet, as it is on the wire: enough for IPv6 and TCP's flags.
pub type Glimpse = [u32; 14];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(8))]
pub struct Segment {
    pub source: Address,
    pub destination: Address,
    pub seq: u32,
    pub ack: u32,
    pub tcp_at: u32,
    pub payload_at: u32,
    pub payload_len: u32,
    pub flags: u32,
    /// What carried it.
    pub tunnel: Tunnel,
}

impl Segment {
    pub const FIN: u32 = 0x01;
    pub const SYN: u32 = 0x02;
    pub const RST: u32 = 0x04;
    pub const ACK: u32 = 0x10;

    #[inline(always)]
    pub const fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// The first packet of a dial.
    #[inline(always)]
    pub const fn is_syn(&self) -> bool {
        self.flags & (Self::SYN | Self::ACK | Self::RST) == Self::SYN
    }

    #[inline(always)]
    pub const fn end(&self) -> u32 {
        self.seq.wrapping_add(self.payload_len)
    }

    /// Fills in `self` from a TCP packet, in place to spare the eBPF stack. False for any other.
    #[inline(always)]
    pub fn read(&mut self, bytes: &impl Bytes) -> bool {
        self.read_at(bytes, 0) == TCP
    }

    /// As [`read`](Self::read) for the usual IPv4 packet, whose fields lie at fixed places. False
    /// for one that needs the longer way.
    #[inline(always)]
    pub fn read_plain_v4(&mut self, words: &[u32; 9]) -> bool {
        let word = |at: usize| u32::from_be(words[at]);
        if word(0) >> 24 != 0x45 || word(1) & 0x1fff != 0 || (word(2) >> 16) as u8 != TCP {
            return false;
        }
        (self.source, self.destination) = (Address::v4(word(3), 0), Address::v4(word(4), 0));
        self.tcp_at = 20;
        let [first, second] = [5, 7].map(|at| u64::from(word(at)) << 32 | u64::from(word(at + 1)));
        self.set_tcp(first, second, word(0) & 0xffff)
    }

    /// The same for IPv6.
    #[inline(always)]
    pub fn read_plain_v6(&mut self, words: &Glimpse) -> bool {
        let word = |at: usize| u32::from_be(words[at]);
        if word(0) >> 28 != 6 || (word(1) >> 8) as u8 != TCP {
            return false;
        }
        self.source = Address::v6([word(2), word(3), word(4), word(5)], 0);
        self.destination = Address::v6([word(6), word(7), word(8), word(9)], 0);
        self.tcp_at = 40;
        let [first, second] =
            [10, 12].map(|at| u64::from(word(at)) << 32 | u64::from(word(at + 1)));
        self.set_tcp(first, second, 40 + (word(1) >> 16))
    }

    /// As [`read_tunnelled`](Self::read_tunnelled), for a packet that begins with `glimpse`.
    #[inline(always)]
    pub fn read_glimpsed(&mut self, glimpse: &Glimpse, bytes: &impl Bytes) -> bool {
        self.read_plain(glimpse, bytes.size()) || self.read_tunnelled(bytes)
    }

    /// Reads TCP right behind either IP header, from the start of a packet of `size` bytes.
    #[inline(always)]
    pub fn read_plain(&mut self, glimpse: &Glimpse, size: u32) -> bool {
        (size >= 40
            && glimpse
                .first_chunk()
                .is_some_and(|v4| self.read_plain_v4(v4)))
            || (size >= 60 && self.read_plain_v6(glimpse))
    }

    /// As [`read`](Self::read), but also looks inside a tunnel's packet. Of one that is encrypted
    /// it gives only the tunnel and the outer addresses, and false.
    #[inline(always)]
    pub fn read_tunnelled(&mut self, bytes: &impl Bytes) -> bool {
        let protocol = self.read_at(bytes, 0);
        if protocol == TCP {
            return true;
        }
        let inner_at = self.unwrap(bytes, protocol);
        inner_at != 0 && self.read_at(bytes, inner_at) == TCP
    }

    /// Returns where the inner IP header is, or zero.
    #[inline(never)]
    fn unwrap(&mut self, bytes: &impl Bytes, protocol: u8) -> u32 {
        let Some((tunnel, inner_at)) = tunnel::unwrap(bytes, protocol, self.tcp_at) else {
            return 0;
        };
        self.tunnel = tunnel;
        inner_at
    }

    /// Returns the protocol that the IP header at `at` carries, or zero for a broken packet.
    #[inline(never)]
    fn read_at(&mut self, bytes: &impl Bytes, at: u32) -> u8 {
        match self.read_ip(bytes, at) {
            Some((TCP, end)) => self.read_tcp(bytes, end).map_or(0, |()| TCP),
            Some((protocol, _)) => protocol,
            None => 0,
        }
    }

    /// Gives the protocol, and where the packet ends.
    #[inline(always)]
    fn read_ip(&mut self, bytes: &impl Bytes, at: u32) -> Option<(u8, u32)> {
        let first = bytes.word(at)?;
        let (protocol, end) = match first >> 60 {
            4 => {
                let is_later_fragment = first & 0x1fff != 0;
                let header_len = (first >> 56 & 0xf) as u32 * 4;
                if is_later_fragment || header_len < 20 {
                    return None;
                }
                let second = bytes.word(at + 8)?;
                self.source = Address::v4(second as u32, 0);
                self.destination = Address::v4((bytes.word(at + 16)? >> 32) as u32, 0);
                self.tcp_at = at + header_len;
                ((second >> 48) as u8, at + u32::from((first >> 32) as u16))
            }
            6 => {
                self.source = read_v6(bytes, at + 8)?;
                self.destination = read_v6(bytes, at + 24)?;
                self.tcp_at = at + 40;
                let end = self.tcp_at + u32::from((first >> 16) as u16);
                let mut protocol = (first >> 8) as u8;
                if protocol == HOP_BY_HOP {
                    let options = bytes.word(self.tcp_at)?;
                    protocol = (options >> 56) as u8;
                    self.tcp_at += (u32::from((options >> 48) as u8) + 1) * 8;
                }
                (protocol, end)
            }
            _ => return None,
        };
        // BIG TCP writes a length of zero into packets over 64 KiB.
        Some((
            protocol,
            if end <= self.tcp_at {
                bytes.size()
            } else {
                end
            },
        ))
    }

    #[inline(always)]
    fn read_tcp(&mut self, bytes: &impl Bytes, end: u32) -> Option<()> {
        let (first, second) = (bytes.word(self.tcp_at)?, bytes.word(self.tcp_at + 8)?);
        self.set_tcp(first, second, end).then_some(())
    }

    /// From the first sixteen bytes of TCP's header.
    #[inline(always)]
    fn set_tcp(&mut self, first: u64, second: u64, end: u32) -> bool {
        self.source.port = (first >> 48) as u32;
        self.destination.port = u32::from((first >> 32) as u16);
        self.seq = first as u32;
        self.ack = (second >> 32) as u32;
        self.flags = u32::from((second >> 16) as u8);
        let header_len = (second >> 28 & 0xf) as u32 * 4;
        self.payload_at = self.tcp_at + header_len;
        self.payload_len = end.wrapping_sub(self.payload_at);
        header_len >= 20 && end >= self.payload_at
    }
}

#[inline(always)]
fn read_v6(bytes: &impl Bytes, at: u32) -> Option<Address> {
    let (high, low) = (bytes.word(at)?, bytes.word(at + 8)?);
    let ip = [high >> 32, high, low >> 32, low].map(|word| word as u32);
    Some(Address::v6(ip, 0))
}
