//! The agent's state, behind one lock that nobody holds across an `await`.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::{
    history::History, listeners::Listeners, observation::Observation, state::SavedIndex,
    status::Misses, watchlist::Watchlist,
};
use crate::{
    cluster::{Index, Update},
    model::IndexStatus,
    sensor::{Clock, Record, Sensor, cgroup::Cgroup},
};

/// Enough to empty the ring buffer, and yet to return when it fills as fast as we read.
const MOST_RECORDS: usize = 32_768;

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Tracer>>);

impl Shared {
    pub(super) fn new(tracer: Tracer) -> Self {
        Self(Arc::new(Mutex::new(tracer)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Tracer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Wakes the tasks that sleep while there is nothing to do.
#[derive(Default)]
pub(super) struct Wakers {
    /// In monotonic time.
    pub(super) next_sweep: watch::Sender<Option<u64>>,
    pub(super) listeners: Notify,
    pub(super) index: Notify,
}

impl Wakers {
    pub(super) fn sweep_at(&self, due: u64) {
        self.next_sweep.send_if_modified(|next| {
            let is_earlier = next.is_none_or(|next| due < next);
            if is_earlier {
                *next = Some(due);
            }
            is_earlier
        });
    }
}

pub(super) struct Tracer {
    pub(super) sensor: Sensor,
    pub(super) watchlist: Watchlist,
    pub(super) history: History,
    pub(super) listeners: Listeners,
    pub(super) wakers: Arc<Wakers>,
    pub(super) started: Timestamp,
    /// `None` until one is loaded, from the cluster or from disk.
    pub(super) index: Option<Index>,
    /// When the index stopped being current, if it is not.
    last_sync: Option<Timestamp>,
    synced: bool,
    pub(super) has_synced: bool,
    /// As of the previous update.
    is_settled: bool,
    pub(super) cluster_blind_spots: Vec<String>,
    /// Addresses that the kernel's table had no room for.
    pub(super) unwatched: usize,
    pub(super) misses: Misses,
}

impl Tracer {
    pub(super) fn new(
        sensor: Sensor,
        cgroup: Cgroup,
        watchlist: Watchlist,
        history: History,
    ) -> Self {
        Self {
            sensor,
            watchlist,
            history,
            listeners: Listeners::new(cgroup),
            wakers: Arc::default(),
            started: Timestamp::now(),
            index: None,
            last_sync: None,
            synced: false,
            has_synced: false,
            is_settled: false,
            cluster_blind_spots: Vec::new(),
            unwatched: 0,
            misses: Misses::default(),
        }
    }

    pub(super) fn start(&mut self, has_cluster: bool, saved: Option<SavedIndex>) -> Result<()> {
        if let Some(saved) = saved {
            (self.index, self.last_sync) = (Some(saved.index), saved.last_sync);
        } else if !has_cluster {
            (self.index, self.synced) = (Some(Index::default()), true);
        }
        self.apply()
    }

    pub(super) fn index_status(&self) -> IndexStatus {
        IndexStatus {
            synced: self.synced,
            last_sync: if self.synced {
                Some(Timestamp::now())
            } else {
                self.last_sync
            },
        }
    }

    pub(super) fn update(&mut self, update: Update) -> Result<()> {
        self.last_sync = self.index_status().last_sync;
        self.synced = update.index.is_some() && update.stale.is_none();
        self.cluster_blind_spots = update.blind_spots;
        self.cluster_blind_spots.extend(update.stale);
        if update.index.is_some() && update.index != self.index {
            self.index = update.index;
            self.apply()?;
        }
        self.is_settled = self.synced && update.is_settled;
        self.has_synced |= self.synced;
        self.wakers.index.notify_one();
        Ok(())
    }

    /// Brings the kernel in step with the index, and lets go of what left it long ago.
    pub(super) fn apply(&mut self) -> Result<()> {
        // What happened under the old index is told in its terms.
        self.drain();
        let empty = Index::default();
        let index = self.index.as_ref().unwrap_or(&empty);
        let changes = self.watchlist.apply(
            index,
            |ip| self.listeners.has_pod(ip),
            self.has_synced,
            self.is_settled,
            Clock::now(),
        );
        self.unwatched = self.sensor.watch(&self.watchlist.plan())?.len();
        for change in changes {
            self.history.add_change(change);
        }
        self.listeners.invalidate();
        self.wakers.listeners.notify_one();
        Ok(())
    }

    /// Moves what is in the ring buffer into the history, and returns how many records that was.
    pub(super) fn drain(&mut self) -> usize {
        let clock = Clock::now();
        let mut alike = Vec::new();
        let mut file = |alike: &mut Vec<_>| {
            self.watchlist.attribute(mem::take(alike), |observation| {
                self.history
                    .add_observation(observation, |time| clock.nanos_at(time));
            });
        };
        let count = self.sensor.drain(MOST_RECORDS, |record| match record {
            Record::Outcome(record) => {
                let differs = |first| !Observation::are_alike(first, record);
                if alike.len() == Observation::MOST_RECORDS || alike.first().is_some_and(differs) {
                    file(&mut alike);
                }
                // The history keeps this very allocation, so a record is copied once.
                alike.reserve_exact(match alike.len() {
                    0 => 1,
                    len => Observation::MOST_RECORDS - len,
                });
                alike.push(*record);
            }
            Record::Listen(record) => {
                self.listeners.note(record, &clock);
                self.wakers.listeners.notify_one();
            }
            Record::Sweep(due) => self.wakers.sweep_at(due),
        });
        file(&mut alike);
        self.history.announce();
        count
    }

    pub(super) fn scan_listeners(&mut self, is_asked: bool) -> Result<()> {
        // A pod that no object places on this node is known to be ours only once it is found.
        if self.listeners.scan(&self.watchlist.maybe_local(), is_asked) {
            self.apply()?;
        }
        for change in self.watchlist.note_listeners(|ip| self.listeners.of(ip)) {
            self.history.add_change(change);
        }
        self.history.announce();
        Ok(())
    }
}
