//! The kernel stamps records with monotonic time; people want the time of day.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};

/// Both clocks, read at one moment. Take a new one often: the wall clock can be set.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub monotonic: u64,
    pub wall: Timestamp,
}

impl Clock {
    pub fn now() -> Self {
        let since_boot = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        Self {
            monotonic: since_boot
                .unwrap_or_default()
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
            wall: Timestamp::now(),
        }
    }

    pub fn at(&self, monotonic: u64) -> Timestamp {
        let ahead = monotonic.wrapping_sub(self.monotonic).cast_signed();
        let time = self
            .wall
            .checked_add(jiff::SignedDuration::from_nanos(ahead));
        time.unwrap_or(self.wall)
    }
}
