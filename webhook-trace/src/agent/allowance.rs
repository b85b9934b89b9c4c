//! Limits how often a client may have the agent do something.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

/// On average one in each interval, and at most a burst's worth at once. Clones share it.
#[derive(Clone)]
pub(super) struct Allowance {
    interval: Duration,
    burst: u32,
    /// When all so far would have ended, had they been evenly spaced.
    paid_until: Arc<Mutex<Instant>>,
}

impl Allowance {
    pub(super) fn new(interval: Duration, burst: u32) -> Self {
        Self {
            interval,
            burst,
            paid_until: Arc::new(Mutex::new(Instant::now())),
        }
    }

    /// Takes all of `count`, or nothing.
    pub(super) fn take(&self, count: usize) -> bool {
        let paid_until = self.paid_until.lock();
        let mut paid_until = paid_until.unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let cost = self.interval * u32::try_from(count).unwrap_or(self.burst);
        let until = now.max(*paid_until) + cost;
        let is_allowed = until <= now + self.interval * self.burst;
        if is_allowed {
            *paid_until = until;
        }
        is_allowed
    }
}
