//! Turns segments into records, and hands each to the stage that the connection is in.
//!
//! Loss can hide records, and IPVS hides all that a caller sends. Sequence numbers still show how
//! many bytes passed and in which order. A stage is then told just that, and reading resumes at
//! the next record.

use super::{Flow, GOODBYE_LEN, Phase};
use crate::{
    outcome::Side,
    packet::{Bytes, Segment},
    target::Target,
    tls::stream::{Next, after},
};

/// Headers read per packet. A 64 KiB packet of Go's smallest records has about a dozen.
const MOST_RECORDS: u32 = 16;

/// What a caller's socket says of its own sending.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// When the oldest data that is still unacknowledged left.
    pub since: u64,
    pub initial_seq: u32,
    pub sent_to: u32,
    pub received_to: u32,
    pub retransmits: u16,
}

impl Flow {
    #[inline(always)]
    pub(super) fn read_segment(
        &mut self,
        from: Side,
        segment: &Segment,
        bytes: &impl Bytes,
        now: u64,
    ) {
        if segment.has(Segment::ACK) && self.stream(from.peer()).is_unseen(segment.ack) {
            self.answers_unseen_data(from, segment);
        }
        let high = self.stream(from).high;
        if segment.has(Segment::ACK) {
            self.stream(from.peer()).acknowledge(segment.ack);
            // What this segment overtook came before the data that it acknowledges.
            if !after(segment.seq, self.stream(from).cursor) {
                self.pass_over_acked(from.peer(), now);
            }
        }
        // A keep-alive is one byte behind, and answers nothing.
        if segment.flags == Segment::ACK && segment.payload_len == 0 && segment.seq == high {
            self.stream(from.peer()).note_bare_ack();
        }
        if segment.payload_len > 0 {
            self.read_data(from, segment, bytes, now);
        }
        if segment.has(Segment::FIN | Segment::RST) {
            self.read_close(from, segment, now);
        }
    }

    /// Packets have passed no hook, as when the address was not watched for a while. A handshake
    /// cannot be followed across that. Nor can calls, if both ends have taken turns meanwhile.
    #[inline(never)]
    fn answers_unseen_data(&mut self, from: Side, segment: &Segment) {
        // A socket notes what it has sent only afterwards, and a near peer's reply can come first.
        if from == Side::Webhook && self.origin.side == Side::Caller && !self.sees_own_packets {
            return;
        }
        if self.phase == Phase::Handshake {
            self.handshake_missed();
        } else if self.stream(from).is_unseen(segment.seq) {
            self.stream(from).pass_over(segment.seq);
            self.stream(from.peer()).pass_over(segment.ack);
            self.request.turn_at = self.from_webhook.cursor;
            self.request_missed();
        }
    }

    /// Stands in for the caller's own packets, where they pass no hook. Call it before any
    /// arriving packet, close or timeout.
    #[inline(never)]
    pub fn on_progress(&mut self, progress: &Progress, now: u64) {
        self.note_unseen_syn(progress.initial_seq, now);
        if self.began_unseen() && self.phase == Phase::Handshake {
            self.catch_up_on_handshake(progress, now);
        } else if self.is_reading() && self.from_caller.is_near(progress.sent_to) {
            self.from_webhook.acknowledge(progress.received_to);
            self.pass_over_acked(Side::Webhook, now);
            let sent_at = progress.since.max(self.last_packet).min(now);
            self.pass_over(Side::Caller, progress.sent_to, sent_at);
        }
        self.from_caller.retransmits = self.from_caller.retransmits.max(progress.retransmits);
    }

    /// The node woke only after the dial. If the webhook has spoken, nothing shows what it said.
    #[inline(always)]
    fn catch_up_on_handshake(&mut self, progress: &Progress, now: u64) {
        const FIN: u32 = 1;
        let sent_at = progress.since.max(self.stage_began).min(now);
        self.pass_over(Side::Caller, progress.sent_to, sent_at);
        match progress.received_to.wrapping_sub(self.from_webhook.first) {
            0 => {}
            FIN => {
                self.handshake_cut(false, now);
                self.phase = Phase::Done;
            }
            _ => self.handshake_missed(),
        }
    }

    /// The receiver holds records that we did not read, as when they overtook a lost packet.
    #[inline(always)]
    fn pass_over_acked(&mut self, from: Side, now: u64) {
        if let Some(end) = self.stream(from).acked_unread() {
            self.pass_over(from, end, now);
        }
    }

    #[inline(always)]
    fn pass_over(&mut self, from: Side, end: u32, now: u64) {
        if after(end, self.stream(from).cursor) {
            self.pass_over_unread(from, end, now);
        }
    }

    #[inline(never)]
    fn pass_over_unread(&mut self, from: Side, end: u32, now: u64) {
        self.note_first_data(from, now);
        let len = self.stream(from).pass_over(end);
        match self.phase {
            Phase::Handshake => self.handshake_unread(from, len, now),
            Phase::Open => self.request_unread(from, len, now),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn note_first_data(&mut self, from: Side, now: u64) {
        if from == Side::Caller && self.phase == Phase::Handshake && !self.from_caller.has_data() {
            self.stage_began = now;
        }
    }

    #[inline(never)]
    fn read_data(&mut self, from: Side, segment: &Segment, bytes: &impl Bytes, now: u64) {
        if self.is_hello(from, segment) {
            self.hello.read(bytes, segment.payload_at);
            self.clues.nameless =
                self.hello.rules_out_name() && self.target_flags & Target::NAMED != 0;
        }
        self.note_first_data(from, now);
        self.stream(from).advance(segment);
        for _ in 0..MOST_RECORDS {
            if !self.read_record(from, segment, bytes, now) {
                break;
            }
        }
        // After a gap, the missing data may still come and be read.
        let cursor = self.stream(from).cursor;
        if !after(segment.seq, cursor) {
            // A request would have begun with a record's header.
            if from == Side::Caller && after(segment.end(), cursor.wrapping_add(GOODBYE_LEN)) {
                self.request.tickets.expect_rest();
            }
            self.pass_over(from, segment.end(), now);
        }
    }

    /// Returns false when the segment holds no more that can be read.
    #[inline(never)]
    fn read_record(&mut self, from: Side, segment: &Segment, bytes: &impl Bytes, now: u64) -> bool {
        match (self.stream(from).next(segment, bytes), self.phase) {
            (Next::Record(record), Phase::Handshake) => self.handshake_record(from, record, now),
            (Next::Record(record), Phase::Open) => self.request_record(from, record, now),
            (Next::NotTls, Phase::Handshake) => {
                self.handshake_garbled(from, now);
                return false;
            }
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn read_close(&mut self, from: Side, segment: &Segment, now: u64) {
        if from == Side::Webhook {
            return self.webhook_left(segment.has(Segment::RST), segment.end(), now);
        }
        if self.phase == Phase::Open && after(segment.end(), self.from_caller.cursor) {
            self.request_overtaken(segment.end().wrapping_sub(self.from_caller.cursor));
        }
        if self.is_reading() {
            self.on_caller_left(now);
        }
    }

    /// `end` is where the webhook's data ended.
    #[inline(never)]
    pub(super) fn webhook_left(&mut self, reset: bool, end: u32, now: u64) {
        if !self.is_reading() {
            return;
        }
        // A server may answer the caller's goodbye before the caller's FIN arrives.
        if self.from_caller.said_goodbye {
            return self.on_caller_left(now);
        }
        // The records that are still to come could tell another story.
        self.close_overtook_data = after(end, self.from_webhook.cursor);
        if self.close_overtook_data {
            return;
        }
        if self.phase == Phase::Handshake {
            self.handshake_cut(reset, now);
        }
        // An open connection stays so: a request may cross this close.
        if self.phase == Phase::Open {
            self.request_cut(reset, now);
        } else {
            self.phase = Phase::Done;
        }
    }
}
