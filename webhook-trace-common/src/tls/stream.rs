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

#[inline(always)]
const fn later(a: u32, b: u32) -> u32 {
    if after(a, b) { a } else { b }
}

pub(crate) enum Next {
    Record(Record),
    /// This segment holds no further header that can be read, or only the start of one.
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
    /// The next byte that is neither read nor passed over.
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

    /// Whether data that ends at `seq` has yet to be seen. A FIN takes a number too.
    #[inline(always)]
    pub(crate) fn is_unseen(&self, seq: u32) -> bool {
        self.is_near(seq) && after(seq, self.high.wrapping_add(1))
    }

    #[inline(always)]
    pub(crate) fn is_acked_to(&self, seq: u32) -> bool {
        !after(seq, self.acked)
    }

    #[inline(always)]
    pub(crate) fn acknowledge(&mut self, ack: u32) {
        if self.is_near(ack) && after(ack, self.acked) {
            self.acked = ack;
            self.gap &= after(self.high, ack);
        }
    }

    /// If the receiver holds a header that we did not read: where the data that we know of ends.
    #[inline(always)]
    pub(crate) fn acked_unread(&self) -> Option<u32> {
        after(self.acked, self.cursor).then(|| later(self.acked, self.high))
    }

    /// Gives up reading what lies before `end`, and returns how many bytes that is.
    #[inline(always)]
    pub(crate) fn pass_over(&mut self, end: u32) -> u32 {
        let len = end.wrapping_sub(self.cursor).wrapping_add(self.partial_len);
        (self.cursor, self.high) = (end, later(end, self.high));
        (self.partial, self.partial_len, self.synced) = (0, 0, false);
        // An alert under ChaCha20 in TLS 1.2, under TLS 1.3, and under AES-GCM in TLS 1.2.
        self.said_goodbye = matches!(len, 23 | 24 | 31);
        len
    }

    /// The sender's view of a gap: the receiver got something, and still lacks something else.
    #[inline(always)]
    pub(crate) fn note_bare_ack(&mut self) {
        self.gap |= after(self.high, self.acked);
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, segment: &Segment) {
        if after(segment.end(), self.high) {
            self.gap |= after(segment.seq, self.high);
            self.high = segment.end();
        } else {
            self.retransmits = self.retransmits.saturating_add(1);
            let len = segment.payload_len.min(u16::MAX.into()) as u16;
            self.largest_retransmit = self.largest_retransmit.max(len);
        }
    }

    #[inline(always)]
    pub(crate) fn next(&mut self, segment: &Segment, bytes: &impl Bytes) -> Next {
        let skip = self.cursor.wrapping_sub(segment.seq);
        if skip >= segment.payload_len {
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
            return if self.synced {
                Next::NotTls
            } else {
                Next::Nothing
            };
        }
        // A whole header where the unread data ended puts us back in step.
        self.synced |= known >= 5;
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
