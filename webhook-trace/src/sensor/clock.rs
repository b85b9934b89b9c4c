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
        Timestamp::from_nanosecond(self.nanos_at(monotonic)).unwrap_or(self.wall)
    }

    /// Since the epoch. Far cheaper than a timestamp, which matters in a storm.
    pub fn nanos_at(&self, monotonic: u64) -> i128 {
        let ahead = monotonic.wrapping_sub(self.monotonic).cast_signed();
        self.wall.as_nanosecond() + i128::from(ahead)
    }
}
