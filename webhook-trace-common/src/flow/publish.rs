//! Reports what a flow has decided, each thing exactly once.

use super::{Flow, Phase, micros};
use crate::{
    backlog,
    caller::CallerKind,
    counters::Loss,
    outcome::{Outcome, Stage, Verdict},
    record::OutcomeRecord,
};

const ATTEMPTED: u32 = 1;
const CONNECT_FAILED: u32 = 1 << 1;
const CONNECTED: u32 = 1 << 2;
const DROPPED: u32 = 1 << 3;
const TLS_FAILED: u32 = 1 << 4;
const ESTABLISHED: u32 = 1 << 5;
const LATE_ANSWER: u32 = 1 << 6;
const SECOND_LATE_ANSWER: u32 = 1 << 7;
const REQUEST_ENDED: u32 = 1 << 8;
const MULTIPLEXED: u32 = 1 << 9;
const UNCONFIRMED: u32 = 1 << 10;
const FAILED: u32 = CONNECT_FAILED | TLS_FAILED | REQUEST_ENDED;

/// Where reports go: the kernel's maps, or a test's list.
pub trait Sink {
    /// Atomically sets `bits` in `cell`, and returns what was there before.
    fn fetch_or(cell: &mut u32, bits: u32) -> u32;
    /// Atomically empties `cell`, and returns what was there.
    fn take(cell: &mut u32) -> u32;

    fn attempt(&mut self, flow: &Flow);
    fn count(&mut self, flow: &Flow, verdict_code: u8);
    fn latency(&mut self, flow: &Flow, stage: Stage, micros: u32);
    /// Should count `answered`, and for a caller that is not `Other` also its latency.
    fn answer(&mut self, flow: &Flow, micros: u32);
    /// That answer was to a call, and so shows that the endpoint works.
    fn call_answered(&mut self, flow: &Flow);
    fn slow_dial(&mut self, flow: &Flow, took_ms: u32);
    fn lose(&mut self, flow: &Flow, loss: Loss, count: u32);
    /// Should send [`Flow::describe`] to the agent.
    fn event(&mut self, flow: &Flow, verdict_code: u8, took_us: u32);
}

impl Flow {
    /// Call after feeding the flow anything. Also brings `schedule` up to date.
    #[inline(always)]
    pub fn publish<S: Sink>(&mut self, sink: &mut S) {
        let mut decided = self.decided();
        if self.is_unconfirmed() {
            // It may be about another port of the pod, so a failure is only a possible miss.
            decided = if decided & FAILED == 0 {
                0
            } else {
                UNCONFIRMED
            };
        }
        if decided & !self.published != 0 {
            let news = decided & !S::fetch_or(&mut self.published, decided);
            self.publish_news(news, sink);
        }
        if self.request.answer_us != 0 {
            let answer_us = S::take(&mut self.request.answer_us);
            self.answered(answer_us, sink);
        }
        if self.missed != 0 {
            let missed = S::take(&mut self.missed);
            self.lose(Loss::Unreadable, missed, sink);
        }
        self.schedule.due = self.deadline();
        self.schedule.forget = self.last_packet.max(self.origin.opened) + self.retention();
    }

    /// Fills in a record, which lives in the ring buffer.
    #[inline(always)]
    pub fn describe(&self, record: &mut OutcomeRecord, verdict_code: u8, took_us: u32, now: u64) {
        record.time = now;
        record.origin = self.origin;
        record.from_caller = self.from_caller.transfer();
        record.from_webhook = self.from_webhook.transfer();
        record.clues = self.clues;
        record.took_us = took_us;
        record.verdict = verdict_code;
    }

    #[inline(never)]
    fn decided(&self) -> u32 {
        // Arithmetic, not branches: the verifier would walk every combination.
        let bit = |value: u32, bit: u32| (u64::from(value).wrapping_neg() >> 63) as u32 * bit;
        let opaque = |value: u32| core::hint::black_box(value);
        let late_answers = &self.request.tickets.answers_us;
        bit(opaque(self.attempted.into()), ATTEMPTED)
            | bit(opaque(self.connect_failure as u32), CONNECT_FAILED)
            | bit(opaque(self.connected.into()), CONNECTED)
            | bit(opaque(self.dropped_in.into()), DROPPED)
            | bit(opaque(self.tls_failure as u32), TLS_FAILED)
            | bit(opaque(self.established.into()), ESTABLISHED)
            | bit(opaque(late_answers[0]), LATE_ANSWER)
            | bit(opaque(late_answers[1]), SECOND_LATE_ANSWER)
            | bit(opaque(self.request.multiplexed.into()), MULTIPLEXED)
            | bit(opaque(self.request.outcome as u32), REQUEST_ENDED)
    }

    #[inline(always)]
    fn publish_news(&self, news: u32, sink: &mut impl Sink) {
        if news & ATTEMPTED != 0 {
            sink.attempt(self);
        }
        if news & CONNECT_FAILED != 0 {
            self.report(self.connect_failure as u8, self.connect_us, sink);
        }
        if news & CONNECTED != 0 {
            self.time(Stage::Connect, self.connect_us, sink);
        }
        if news & DROPPED != 0 {
            let in_connect = Verdict {
                stage: Stage::Connect,
                outcome: Outcome::PacketDropped,
            };
            let waited = micros(self.stage_began, self.last_packet);
            let took_us = if self.phase == Phase::Open { 0 } else { waited };
            self.report(in_connect.code() + self.dropped_in - 1, took_us, sink);
        }
        if news & TLS_FAILED != 0 {
            self.report(self.tls_failure as u8, self.tls_us, sink);
        }
        if news & ESTABLISHED != 0 {
            self.report(Outcome::Established as u8, self.tls_us, sink);
            self.time(Stage::Tls, self.tls_us, sink);
            let took_ms =
                micros(self.origin.opened, self.stage_began) / 1_000 + self.tls_us / 1_000;
            if took_ms >= backlog::SHORTEST_MS && self.is_call() {
                sink.slow_dial(self, took_ms);
            }
        }
        if news & LATE_ANSWER != 0 {
            self.answered(self.request.tickets.answers_us[0], sink);
        }
        if news & SECOND_LATE_ANSWER != 0 {
            self.answered(self.request.tickets.answers_us[1], sink);
        }
        if news & MULTIPLEXED != 0 {
            self.lose(Loss::Http2, 1, sink);
        }
        if news & UNCONFIRMED != 0 {
            self.lose(Loss::Unreadable, 1, sink);
        }
        if news & REQUEST_ENDED != 0 {
            self.report(self.request.outcome as u8, self.request.took_us, sink);
        }
    }

    /// As against a probe, or a request of some other client.
    #[inline(always)]
    pub(super) fn is_call(&self) -> bool {
        self.origin.kind != CallerKind::Other && !self.clues.nameless
    }

    #[inline(always)]
    fn lose(&self, loss: Loss, count: u32, sink: &mut impl Sink) {
        if self.is_call() {
            sink.lose(self, loss, count);
        }
    }

    #[inline(always)]
    fn report(&self, verdict_code: u8, took_us: u32, sink: &mut impl Sink) {
        sink.count(self, verdict_code);
        sink.event(self, verdict_code, took_us);
    }

    #[inline(always)]
    fn answered(&self, answer_us: u32, sink: &mut impl Sink) {
        if let Some(micros) = answer_us.checked_sub(1) {
            sink.answer(self, micros);
            if self.is_call() {
                sink.call_answered(self);
            }
        }
    }

    #[inline(always)]
    fn time(&self, stage: Stage, micros: u32, sink: &mut impl Sink) {
        if self.origin.kind != CallerKind::Other {
            sink.latency(self, stage, micros);
        }
    }
}
