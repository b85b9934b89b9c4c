//! The TLS stage, judged from the types and lengths of records.

use bytemuck::Zeroable;

use super::{Flow, GOODBYE_LEN, Phase, SECOND, micros, ran_out};
use crate::{
    outcome::{Outcome, Side},
    tls::{ALERT, APPLICATION_DATA, CHANGE_CIPHER_SPEC, HANDSHAKE, Record},
};

/// The API server gives a handshake this long, whatever the webhook's timeout.
const LONGEST_HANDSHAKE: u64 = 10 * SECOND;

/// The most that a TLS 1.3 caller with no certificate of its own sends after the hellos.
const LONGEST_PLAIN_FLIGHT: u32 = 110;

/// A TLS 1.2 Finished under ChaCha20. Every alert is shorter.
const SHORTEST_FINISHED: u32 = 37;

/// How far one end has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Progress {
    Silent = 0,
    Hello,
    /// It sent `ChangeCipherSpec`.
    Switched,
    /// TLS 1.3: the caller is answering a request for its certificate.
    Authenticating,
    Finished,
    /// TLS 1.3: the caller's last flight went unread, and may have held a certificate.
    Unread,
    /// Its first bytes were not TLS.
    Garbled,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub(super) struct Handshake {
    /// Where the caller's certificate flight ends.
    flight_end: u32,
    caller: Progress,
    webhook: Progress,
}

/// A TLS 1.3 Finished: a SHA-256 or SHA-384 digest, with its headers and tag.
#[inline(always)]
fn is_sealed_finished(record: Record) -> bool {
    matches!(record.len(), 53 | 69)
}

/// A TLS 1.2 Finished is short. The second hello after a `HelloRetryRequest` is not.
#[inline(always)]
fn is_finished(record: Record) -> bool {
    record.len() <= 96
}

impl Flow {
    #[inline(never)]
    pub(super) fn handshake_record(&mut self, from: Side, record: Record, now: u64) {
        if record.kind() == ALERT {
            return self.handshake_alert(from, record, now);
        }
        match from {
            Side::Caller => self.caller_record(record, now),
            Side::Webhook => self.webhook_record(record, now),
        }
        let Handshake {
            caller, webhook, ..
        } = self.handshake;
        // A server finishes only if it has accepted the caller's flight, whether or not we read it.
        if webhook == Progress::Finished
            && (caller == Progress::Finished || !self.from_caller.synced)
        {
            self.clues.tls_version = 2;
            self.establish(now);
        }
    }

    /// `len` bytes passed whose records we could not read.
    #[inline(never)]
    pub(super) fn handshake_unread(&mut self, from: Side, len: u32, now: u64) {
        match (from, self.handshake.caller) {
            (Side::Caller, Progress::Silent) => self.caller_hello(now),
            (Side::Caller, Progress::Finished | Progress::Unread) => {
                self.handshake_request(len, now);
            }
            (Side::Caller, _) => self.caller_flight_unread(len, now),
            (Side::Webhook, Progress::Finished | Progress::Unread) => {
                if self.awaits_acceptance() || self.from_webhook.said_goodbye {
                    self.handshake_missed();
                } else if len >= SHORTEST_FINISHED {
                    self.clues.tls_version = 2;
                    self.establish(now);
                }
            }
            (Side::Webhook, _) if self.handshake.webhook == Progress::Silent => {
                self.handshake.webhook = Progress::Hello;
            }
            (Side::Webhook, _) => {}
        }
    }

    /// Each length is that of one record, alone or after the six bytes of `ChangeCipherSpec`.
    #[inline(always)]
    fn caller_flight_unread(&mut self, len: u32, now: u64) {
        if self.handshake.webhook == Progress::Silent {
            return;
        }
        let is_after_sealed_flight =
            self.clues.tls_version == 3 && self.handshake.caller != Progress::Authenticating;
        match (len, is_after_sealed_flight) {
            (7 | 13, _) | (24 | 30, true) => self.fail_handshake(Outcome::TlsCertRejected, now),
            (58 | 64 | 74 | 80, true) => self.establish(now),
            (7.., _) if self.clues.tls_version == 3 => {
                self.handshake.caller = Progress::Unread;
                self.handshake.flight_end = self.from_caller.cursor;
                self.tls_us = micros(self.stage_began, now);
                self.handshake_request(len.saturating_sub(LONGEST_PLAIN_FLIGHT), now);
            }
            _ => {}
        }
    }

    /// The caller does not wait to hear whether its certificate was good.
    #[inline(always)]
    fn handshake_request(&mut self, len: u32, now: u64) {
        if len > GOODBYE_LEN {
            self.request_unread(Side::Caller, len, now);
        }
    }

    #[inline(always)]
    fn caller_hello(&mut self, now: u64) {
        self.handshake.caller = Progress::Hello;
        if self.handshake.webhook == Progress::Garbled {
            self.fail_handshake(Outcome::NotTls, now);
        }
    }

    #[inline(always)]
    fn caller_record(&mut self, record: Record, now: u64) {
        match (self.handshake.caller, record.kind()) {
            (Progress::Silent, HANDSHAKE) => self.caller_hello(now),
            (Progress::Silent, _) => self.phase = Phase::Done,
            (Progress::Hello, CHANGE_CIPHER_SPEC) => self.handshake.caller = Progress::Switched,
            (Progress::Switched, HANDSHAKE) if is_finished(record) => {
                self.handshake.caller = Progress::Finished;
            }
            (Progress::Hello | Progress::Switched, APPLICATION_DATA) => {
                self.clues.tls_version = 3;
                if record.is_sealed_alert() {
                    self.fail_handshake(Outcome::TlsCertRejected, now);
                } else if is_sealed_finished(record) {
                    self.establish(now);
                } else {
                    self.clues.client_auth = true;
                    self.handshake.caller = Progress::Authenticating;
                    self.handshake.flight_end = self.from_caller.cursor;
                }
            }
            (Progress::Authenticating, APPLICATION_DATA) if is_sealed_finished(record) => {
                self.handshake.caller = Progress::Finished;
                self.handshake.flight_end = self.from_caller.cursor;
                self.tls_us = micros(self.stage_began, now);
            }
            (Progress::Finished | Progress::Unread, APPLICATION_DATA) => {
                self.request_record(Side::Caller, record, now);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn webhook_record(&mut self, record: Record, now: u64) {
        match (self.handshake.webhook, record.kind()) {
            (_, APPLICATION_DATA) if self.awaits_acceptance() => {
                if !record.is_sealed_alert() {
                    self.establish(now);
                    self.request_record(Side::Webhook, record, now);
                } else if self.clues.client_auth || self.request.began == 0 {
                    self.clues.alert_from = Side::Webhook;
                    self.fail_handshake(Outcome::TlsAlert, now);
                } else {
                    // It objects to a certificate, or it leaves in the middle of the request.
                    self.handshake_missed();
                }
            }
            (_, APPLICATION_DATA) => {
                self.clues.tls_version = 3;
                self.handshake.webhook = Progress::Hello;
            }
            (Progress::Silent, _) => self.handshake.webhook = Progress::Hello,
            (Progress::Hello, CHANGE_CIPHER_SPEC) => self.handshake.webhook = Progress::Switched,
            (Progress::Switched, HANDSHAKE) if is_finished(record) => {
                self.handshake.webhook = Progress::Finished;
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn handshake_alert(&mut self, from: Side, record: Record, now: u64) {
        // Warnings and goodbyes decide nothing: the close that may follow does.
        let Some(code) = record.fatal_alert() else {
            return;
        };
        (self.clues.alert, self.clues.alert_from) = (code, from);
        // From bad_certificate to certificate_unknown; unknown_ca; and a signature that is wrong.
        if from == Side::Caller && matches!(code, 42..=46 | 48 | 51) {
            self.fail_handshake(Outcome::TlsCertRejected, now);
        } else {
            self.fail_handshake(Outcome::TlsAlert, now);
        }
    }

    #[inline(always)]
    pub(super) fn handshake_garbled(&mut self, from: Side, now: u64) {
        if from == Side::Caller || self.handshake.webhook != Progress::Silent {
            // A client that speaks no TLS is not calling a webhook.
            self.phase = Phase::Done;
        } else if self.handshake.caller == Progress::Silent {
            self.handshake.webhook = Progress::Garbled;
        } else {
            self.fail_handshake(Outcome::NotTls, now);
        }
    }

    /// The webhook's end closed.
    #[inline(always)]
    pub(super) fn handshake_cut(&mut self, reset: bool, now: u64) {
        // Its last words, which we could not read, may have been an alert.
        if !self.from_webhook.synced {
            return self.handshake_missed();
        }
        if self.is_authenticated() {
            return self.establish(now);
        }
        // A server that hangs up at once may beat the ClientHello. One that waited for it is only
        // getting rid of a silent client.
        let is_prompt = now < self.stage_began + SECOND;
        if self.handshake.webhook != Progress::Garbled && (self.from_caller.has_data() || is_prompt)
        {
            self.fail_handshake(
                if reset {
                    Outcome::TlsReset
                } else {
                    Outcome::TlsEof
                },
                now,
            );
        }
    }

    #[inline(always)]
    pub(super) fn handshake_abandoned(&mut self, now: u64) {
        let waited = now.saturating_sub(self.stage_began);
        let timed_out = self.from_caller.has_data() && ran_out(waited, self.handshake_limit());
        if timed_out || self.close_overtook_data || self.is_authenticated() {
            self.handshake_overdue(now);
        }
    }

    #[inline(always)]
    fn handshake_limit(&self) -> u64 {
        self.timeout().min(LONGEST_HANDSHAKE)
    }

    #[inline(always)]
    pub(super) fn handshake_deadline(&self) -> u64 {
        if self.from_caller.has_data() && self.tls_failure.is_pending() {
            self.stage_began + self.handshake_limit()
        } else {
            0
        }
    }

    /// The handshake may still complete after this, so the phase stays.
    #[inline(always)]
    pub(super) fn handshake_overdue(&mut self, now: u64) {
        if self.close_overtook_data {
            self.handshake_missed();
        } else if self.is_authenticated() {
            self.establish(now);
        } else if self.tls_failure.is_pending() {
            self.tls_us = micros(self.stage_began, now);
            self.tls_failure = Outcome::TlsTimeout;
        }
    }

    /// Under TLS 1.3 the webhook judges a caller's certificate after the caller has finished.
    #[inline(always)]
    fn awaits_acceptance(&self) -> bool {
        self.clues.client_auth || self.handshake.caller == Progress::Unread
    }

    /// The webhook has the caller's certificate flight, and has not objected.
    #[inline(always)]
    fn is_authenticated(&self) -> bool {
        self.awaits_acceptance() && self.from_caller.is_acked_to(self.handshake.flight_end)
    }

    #[inline(always)]
    fn establish(&mut self, now: u64) {
        if !self.awaits_acceptance() || self.handshake.caller == Progress::Authenticating {
            self.tls_us = micros(self.stage_began, now);
        }
        self.established = true;
        if self.clues.tls_version == 2 {
            self.request.tickets.end();
        }
        self.phase = Phase::Open;
    }

    #[inline(always)]
    fn fail_handshake(&mut self, outcome: Outcome, now: u64) {
        self.tls_us = micros(self.stage_began, now);
        self.tls_failure.decide(outcome);
        (self.phase, self.request.began) = (Phase::Done, 0);
    }

    #[inline(always)]
    pub(super) fn handshake_missed(&mut self) {
        self.missed += 1;
        (self.phase, self.request.began) = (Phase::Done, 0);
    }
}
