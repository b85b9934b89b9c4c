//! The request stage. HTTP/1.1 takes turns, so data from the caller is a request and the next
//! data from the webhook is its response.
//!
//! Every request that begins ends in one outcome or in one miss. HTTP/2 takes no turns, and gets
//! neither.

use bytemuck::Zeroable;

use super::{Flow, GOODBYE_LEN, MILLISECOND, Phase, SECOND, micros, ran_out, tickets::Tickets};
use crate::{
    outcome::{Outcome, Side},
    target::Target,
    tls::{APPLICATION_DATA, Record},
};

/// No webhook's timeout exceeds 30 s. A longer wait means that we missed how the request ended.
const LONGEST_WAIT: u64 = 35 * SECOND;
/// A call also ends at its own client's `?timeout=`, which the wire does not show. A caller that
/// leaves after this long has waited in vain, whichever timer it was.
const LONGEST_CANCELLATION: u64 = 2_500 * MILLISECOND;
/// An HTTP/2 preface or control frame fits in these; an AdmissionReview or an HTTP/1.1 status
/// line with headers does not.
const H2_CALLER_FRAME: u16 = 110;
pub(super) const H2_WEBHOOK_FRAME: u16 = 80;
/// No review fits in this, together with its HTTP head.
const SHORTEST_CALL: u32 = 600;
/// Go begins a request with at most its write buffer, and a record adds its type and tag.
const LONGEST_FIRST_RECORD: u16 = 4_096 + 17;

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    /// When the outstanding request began, or zero.
    pub(super) began: u64,
    /// When the caller's timer began. A first request's includes the dial and the handshake.
    timer_began: u64,
    /// Where the caller's data ends so far.
    pub(super) end: u32,
    /// How much of the webhook's data the caller must have before it can send a new request.
    pub(super) turn_at: u32,
    pub(super) tickets: Tickets,
    pub(super) multiplexed: bool,
    /// The webhook has said goodbye or closed, so it will answer nothing more.
    is_closed: bool,

    // What there is to report. Each latency is one more than the real one, so zero is "none".
    pub(super) answer_us: u32,
    pub(super) took_us: u32,
    pub(super) outcome: Outcome,
}

impl Flow {
    #[inline(never)]
    pub(super) fn request_record(&mut self, from: Side, record: Record, now: u64) {
        if record.is_alert() {
            return self.goodbye(from, now);
        }
        if self.request.multiplexed || record.kind() != APPLICATION_DATA {
            return;
        }
        let len = record.len();
        if from == Side::Webhook {
            return self.response_sent(len, now);
        }
        if self.request.began == 0 && len <= H2_CALLER_FRAME && !self.hello.rules_out_h2() {
            return self.multiplexed();
        }
        if len > LONGEST_FIRST_RECORD && self.is_call() {
            self.request.tickets.expect_rest();
        }
        let is_cut_short = record.is_cut_short() || self.is_head_alone(len.into());
        self.request_sent(self.from_caller.cursor, is_cut_short, now);
    }

    /// `len` bytes passed whose records we could not read. Their number still tells a turn from a
    /// goodbye.
    #[inline(always)]
    pub(super) fn request_unread(&mut self, from: Side, len: u32, now: u64) {
        if self.stream(from).said_goodbye {
            return self.goodbye(from, now);
        }
        if self.request.multiplexed || len <= GOODBYE_LEN {
            return;
        }
        if from == Side::Webhook {
            self.response_sent((len - 5).min(u16::MAX.into()) as u16, now);
        } else if self.target_flags & Target::MULTIPLEXED != 0 && !self.hello.rules_out_h2() {
            self.multiplexed();
        } else {
            self.request_sent(self.from_caller.cursor, self.is_head_alone(len), now);
        }
    }

    /// The API server writes a request's head by itself, and a ticket may come before the body.
    #[inline(always)]
    fn is_head_alone(&self, len: u32) -> bool {
        self.request.began == 0 && len < SHORTEST_CALL && self.is_call()
    }

    /// The caller answers a goodbye with its own, which may come before the webhook's FIN.
    #[inline(always)]
    fn goodbye(&mut self, from: Side, now: u64) {
        if from == Side::Webhook && !self.from_caller.said_goodbye {
            self.request_cut(false, now);
        }
    }

    /// `is_cut_short` means that more of this request must follow.
    #[inline(never)]
    pub(super) fn request_sent(&mut self, end: u32, is_cut_short: bool, now: u64) {
        let has_turn = self.from_webhook.is_acked_to(self.request.turn_at);
        let request = &mut self.request;
        let follows_answer = request.tickets.on_caller_data(has_turn, is_cut_short);
        request.end = end;
        // Without the turn, this is the rest of a request that was answered early.
        if !(follows_answer || (request.began == 0 && has_turn)) {
            return;
        }
        let established = self.stage_began + u64::from(self.tls_us) * 1_000;
        let waited_for_dial = request.timer_began == 0 && now < established + SECOND;
        request.timer_began = if waited_for_dial {
            self.origin.opened
        } else {
            now
        };
        request.began = now;
        self.from_caller.forget_retransmits();
        self.from_webhook.forget_retransmits();
        if self.request.is_closed {
            self.conclude(Outcome::RequestAborted, now);
        }
    }

    #[inline(never)]
    fn response_sent(&mut self, len: u16, now: u64) {
        if self.hold_as_ticket(len, now) || self.request.began == 0 {
            return;
        }
        if len <= H2_WEBHOOK_FRAME && !self.hello.rules_out_h2() {
            return self.multiplexed();
        }
        let request = &mut self.request;
        request.tickets.end();
        request.answer_us = micros(request.began, now) + 1;
        (request.began, request.turn_at) = (0, self.from_webhook.cursor);
    }

    #[inline(always)]
    fn multiplexed(&mut self) {
        (self.request.multiplexed, self.request.began) = (true, 0);
    }

    #[inline(always)]
    pub(super) fn request_deadline(&self) -> u64 {
        match self.request.began {
            0 => 0,
            // A caller that had no response would have left by then.
            began if self.request.tickets.may_be_answer() => began + self.timeout() + SECOND,
            began => began + LONGEST_WAIT,
        }
    }

    /// Nothing more will be learnt of the outstanding request.
    #[inline(always)]
    pub(super) fn request_overdue(&mut self) {
        if self.request.began == 0 {
            return;
        }
        if self.request.tickets.may_be_answer() && !self.close_overtook_data {
            self.release_held();
        } else {
            self.request_missed();
        }
    }

    #[inline(never)]
    pub(super) fn request_abandoned(&mut self, now: u64) {
        let request = &self.request;
        if request.began == 0 {
            return;
        }
        let (on_wire, waited) = (
            now.saturating_sub(request.began),
            now.saturating_sub(request.timer_began),
        );
        if self.close_overtook_data {
            return self.request_missed();
        }
        if request.tickets.may_be_answer() {
            // A caller whose pool is full closes a connection as soon as it has the response.
            let is_prompt = on_wire < request.tickets.held_for() + SECOND;
            // A caller that asked for a ticket may have got just that, and have its own timeout.
            let is_open = waited >= LONGEST_CANCELLATION && !self.hello.rules_out_resumption();
            match (is_prompt, ran_out(waited, self.timeout()), is_open) {
                (false, true, _) => {}
                (false, false, true) => return self.request_missed(),
                _ => return self.release_held(),
            }
        }
        // The webhook's goodbye, on another CPU, may have released what was held since we looked.
        if core::hint::black_box(&self.request).began == 0 {
            return;
        }
        let waited = waited + u64::from(self.backlog_ms) * MILLISECOND;
        // Both limits are far longer than any delayed ACK.
        let outcome = if !self.from_caller.is_acked_to(request.end)
            && on_wire > SECOND.min(self.timeout() / 2)
        {
            Outcome::RequestUnacked
        } else if waited >= LONGEST_CANCELLATION || ran_out(waited, self.timeout()) {
            Outcome::RequestTimeout
        } else {
            Outcome::RequestCancelled
        };
        self.conclude(outcome, now);
    }

    /// The caller's close shows that it had sent `len` bytes which have not arrived.
    #[inline(always)]
    pub(super) fn request_overtaken(&mut self, len: u32) {
        let is_idle = self.request.began == 0 || self.request.tickets.may_be_answer();
        if is_idle && len > GOODBYE_LEN && !self.request.multiplexed {
            self.release_held();
            self.missed += 1;
        }
    }

    /// The webhook's end closed.
    #[inline(never)]
    pub(super) fn request_cut(&mut self, reset: bool, now: u64) {
        self.request.is_closed = true;
        let tickets = &self.request.tickets;
        if self.request.began == 0 {
            return;
        }
        if tickets.may_be_answer() && !(reset && tickets.may_lack_twin()) {
            // A server that closes in good order has sent its second ticket by now. So only a
            // ticket that the caller asked for could be followed by a crash here.
            if self.from_webhook.said_goodbye || self.hello.rules_out_resumption() {
                self.release_held();
            } else {
                self.request_missed();
            }
        } else if self.from_caller.synced || self.origin.side == Side::Caller {
            self.conclude(Outcome::RequestAborted, now);
        } else {
            // Among unread records there could be the goodbye that this close answers.
            self.request_missed();
        }
    }

    /// What was held as a possible ticket was a response after all.
    #[inline(always)]
    fn release_held(&mut self) {
        self.request.tickets.release();
        self.request.began = 0;
    }

    #[inline(always)]
    pub(super) fn request_missed(&mut self) {
        self.request.tickets.end();
        self.request.began = 0;
        self.missed += 1;
    }

    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome, now: u64) {
        let request = &mut self.request;
        request.tickets.end();
        request.took_us = micros(request.began, now);
        request.outcome.decide(outcome);
        request.began = 0;
        self.phase = Phase::Done;
    }
}
