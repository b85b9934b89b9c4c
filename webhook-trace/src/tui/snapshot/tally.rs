//! One agent's counts for one side of a backend, without callers of kind `other`.

use std::{collections::BTreeMap, net::SocketAddr};

use super::traffic::{Failures, add_latency};
use crate::model::{BackendStatus, CallerKind, Latency, Outcome, Side, Stage};

/// In all, or between two readings.
#[derive(Clone, Default)]
pub struct Tally {
    pub attempts: u64,
    pub requests: u64,
    pub answered: u64,
    pub failures: Failures,
    pub latency: Option<Latency>,
    pub answers: BTreeMap<SocketAddr, u64>,
}

impl Tally {
    pub fn of(backend: &BackendStatus, side: &Side) -> Self {
        let mut tally = Self::default();
        let counts = backend.counts.iter();
        for counts in
            counts.filter(|counts| counts.side == *side && counts.caller != CallerKind::Other)
        {
            tally.attempts += counts.attempts;
            for counted in &counts.outcomes {
                let failures = Failures::of(
                    &counted.stage,
                    &counted.outcome,
                    &counted.result,
                    counted.count,
                );
                tally.failures.combine(&failures, u64::saturating_add);
                if counted.stage == Stage::Request && counted.outcome != Outcome::PacketDropped {
                    tally.requests += counted.count;
                }
                if counted.outcome == Outcome::Answered {
                    tally.answered += counted.count;
                }
            }
            let mut latencies = counts.latency.iter();
            add_latency(
                &mut tally.latency,
                latencies.find(|latency| latency.stage == Stage::Request),
            );
        }
        for answers in backend
            .answers
            .iter()
            .filter(|answers| answers.side == *side)
        {
            if let Some(endpoint) = answers.endpoint {
                *tally.answers.entry(endpoint).or_default() += answers.count;
            }
        }
        tally
    }

    /// `None` if the counts went down.
    pub fn since(&self, before: &Self) -> Option<Self> {
        let mut step = self.clone();
        step.attempts = self.attempts.checked_sub(before.attempts)?;
        step.requests = self.requests.checked_sub(before.requests)?;
        step.answered = self.answered.checked_sub(before.answered)?;
        step.failures.combine(&before.failures, u64::saturating_sub);
        if let (Some(latency), Some(before)) = (&mut step.latency, &before.latency) {
            latency.count = latency.count.saturating_sub(before.count);
            for ((_, count), (_, before)) in latency.buckets.iter_mut().zip(&before.buckets) {
                *count = count.saturating_sub(*before);
            }
        }
        for (endpoint, count) in &mut step.answers {
            *count = count.saturating_sub(before.answers.get(endpoint).copied().unwrap_or(0));
        }
        step.answers.retain(|_, count| *count > 0);
        Some(step)
    }
}
