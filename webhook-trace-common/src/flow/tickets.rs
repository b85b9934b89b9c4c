//! Tells session tickets from responses, at the start of a TLS 1.3 connection.
//!
//! OpenSSL sends two tickets before, inside or after the first request. One response length in
//! eight is also a ticket's, and a plain "allowed" has the same length every time. So a length
//! decides nothing: a record that could be either is held until the turns that follow settle it.

use bytemuck::Zeroable;

use super::{Flow, micros, request::H2_WEBHOOK_FRAME};

const LONGEST_TICKET: u16 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Held {
    Nothing = 0,
    /// A ticket, or the response to the outstanding request.
    One,
    /// The caller then sent what looks like its next request.
    OneAndRequest,
    /// That was met by a twin of the first: two tickets, or two equal responses.
    Two,
    /// No more tickets will come.
    Past,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub(super) struct Tickets {
    /// One more than the latency that each held record has if it is a response.
    held_us: [u32; 2],
    /// The same, once they have turned out to be responses.
    pub(super) answers_us: [u32; 2],
    /// The length of the first record that was, or may be, a ticket.
    first_len: u16,
    held: Held,
    /// The caller's latest record showed that its request goes on.
    request_goes_on: bool,
}

/// OpenSSL pads a ticket to whole cipher blocks and adds 42 bytes around it, or 50 when it allows
/// early data. It is also the one stack that sends tickets to a client that cannot use them.
#[inline(always)]
fn is_openssl_ticket(len: u16) -> bool {
    (64..LONGEST_TICKET).contains(&len) && len % 8 == 2
}

impl Tickets {
    /// Whether the outstanding request may have been answered by a held record.
    #[inline(always)]
    pub(super) fn may_be_answer(&self) -> bool {
        matches!(self.held, Held::One | Held::Two)
    }

    #[inline(always)]
    pub(super) fn are_past(&self) -> bool {
        self.held == Held::Past
    }

    /// A reset discards what is unsent, and Nagle holds OpenSSL's second ticket back.
    #[inline(always)]
    pub(super) fn may_lack_twin(&self) -> bool {
        self.held == Held::One && is_openssl_ticket(self.first_len)
    }

    /// How long after the outstanding request began the latest held record came, in nanoseconds.
    #[inline(always)]
    pub(super) fn held_for(&self) -> u64 {
        let [first, second] = self.held_us;
        u64::from(if second == 0 { first } else { second }) * 1_000
    }

    /// The caller's next data cannot be the start of a request.
    #[inline(always)]
    pub(super) fn expect_rest(&mut self) {
        self.request_goes_on = true;
    }

    /// Returns true if this data begins a new request, given that a held record was a response.
    /// `has_turn` means that the caller had that record when it sent this.
    #[inline(always)]
    pub(super) fn on_caller_data(&mut self, has_turn: bool, is_cut_short: bool) -> bool {
        let is_new = !core::mem::replace(&mut self.request_goes_on, is_cut_short) && has_turn;
        match (self.held, is_new) {
            (Held::One, true) => self.held = Held::OneAndRequest,
            (Held::One, false) => (self.held, self.held_us) = (Held::Nothing, [0; 2]),
            (Held::Two, true) => self.release(),
            (Held::Two, false) => self.held = Held::Past,
            _ => return false,
        }
        is_new
    }

    /// Every held record was a response.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        if self.held != Held::Past {
            (self.answers_us, self.held) = (self.held_us, Held::Past);
        }
    }

    /// The outstanding request has ended in some other way. A held record that came before that
    /// request was a response, and any other was a ticket.
    #[inline(always)]
    pub(super) fn end(&mut self) {
        if self.held == Held::OneAndRequest {
            self.answers_us = self.held_us;
        }
        self.held = Held::Past;
    }
}

impl Flow {
    /// Returns true if this record of the webhook is, or may be, a session ticket.
    #[inline(always)]
    pub(super) fn hold_as_ticket(&mut self, len: u16, now: u64) -> bool {
        let request = &mut self.request;
        // A server reads the whole request before it answers.
        let could_answer = request.began != 0 && self.from_caller.is_acked_to(request.end);
        let tickets = &mut request.tickets;
        if matches!(tickets.held, Held::Two | Held::Past) {
            return false;
        }
        let latency = micros(request.began, now) + 1;
        if tickets.first_len == 0 {
            let is_resumable = !self.hello.rules_out_resumption()
                && (H2_WEBHOOK_FRAME + 1..LONGEST_TICKET).contains(&len);
            if !(is_openssl_ticket(len) || is_resumable) {
                return false;
            }
            tickets.first_len = len;
            if could_answer {
                (tickets.held, tickets.held_us[0]) = (Held::One, latency);
            }
        } else if !is_openssl_ticket(len) || !matches!(tickets.first_len.abs_diff(len), 0 | 16) {
            // OpenSSL's two are at most a block apart in length.
            return false;
        } else if tickets.held == Held::OneAndRequest && could_answer {
            (tickets.held, tickets.held_us[1]) = (Held::Two, latency);
        } else {
            tickets.held = Held::Past;
        }
        if tickets.may_be_answer() {
            request.turn_at = self.from_webhook.cursor;
        }
        true
    }
}
