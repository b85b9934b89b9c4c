//! One direction of a connection: finds record headers in it, however TCP cut it up.

use bytemuck::Zeroable;

use super::Record;
use crate::{
    packet::{Bytes, Segment},
    record::Transfer,
};

/// Whether sequence number `a` comes after `b`.
#[inline(always)]
pub(crate) const fn after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b).cast_signed() > 0
}

pub(crate) enum Next {
    Record(Record),
    /// This segment holds no further header, or only the start of one.
    Nothing,
    NotTls,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub(crate) struct Stream {
    /// The start of a header that a segment's end cut short, and how many bytes that is.
    partial: u64,
    partial_len: u32,
    pub(crate) first: u32,
    /// The end of the furthest data seen.
    pub(crate) high: u32,
    /// The next byte that the parser wants.
    pub(crate) cursor: u32,
    acked: u32,
    pub(crate) retransmits: u16,
    largest_retransmit: u16,
    /// Whether `cursor` is known to lie on a record header.
    pub(crate) synced: bool,
    gap: bool,
    /// The latest record was an alert, so a close should follow.
    pub(crate) said_goodbye: bool,
}

impl Stream {
    #[inline(always)]
    pub(crate) fn start(&mut self, seq: u32, synced: bool) {
        (self.first, self.high, self.cursor, self.acked) = (seq, seq, seq, seq);
        self.synced = synced;
    }

    #[inline(always)]
    pub(crate) fn has_data(&self) -> bool {
        self.high != self.first
    }

    /// TCP ignores what is far outside its window, and so must we.
    #[inline(always)]
    pub(crate) fn is_near(&self, seq: u32) -> bool {
        const REACH: u32 = 1 << 24;
        seq.wrapping_sub(self.high).wrapping_add(REACH) < 2 * REACH
    }

    #[inline(always)]
    pub(crate) fn is_acked_to(&self, seq: u32) -> bool {
        !after(seq, self.acked)
    }

    /// Whether every record before `seq` was seen.
    #[inline(always)]
    pub(crate) fn is_read_to(&self, seq: u32) -> bool {
        let unread_from = if self.synced { self.cursor } else { self.high };
        !after(seq, unread_from)
    }

    /// Returns true if the receiver holds a header that we passed over, as after reordering.
    #[inline(always)]
    pub(crate) fn acknowledge(&mut self, ack: u32) -> bool {
        if !self.is_near(ack) || !after(ack, self.acked) {
            return false;
        }
        self.acked = ack;
        self.gap &= after(self.high, ack);
        let lost = self.synced && after(ack, self.cursor);
        self.synced &= !lost;
        lost
    }

    /// The sender's view of a gap: the receiver got something, and still lacks something else.
    #[inline(always)]
    pub(crate) fn note_bare_ack(&mut self) {
        self.gap |= after(self.high, self.acked);
    }

    /// Returns true if the segment has data that was not seen before.
    #[inline(always)]
    pub(crate) fn advance(&mut self, segment: &Segment) -> bool {
        if !after(segment.end(), self.high) {
            self.retransmits = self.retransmits.saturating_add(1);
            let len = segment.payload_len.min(u16::MAX.into()) as u16;
            self.largest_retransmit = self.largest_retransmit.max(len);
            return false;
        }
        self.gap |= after(segment.seq, self.high);
        self.high = segment.end();
        true
    }

    /// Senders start a write on a record header, so a segment that begins like one is one.
    #[inline(always)]
    pub(crate) fn resync(&mut self, segment: &Segment, bytes: &impl Bytes) {
        let Some(record) = bytes.padded_word(segment.payload_at).map(Record) else {
            return;
        };
        if segment.payload_len >= 5 && record.is_plausible(5) {
            (self.cursor, self.partial, self.partial_len) = (segment.seq, 0, 0);
            self.synced = true;
        }
    }

    #[inline(always)]
    pub(crate) fn next(&mut self, segment: &Segment, bytes: &impl Bytes) -> Next {
        let skip = self.cursor.wrapping_sub(segment.seq);
        if !self.synced || skip >= segment.payload_len {
            return Next::Nothing;
        }
        let Some(word) = bytes.padded_word(segment.payload_at.wrapping_add(skip)) else {
            return Next::Nothing;
        };
        let had = self.partial_len.min(6);
        let taken = (segment.payload_len - skip).min(7 - had);
        let record = Record(self.partial | (word & !(u64::MAX >> (taken * 8))) >> (had * 8));
        let known = had + taken;
        if !record.is_plausible(known) {
            self.synced = false;
            return Next::NotTls;
        }
        let size = 5 + u32::from(record.len());
        if known < size.min(7) {
            (self.partial, self.partial_len) = (record.0, known);
            self.cursor = self.cursor.wrapping_add(taken);
            return Next::Nothing;
        }
        (self.partial, self.partial_len) = (0, 0);
        self.cursor = self.cursor.wrapping_add(size).wrapping_sub(had);
        self.said_goodbye = record.is_alert();
        Next::Record(record)
    }

    /// Retransmissions are evidence about one stage or one request only.
    #[inline(always)]
    pub(crate) fn forget_retransmits(&mut self) {
        (self.retransmits, self.largest_retransmit) = (0, 0);
    }

    #[inline(always)]
    pub(crate) fn transfer(&self) -> Transfer {
        Transfer {
            sent: self.high.wrapping_sub(self.first),
            unacked: self
                .high
                .wrapping_sub(self.acked)
                .cast_signed()
                .max(0)
                .cast_unsigned(),
            retransmits: self.retransmits,
            largest_retransmit: self.largest_retransmit,
            gap: self.gap.into(),
        }
    }
}
