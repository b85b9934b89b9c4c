//! How long a backend's calls have lately waited for a connection.
//!
//! A call's timer runs while it waits, and it may then be sent on any connection that comes free.
//! So in a burst a request can time out soon after it reached the wire.

use bytemuck::{Pod, Zeroable};

/// A shorter dial changes no verdict.
pub const SHORTEST_MS: u32 = 100;
const REMEMBERED_NS: u64 = 5_000_000_000;

/// The slowest recent dial, with its handshake.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Backlog {
    ended: u64,
    took_ms: u64,
}

impl Backlog {
    #[inline(always)]
    pub fn note_dial(&mut self, took_ms: u32, now: u64) {
        if took_ms >= self.millis(now) {
            (self.ended, self.took_ms) = (now, took_ms.into());
        }
    }

    #[inline(always)]
    pub fn millis(&self, now: u64) -> u32 {
        if now < self.ended + REMEMBERED_NS {
            self.took_ms as u32
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_slowest_dial_for_some_seconds() {
        let second = |n: u64| n * 1_000_000_000;
        let mut backlog = Backlog::zeroed();
        backlog.note_dial(3_000, second(10));
        backlog.note_dial(200, second(11));
        assert_eq!(backlog.millis(second(14)), 3_000);
        assert_eq!(backlog.millis(second(15)), 0);
        backlog.note_dial(200, second(16));
        assert_eq!(backlog.millis(second(17)), 200);
    }
}
