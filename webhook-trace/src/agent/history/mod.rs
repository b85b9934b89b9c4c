//! The flight recorder: recent events and changes, bounded, and on disk if there is a place.
//!
//! Each backend has a queue of failures, one of successes and one of changes. Room is always made
//! in the longest queue, so a storm pushes out only its own past.

mod log;
mod read;
mod save;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::sync::watch;

use self::log::{Log, Reader, Span};
pub(super) use self::{read::Selection, save::Saver};
use super::observation::{Narrator, Observation};
use crate::model::{BackendLoss, Change, LossReason};

const CAPACITY: usize = 32_768;
const EVICT_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Class {
    Failure,
    Success,
    Change,
}

enum Body {
    Observed(Arc<Observation>, usize),
    Changed(Box<Change>),
    Saved(Span),
}

struct Entry {
    /// The cursor. It grows across restarts too, because each run starts from the wall clock.
    seq: u64,
    /// In nanoseconds since the epoch.
    time: i128,
    body: Body,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    evicted_through: u64,
}

pub(super) struct History {
    narrator: Narrator,
    queues: HashMap<(Arc<str>, Class), Queue>,
    len: usize,
    first_seq: u64,
    last_seq: u64,
    latest: watch::Sender<u64>,
    saved: Option<Reader>,
    /// The time of the oldest entry that an earlier run saved.
    pub(super) saved_since: Option<Timestamp>,
    /// Entries that left to make room.
    pub(super) evicted: u64,
    /// The failures among them, by backend.
    pub(super) evicted_failures: HashMap<Arc<str>, BackendLoss>,
    /// Entries that came too fast for the disk, or found it unusable.
    pub(super) unsaved: u64,
}

/// Whoever needs both locks takes the tracer's first.
#[derive(Clone)]
pub(super) struct SharedHistory(Arc<Mutex<History>>);

impl SharedHistory {
    pub(super) fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History {
    /// `log` is a file and the bytes that it may take. Trouble with it costs only what it holds.
    pub(super) fn open(
        narrator: Narrator,
        log: Option<(PathBuf, u64)>,
    ) -> (SharedHistory, Option<Saver>) {
        let mut history = Self {
            narrator,
            queues: HashMap::default(),
            len: 0,
            first_seq: 0,
            last_seq: Timestamp::now().as_nanosecond().try_into().unwrap_or(0),
            latest: watch::Sender::new(0),
            saved: None,
            saved_since: None,
            evicted: 0,
            evicted_failures: HashMap::default(),
            unsaved: 0,
        };
        let log = log.and_then(|(path, limit)| {
            Log::open(path, limit, |head, span| {
                history.last_seq = history.last_seq.max(head.seq);
                let (seq, time, body) = (head.seq, head.time.as_nanosecond(), Body::Saved(span));
                history.push(
                    (head.backend.into(), head.class),
                    [Entry { seq, time, body }].into_iter(),
                );
            })
        });
        let flushed_through = history.last_seq;
        (history.first_seq, history.evicted) = (flushed_through, 0);
        history.evicted_failures.clear();
        let oldest = history.queues.values().filter_map(|it| it.entries.front());
        let oldest = oldest.map(|entry| entry.time).min();
        history.saved_since = oldest.and_then(|time| Timestamp::from_nanosecond(time).ok());
        history.saved = log.as_ref().map(Log::reader);
        history.announce();
        let history = SharedHistory(Arc::new(Mutex::new(history)));
        let saver = log.map(|log| Saver {
            history: history.clone(),
            log,
            flushed_through,
        });
        (history, saver)
    }

    /// `time_of` turns a record's monotonic time into nanoseconds since the epoch.
    pub(super) fn add_observation(
        &mut self,
        observation: Observation,
        time_of: impl Fn(u64) -> i128,
    ) {
        let class = if observation.is_failure() {
            Class::Failure
        } else {
            Class::Success
        };
        let observation = Arc::new(observation);
        let bodies = observation
            .records
            .iter()
            .enumerate()
            .map(|(index, record)| {
                (
                    time_of(record.time),
                    Body::Observed(observation.clone(), index),
                )
            });
        self.add((observation.identity.name.clone(), class), bodies);
    }

    pub(super) fn add_change(&mut self, change: Change) {
        let key = (change.backend.as_str().into(), Class::Change);
        let body = (change.time.as_nanosecond(), Body::Changed(change.into()));
        self.add(key, [body].into_iter());
    }

    /// Wakes the readers. Apart from adding, so that a batch wakes them once.
    pub(super) fn announce(&self) {
        self.latest
            .send_if_modified(|latest| std::mem::replace(latest, self.last_seq) != self.last_seq);
    }

    /// The cursor of the latest entry.
    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.latest.subscribe()
    }

    fn add(&mut self, key: (Arc<str>, Class), bodies: impl ExactSizeIterator<Item = (i128, Body)>) {
        let first = self.last_seq + 1;
        self.last_seq += bodies.len() as u64;
        let entries = bodies.enumerate().map(|(index, (time, body))| {
            let seq = first + index as u64;
            Entry { seq, time, body }
        });
        self.push(key, entries);
    }

    fn push(&mut self, key: (Arc<str>, Class), entries: impl ExactSizeIterator<Item = Entry>) {
        while self.len + entries.len() > CAPACITY && !self.queues.is_empty() {
            self.make_room();
        }
        self.len += entries.len();
        self.queues.entry(key).or_default().entries.extend(entries);
    }

    fn make_room(&mut self) {
        // Of equals, the one that has been quiet longest: backends come and go.
        let by_length = |(_, queue): &(_, &mut Queue)| {
            (
                queue.entries.len(),
                std::cmp::Reverse(queue.entries.back().map(|last| last.seq)),
            )
        };
        let Some((key, longest)) = self.queues.iter_mut().max_by_key(by_length) else {
            return;
        };
        let count = longest.entries.len().div_ceil(8).min(EVICT_AT_ONCE);
        let times = longest.entries[0].time..=longest.entries[count - 1].time;
        longest.evict(count);
        let key = key.clone();
        self.note_evicted(&key, count, times);
        self.queues.retain(|_, queue| !queue.entries.is_empty());
    }

    fn note_evicted(&mut self, key: &(Arc<str>, Class), count: usize, times: RangeInclusive<i128>) {
        self.len -= count;
        self.evicted += count as u64;
        if key.1 != Class::Failure {
            return;
        }
        let [first, last] = [times.start(), times.end()]
            .map(|time| Timestamp::from_nanosecond(*time).unwrap_or_default());
        let loss = self.evicted_failures.entry(key.0.clone());
        let loss = loss.or_insert(BackendLoss {
            reason: LossReason::HistoryFull,
            side: None,
            count: 0,
            first,
            last,
        });
        (loss.count, loss.last) = (loss.count + count as u64, loss.last.max(last));
    }
}

impl Queue {
    fn evict(&mut self, count: usize) {
        if let Some(last) = self.entries.drain(..count).next_back() {
            self.evicted_through = last.seq;
        }
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
    }

    fn position(&self, seq: u64) -> Option<usize> {
        let found = self.entries.binary_search_by_key(&seq, |entry| entry.seq);
        found.ok()
    }

    /// The position of the first entry after `seq`.
    fn after(&self, seq: u64) -> usize {
        self.entries.partition_point(|entry| entry.seq <= seq)
    }
}
