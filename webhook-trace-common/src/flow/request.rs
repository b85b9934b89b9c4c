//! The request stage. HTTP/1.1 takes turns, so data from the caller is a request and the next
//! data from the webhook is its response.
//!
//! Two things break that. HTTP/2 takes no turns, and gets no outcomes. And after a TLS 1.3
//! handshake a server may send session tickets, which look like a response: a record that could
//! be either is held in doubt until what follows settles it.

use bytemuck::Zeroable;

use super::{Flow, GOODBYE_LEN, SECOND, micros, ran_out};
use crate::{
    outcome::{Outcome, Side},
    tls::{APPLICATION_DATA, Record},
};

/// No webhook's timeout exceeds 30 s. A longer wait means that we missed the response.
const LONGEST_WAIT: u64 = 35 * SECOND;
/// An HTTP/2 preface or control frame fits in these; an AdmissionReview or an HTTP/1.1 status
/// line with headers does not.
const H2_CALLER_FRAME: u16 = 110;
const H2_WEBHOOK_FRAME: u16 = 80;
const LONGEST_TICKET: u16 = 2048;

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    /// When the outstanding request began, or zero.
    began: u64,
    /// When the caller's timer began. A first request's includes the dial and the handshake.
    timer_began: u64,
    end: u32,
    /// One more than the latency of the record in doubt, or zero.
    doubt_us: u32,
    /// The length of a possible ticket whose twin may follow.
    lone_ticket: u16,
    /// The caller spoke after the record in doubt: more of the request, or the next one.
    doubt_followed: bool,
    saw_ticket: bool,
    pub(super) multiplexed: bool,
    pub(super) past_tickets: bool,

    // What there is to report. Each latency is one more than the real one, so zero is "none".
    pub(super) answer_us: u32,
    pub(super) late_answer_us: u32,
    pub(super) took_us: u32,
    pub(super) outcome: Outcome,
}

impl Request {
    #[inline(always)]
    pub(super) fn forget(&mut self) {
        (self.began, self.doubt_us, self.doubt_followed) = (0, 0, false);
    }

    /// The record in doubt was a response after all.
    #[inline(always)]
    pub(super) fn release_doubt(&mut self) {
        self.late_answer_us = self.doubt_us;
        self.past_tickets = true;
        self.forget();
    }

    #[inline(always)]
    fn is_in_doubt(&self) -> bool {
        self.doubt_us != 0 && !self.doubt_followed
    }

    #[inline(always)]
    fn is_outstanding(&self, now: u64) -> bool {
        self.began != 0 && now < self.began + LONGEST_WAIT
    }

    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome, now: u64) {
        self.took_us = micros(self.began, now);
        self.outcome.decide(outcome);
    }
}

/// OpenSSL pads a ticket to whole cipher blocks and adds 42 bytes around it, or 50 when it allows
/// early data. It is also the one stack that sends tickets to a client that cannot use them.
#[inline(always)]
fn is_openssl_ticket(len: u16) -> bool {
    (64..LONGEST_TICKET).contains(&len) && len % 8 == 2
}

impl Flow {
    #[inline(never)]
    pub(super) fn request_record(&mut self, from: Side, record: Record, now: u64) {
        // The caller answers a goodbye with its own, which may come before the webhook's FIN.
        if record.is_alert() && from == Side::Webhook && !self.from_caller.said_goodbye {
            self.request_cut(false, now);
            return self.request.forget();
        }
        if self.request.multiplexed || record.kind() != APPLICATION_DATA || record.is_alert() {
            return;
        }
        let len = record.len();
        if from == Side::Webhook {
            return self.response_record(len, now);
        }
        let opens_turn = !self.request.is_outstanding(now);
        if opens_turn && len <= H2_CALLER_FRAME && !self.hello.rules_out_h2() {
            return self.multiplexed();
        }
        self.request_sent(self.from_caller.cursor, now);
    }

    #[inline(always)]
    pub(super) fn request_sent(&mut self, end: u32, now: u64) {
        let request = &mut self.request;
        if !request.is_outstanding(now) {
            let waited_for_dial = request.timer_began == 0 && now < self.stage_began + SECOND;
            request.timer_began = if waited_for_dial {
                self.origin.opened
            } else {
                now
            };
            request.began = now;
            self.from_caller.forget_retransmits();
            self.from_webhook.forget_retransmits();
        } else if request.is_in_doubt() {
            request.doubt_followed = true;
            (request.began, request.timer_began) = (now, now);
        }
        request.end = end;
    }

    /// The webhook has the caller's records up to `end`, and a lost packet hid some from us. Without
    /// HTTP/2 they can only be a request or a goodbye, and a goodbye is short.
    #[inline(never)]
    pub(super) fn request_unread(&mut self, end: u32, now: u64) {
        let is_request = self.request.is_outstanding(now)
            || end.wrapping_sub(self.from_caller.cursor) > GOODBYE_LEN;
        if is_request && self.hello.rules_out_h2() && self.request.doubt_us == 0 {
            self.request_sent(end, now);
        } else {
            self.request.forget();
        }
    }

    #[inline(always)]
    fn response_record(&mut self, len: u16, now: u64) {
        let waiting = self.request.is_outstanding(now);
        if !self.request.past_tickets && self.hold_as_ticket(len, waiting, now) {
            return;
        }
        if !waiting {
            return;
        }
        if len <= H2_WEBHOOK_FRAME && !self.hello.rules_out_h2() {
            return self.multiplexed();
        }
        let request = &mut self.request;
        if request.doubt_followed {
            request.late_answer_us = request.doubt_us;
        }
        request.answer_us = micros(request.began, now) + 1;
        request.past_tickets = true;
        request.forget();
    }

    /// Returns true if this record is, or may be, a session ticket.
    #[inline(always)]
    fn hold_as_ticket(&mut self, len: u16, waiting: bool, now: u64) -> bool {
        let request = &mut self.request;
        let is_openssl = is_openssl_ticket(len);
        // OpenSSL sends two, at most a block apart in length.
        if is_openssl && matches!(request.lone_ticket.abs_diff(len), 0 | 16) {
            (
                request.lone_ticket,
                request.doubt_us,
                request.doubt_followed,
            ) = (0, 0, false);
            request.saw_ticket = true;
            return true;
        }
        let is_other = !request.saw_ticket
            && !self.hello.rules_out_resumption()
            && (H2_WEBHOOK_FRAME + 1..LONGEST_TICKET).contains(&len);
        if request.doubt_us != 0 || !(is_openssl || is_other) {
            return false;
        }
        request.lone_ticket = len;
        if waiting {
            request.doubt_us = micros(request.began, now) + 1;
        } else {
            request.saw_ticket = true;
        }
        true
    }

    #[inline(always)]
    fn multiplexed(&mut self) {
        self.request.multiplexed = true;
        self.request.forget();
    }

    /// A caller that had no response would have left by then.
    #[inline(always)]
    pub(super) fn request_deadline(&self) -> u64 {
        if self.request.is_in_doubt() {
            self.request.began + self.timeout() + SECOND
        } else {
            0
        }
    }

    #[inline(always)]
    pub(super) fn request_abandoned(&mut self, now: u64) {
        if !self.request.is_outstanding(now) {
            return;
        }
        let timed_out = ran_out(now.saturating_sub(self.request.timer_began), self.timeout());
        // A second is far longer than any delayed ACK.
        let is_stuck = !self.from_caller.is_acked_to(self.request.end)
            && (timed_out || now > self.request.began + SECOND);
        if is_stuck {
            self.request.conclude(Outcome::RequestUnacked, now);
        } else if timed_out {
            self.request.conclude(Outcome::RequestTimeout, now);
        } else if self.request.is_in_doubt() {
            self.request.release_doubt();
        } else if self.from_webhook.is_read_to(self.from_webhook.high) {
            self.request.conclude(Outcome::RequestCancelled, now);
        }
    }

    /// The webhook's end closed.
    #[inline(always)]
    pub(super) fn request_cut(&mut self, reset: bool, now: u64) {
        // A reset discards what is unsent, and Nagle holds OpenSSL's second ticket back.
        let was_ticket = reset && is_openssl_ticket(self.request.lone_ticket);
        if self.request.is_in_doubt() && !was_ticket {
            // Without a goodbye this is a ticket and a crash as likely as a response.
            if self.from_webhook.said_goodbye {
                self.request.release_doubt();
            }
        } else if self.request.is_outstanding(now) && self.from_caller.synced {
            // Among unread records there could be the goodbye that this close answers.
            self.request.conclude(Outcome::RequestAborted, now);
        }
    }
}
