//! The figures of one row.

use crate::model::{Latency, Outcome, OutcomeResult, Pace, Stage};

/// The cells of a sparkline, which together span the last minute.
pub const PULSES: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Per second. Unset where nothing could measure it.
    pub attempts: Option<f64>,
    pub requests: Option<f64>,
    /// Within the window. Unset without an agent to see them.
    pub failures: Option<Failures>,
    /// Of the requests that were answered in the last minute.
    pub latency: Option<Latency>,
    /// By the API server, for a backend that no agent sees.
    pub counted: Option<Pace>,
    /// The oldest first.
    pub pulses: [Pulse; PULSES],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    pub answered: u64,
    pub failed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failures {
    /// Refused, dropped, TLS and request.
    pub counts: [u64; 4],
    /// They come from the latest events alone.
    pub at_least: bool,
}

impl Failures {
    pub fn of(stage: &Stage, outcome: &Outcome, result: &OutcomeResult, count: u64) -> Self {
        let mut failures = Self::default();
        let column = match (outcome, stage) {
            _ if *result != OutcomeResult::Failure => return failures,
            // It is counted beside the failure that follows from it.
            (Outcome::PacketDropped, _) => return failures,
            (Outcome::Refused | Outcome::Unreachable, _) => 0,
            (_, Stage::Connect) => 1,
            (_, Stage::Tls) => 2,
            _ => 3,
        };
        failures.counts[column] = count;
        failures
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count = with(*count, more);
        }
        self.at_least |= other.at_least;
    }

    pub fn sum(all: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        all.into_iter()
            .for_each(|more| sum.combine(&more, u64::saturating_add));
        sum
    }
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        let add = |a: Option<f64>, b| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.attempts = add(self.attempts, other.attempts);
        self.requests = add(self.requests, other.requests);
        if let Some(more) = &other.failures {
            self.failures
                .get_or_insert_default()
                .combine(more, u64::saturating_add);
        }
        add_latency(&mut self.latency, other.latency.as_ref());
        for (pulse, more) in self.pulses.iter_mut().zip(other.pulses) {
            pulse.answered += more.answered;
            pulse.failed += more.failed;
        }
    }

    /// In seconds.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let latency = self.latency.as_ref().filter(|latency| latency.count > 0);
        let counted = self.counted.map(|it| {
            if quantile > 0.5 {
                it.worst_ms
            } else {
                it.typical_ms
            }
        });
        (latency.map(|it| it.quantile(quantile))).or(counted.map(|millis| millis / 1e3))
    }
}

pub fn add_latency(sum: &mut Option<Latency>, more: Option<&Latency>) {
    match (&mut *sum, more) {
        (Some(sum), Some(more)) => sum.add(more),
        (None, more) => *sum = more.cloned(),
        (_, None) => {}
    }
}
