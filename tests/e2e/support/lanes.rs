//! Limits how many tests do one thing at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Lanes<const N: usize> {
    lanes: [Mutex<()>; N],
    entered: AtomicUsize,
}

impl<const N: usize> Lanes<N> {
    pub const fn new() -> Self {
        Self {
            lanes: [const { Mutex::new(()) }; N],
            entered: AtomicUsize::new(0),
        }
    }

    /// Waits for the next lane in turn, and holds it until the guard is dropped.
    pub fn enter(&self) -> MutexGuard<'_, ()> {
        let lane = &self.lanes[self.entered.fetch_add(1, Ordering::Relaxed) % N];
        lane.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
