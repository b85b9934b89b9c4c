//! Reads the history in order, a page at a time.

use jiff::Timestamp;

use super::{Body, Class, Entry, History, Queue, log::Line};
use crate::model::{Change, Event};

const PAGE: usize = 256;

pub struct Selection {
    pub name: Option<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Only the latest so many of each queue.
    pub limit: Option<usize>,
    pub failures: bool,
}

pub struct Page {
    pub events: Vec<(u64, Event)>,
    /// Where to go on from.
    pub cursor: u64,
    /// Entries after the previous cursor were evicted unread.
    pub gap: bool,
}

impl Selection {
    fn of<'a>(&self, queue: &'a Queue, after: u64) -> impl Iterator<Item = &'a Entry> {
        let end = (queue.entries).partition_point(|entry| entry.time <= self.until.as_nanosecond());
        let within_limit = self.limit.map_or(0, |limit| end.saturating_sub(limit));
        let entries = queue
            .entries
            .range(queue.after(after).clamp(within_limit, end)..end);
        entries.filter(|entry| entry.time >= self.since.as_nanosecond() && self.may_want(entry))
    }

    /// A saved entry's names are known only once it is read.
    fn may_want(&self, entry: &Entry) -> bool {
        match (&self.name, &entry.body) {
            (Some(name), Body::Observed(observation, _)) => observation.identity.is_named(name),
            _ => true,
        }
    }
}

impl History {
    /// A cursor from the future means that the clock was set back while the agent was away.
    pub fn resume_from(&self, cursor: u64) -> u64 {
        if cursor > self.last_seq {
            self.first_seq
        } else {
            cursor
        }
    }

    pub fn events(&self, selection: &Selection, after: u64, until: u64) -> Page {
        let is_wanted =
            |class| class == Class::Failure || (class == Class::Success && !selection.failures);
        let queues = self
            .queues
            .iter()
            .filter(|((_, class), _)| is_wanted(*class))
            .map(|(_, queue)| queue);
        let (mut entries, mut gap) = (Vec::new(), false);
        for queue in queues {
            let before = entries.len();
            entries.extend(
                selection
                    .of(queue, after)
                    .take_while(|entry| entry.seq <= until)
                    .take(PAGE + 1),
            );
            gap |= after != 0
                && queue.evicted_through > after
                && entries.len() > before
                && selection.limit.is_none();
        }
        entries.sort_unstable_by_key(|entry| entry.seq);
        let cursor = if entries.len() > PAGE {
            entries[PAGE - 1].seq
        } else {
            until.max(after)
        };
        let events = entries
            .into_iter()
            .take(PAGE)
            .filter_map(|entry| Some((entry.seq, self.line(entry)?.event?)));
        let named = events.filter(|(_, event)| {
            selection
                .name
                .as_ref()
                .is_none_or(|name| event.is_named(name))
        });
        Page {
            events: named.collect(),
            cursor,
            gap,
        }
    }

    pub fn changes(&self, selection: &Selection) -> Vec<Change> {
        let queues = self
            .queues
            .iter()
            .filter(|((_, class), _)| *class == Class::Change);
        let mut entries: Vec<_> = queues
            .flat_map(|(_, queue)| selection.of(queue, 0))
            .collect();
        entries.sort_unstable_by_key(|entry| entry.seq);
        entries
            .into_iter()
            .filter_map(|entry| self.line(entry)?.change)
            .collect()
    }

    pub(super) fn line(&self, entry: &Entry) -> Option<Line> {
        let (event, change) = match &entry.body {
            Body::Observed(observation, index) => {
                let time = Timestamp::from_nanosecond(entry.time).ok()?;
                (self.narrator.event(time, observation, *index), None)
            }
            Body::Changed(change) => (None, Some(Change::clone(change))),
            Body::Saved(span) => {
                return serde_json::from_slice(&self.saved.as_ref()?.read(*span)?).ok();
            }
        };
        Some(Line {
            seq: entry.seq,
            event,
            change,
        })
    }
}
