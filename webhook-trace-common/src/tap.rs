//! The taps: programs that report the headers of a backend's packets, while a client has armed them.

use bytemuck::{CheckedBitPattern, Pod, Zeroable};

use crate::{
    address::{Address, mix},
    outcome::Side,
    packet::Segment,
    tunnel::Tunnel,
};

/// Enough for a tunnel over IPv6 around TCP with every option.
pub const HEADER_BYTES: usize = 256;
/// Enough for TCP with timestamps over IPv6, or inside VXLAN over IPv4.
pub const BRIEF_HEADER_BYTES: usize = 104;
/// Of notable packets, and as many others.
pub const PACKETS_A_SECOND: u64 = 10_000;
/// So many series can be followed at once.
pub const CELLS: u32 = 1 << 12;

/// What the agent tells the taps about an armed address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Armed {
    /// Non-zero if a client wants every packet, and not only the notable ones.
    pub wants_all: u32,
}

/// Names the packets of one direction of one connection at one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Series(pub u64);

impl Series {
    /// A drop belongs to no series.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn cell(self) -> u32 {
        self.0 as u32 % CELLS
    }

    #[inline(always)]
    const fn owner(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, Zeroable)]
#[repr(u8)]
pub enum Point {
    SocketIn = 0,
    SocketOut,
    Device,
    Drop,
}

/// One packet at one point.
#[derive(Clone, Copy, Debug, CheckedBitPattern, Zeroable)]
#[repr(C)]
pub struct PacketRecord {
    pub time: u64,
    pub series: Series,
    pub caller: Address,
    /// The armed address.
    pub webhook: Address,
    /// The caller's initial sequence number, or zero where neither packet nor socket gives it.
    pub connection: u32,
    pub drop_reason: u32,
    /// Of the whole packet, from its outermost IP header on.
    pub length: u32,
    pub header_len: u32,
    /// The bytes of its name. Zero at a socket.
    pub device: [u64; 2],
    pub point: Point,
    pub from: Side,
    pub tunnel: Tunnel,
    pub novelty: Novelty,
    /// The device is a pod's own, and not the node's.
    pub is_in_pod: bool,
    /// The first `header_len` bytes end where the payload begins. The rest mean nothing.
    pub headers: [u8; HEADER_BYTES],
}

impl PacketRecord {
    /// `None` if they filled the record, and so may have been cut short.
    pub fn headers(&self) -> Option<&[u8]> {
        let len = self.header_len as usize;
        self.headers.get(..len).filter(|_| len < HEADER_BYTES)
    }

    /// Makes this the record of a later packet of its series.
    pub fn continue_with(&mut self, brief: &BriefRecord) {
        (self.time, self.novelty) = (brief.time, Novelty::Routine);
        (self.length, self.header_len) = (brief.length, brief.header_len);
        self.headers[..BRIEF_HEADER_BYTES].copy_from_slice(&brief.headers);
    }
}

/// A routine packet. All else about it is as in the latest [`PacketRecord`] of its series.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BriefRecord {
    pub time: u64,
    pub series: Series,
    pub length: u32,
    pub header_len: u32,
    pub headers: [u8; BRIEF_HEADER_BYTES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, Zeroable)]
#[repr(u8)]
pub enum Novelty {
    /// The connection goes on as it did.
    Routine = 0,
    /// It opens or closes the connection, repeats data, or is the first that this point has seen.
    Notable,
}

/// The little that a tap reads of every packet. It fits the processor's registers.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    ends: [u64; 2],
    seq: u32,
    flags: u32,
    payload_len: u32,
    pub header_len: u32,
}

impl Step {
    #[inline(always)]
    pub const fn of(segment: &Segment) -> Self {
        Self {
            ends: [segment.source.folded(), segment.destination.folded()],
            seq: segment.seq,
            flags: segment.flags,
            payload_len: segment.payload_len,
            header_len: segment.payload_at,
        }
    }

    /// With another `epoch`, every series is new.
    #[inline(always)]
    pub const fn series(&self, epoch: u64, place: u64) -> Series {
        Series(mix(mix(mix(epoch, place), self.ends[0]), self.ends[1]))
    }

    /// Of the whole packet. A short frame has padding after the IP packet, and one over 64 KiB has
    /// no length of its own.
    #[inline(always)]
    pub const fn length(&self, of_buffer: u32) -> u32 {
        match of_buffer {
            0x1_0000.. => of_buffer,
            _ => self.header_len + self.payload_len,
        }
    }
}

/// What becomes of the routine packets of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// The next one has to find out.
    Unknown,
    Ignored,
    /// The agent has a full record of the series, so brief ones are enough.
    Captured,
}

/// Which record a packet may need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Brief,
    /// Only a close look tells whether anybody wants it.
    Full(Novelty),
}

/// How far a series has come. Series that share a cell take it from each other, which only makes
/// more packets notable.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    owner: u32,
    end: u32,
    /// These name an owner too, so that no race gives one series another's interest.
    ignored: u32,
    captured: u32,
}

impl Progress {
    /// `None` for a packet that nobody wants.
    #[inline(always)]
    pub fn sort(&mut self, series: Series, step: &Step) -> Option<Work> {
        let fits = step.header_len as usize <= BRIEF_HEADER_BYTES;
        match self.advance(series, step) {
            Novelty::Routine if self.ignored == series.owner() => None,
            Novelty::Routine if self.captured == series.owner() && fits => Some(Work::Brief),
            novelty => Some(Work::Full(novelty)),
        }
    }

    #[inline(always)]
    fn advance(&mut self, series: Series, step: &Step) -> Novelty {
        let end = step.seq.wrapping_add(step.payload_len);
        let is_first = self.owner != series.owner();
        let is_ahead = end.wrapping_sub(self.end).cast_signed() > 0;
        if is_first || is_ahead {
            (self.owner, self.end) = (series.owner(), end);
        }
        if is_first
            || (step.payload_len > 0 && !is_ahead)
            || step.flags & (Segment::SYN | Segment::FIN | Segment::RST) != 0
        {
            Novelty::Notable
        } else {
            Novelty::Routine
        }
    }

    #[inline(always)]
    pub fn set_interest(&mut self, series: Series, interest: Interest) {
        (self.ignored, self.captured) = match interest {
            Interest::Unknown => (0, 0),
            Interest::Ignored => (series.owner(), 0),
            Interest::Captured => (0, series.owner()),
        };
    }
}

/// Limits the packets of one [`Novelty`], so that a capture cannot crowd out the notable ones.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Budget {
    since: u64,
    used: u64,
    /// Packets that were over the limit, or found the ring buffer full.
    pub lost: u64,
}

impl Budget {
    /// A race between CPUs lets a few packets too many pass.
    #[inline(always)]
    pub fn allows(&mut self, now: u64) -> bool {
        if now.saturating_sub(self.since) >= 1_000_000_000 {
            (self.since, self.used) = (now, 0);
        }
        self.used += 1;
        self.used <= PACKETS_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_packet_and_repeats_of_a_flowing_connection_are_notable() {
        let mut progress = Progress::default();
        let start = u32::MAX - 150;
        for (owner, offset, payload_len, flags, is_notable) in [
            (1, 0, 100, Segment::ACK, true),
            (1, 100, 100, Segment::ACK, false),
            (1, 200, 0, Segment::ACK, false),
            (1, 100, 100, Segment::ACK, true),
            (1, 200, 100, Segment::ACK, false),
            (1, 300, 0, Segment::FIN, true),
            (2, 0, 0, Segment::ACK, true),
        ] {
            let segment = Segment {
                seq: start.wrapping_add(offset),
                payload_len,
                flags,
                ..Segment::default()
            };
            let novelty = progress.advance(Series(owner << 32), &Step::of(&segment));
            assert_eq!(novelty == Novelty::Notable, is_notable, "at {offset}");
        }
    }

    #[test]
    fn a_routine_packet_gets_what_was_decided_for_its_own_series() {
        const CLOSE_LOOK: Option<Work> = Some(Work::Full(Novelty::Routine));
        let [own, other] = [1 << 32, 2 << 32].map(Series);
        for (decided_for, interest, payload_at, work) in [
            (own, Interest::Ignored, 52, None),
            (own, Interest::Captured, 104, Some(Work::Brief)),
            (own, Interest::Captured, 108, CLOSE_LOOK),
            (own, Interest::Unknown, 52, CLOSE_LOOK),
            (other, Interest::Ignored, 52, CLOSE_LOOK),
            (other, Interest::Captured, 52, CLOSE_LOOK),
        ] {
            let mut progress = Progress::default();
            let step = Step::of(&Segment {
                payload_at,
                ..Segment::default()
            });
            let first = progress.sort(own, &step);
            assert_eq!(first, Some(Work::Full(Novelty::Notable)));
            progress.set_interest(decided_for, interest);
            assert_eq!(progress.sort(own, &step), work, "{interest:?}");
        }
    }

    #[test]
    fn the_agent_can_tell_the_two_records_apart_by_size() {
        assert_ne!(size_of::<PacketRecord>(), size_of::<BriefRecord>());
    }

    #[test]
    fn a_budget_is_renewed_each_second() {
        let mut budget = Budget::default();
        let allowed = (0..50_000).filter(|n| budget.allows(1_000_000_000 + n * 40_000));
        assert_eq!(allowed.count() as u64, 2 * PACKETS_A_SECOND);
    }
}
