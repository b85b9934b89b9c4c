//! Bounded polling.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough for a busy machine: only a failing run waits this long.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub fn until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    some(what, || Ok(done()?.then_some(())))
}

pub fn some<T>(what: &str, poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    within(LONGEST_WAIT, what, poll)
}

pub fn within<T>(
    limit: Duration,
    what: &str,
    mut poll: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = poll()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < limit, "waited {limit:?} for {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

pub fn sleep_until(moment: Instant) {
    sleep(moment.saturating_duration_since(Instant::now()));
}

/// Lets the scenarios that poll one costly source share each reading.
pub struct SharedReading<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for SharedReading<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> SharedReading<T> {
    /// Returns a reading that was begun after this call was.
    pub fn get(&self, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        const SPACING: Duration = Duration::from_millis(150);
        let asked = Instant::now();
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((begun, value)) = &*last {
            if *begun >= asked {
                return Ok(Arc::clone(value));
            }
            sleep_until(*begun + SPACING);
        }
        let begun = Instant::now();
        let value = Arc::new(read()?);
        *last = Some((begun, Arc::clone(&value)));
        Ok(value)
    }
}
