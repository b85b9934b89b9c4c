//! Decides what goes to disk, and what stays there.
//!
//! A disk can stall for long, so nothing here writes while it holds the history's lock. Entries
//! may leave meanwhile, which is why they are known by their cursor and not by their position.

use std::{collections::HashSet, sync::Arc};

use super::{
    Body, Class, Entry, History, SharedHistory,
    log::{Log, Span},
};

/// Per queue and flush. Of a storm, the disk gets the first few and the latest few.
const BURST: usize = 64;

type Place = ((Arc<str>, Class), u64);

/// The one writer of the history's file.
pub struct Saver {
    pub(super) history: SharedHistory,
    pub(super) log: Log,
    pub(super) flushed_through: u64,
}

impl Saver {
    pub fn flush(&mut self) {
        let (places, last_seq) = {
            let history = self.history.lock();
            (history.newer_than(self.flushed_through), history.last_seq)
        };
        let mut unsaved = last_seq - std::mem::replace(&mut self.flushed_through, last_seq);
        for place in places {
            let Some(bytes) = self.bytes(&place) else {
                continue;
            };
            let Some(span) = self.log.append(&bytes) else {
                break;
            };
            self.history.lock().mark_saved(&place, span);
            unsaved -= 1;
            if self.log.is_full() {
                // Compacting itself saves what is left of this flush.
                return self.compact();
            }
        }
        self.history.lock().unsaved += unsaved;
    }

    fn compact(&mut self) {
        let room = self.log.room_after_compaction();
        let kept = self.history.lock().newest(room, self.flushed_through);
        let rewritten = self.log.rewrite(kept.iter().map(|place| self.bytes(place)));
        let Some(spans) = self.log.replace(rewritten) else {
            return;
        };
        let mut history = self.history.lock();
        // Closing the old file frees its blocks, which also waits for the disk.
        let old_file = history.saved.replace(self.log.reader());
        for (place, span) in kept.iter().zip(spans) {
            history.mark_saved(place, span);
        }
        history.drop_saved_except(&kept.into_iter().map(|(_, seq)| seq).collect());
        drop(history);
        drop(old_file);
    }

    fn bytes(&self, place: &Place) -> Option<Vec<u8>> {
        let history = self.history.lock();
        let entry = history.entry(place)?;
        if let Body::Saved(span) = entry.body {
            drop(history);
            return self.log.reader().read(span);
        }
        history.serialise(entry)
    }
}

impl History {
    fn newer_than(&self, seq: u64) -> Vec<Place> {
        let mut places = Vec::new();
        for (key, queue) in &self.queues {
            let (start, end) = (queue.after(seq), queue.entries.len());
            let head_end = end.min(start + BURST / 2);
            let tail_start = end.saturating_sub(BURST / 2).max(head_end);
            let chosen = (start..head_end).chain(tail_start..end);
            places.extend(chosen.map(|at| (key.clone(), queue.entries[at].seq)));
        }
        places
    }

    /// The newest entries of every queue up to `last_seq`, taken in turns while there is room.
    fn newest(&self, mut room: u64, last_seq: u64) -> Vec<Place> {
        let mut kept = Vec::new();
        let mut turns: Vec<_> = self
            .queues
            .iter()
            .map(|(key, queue)| (key, queue.entries.range(..queue.after(last_seq)).rev()))
            .collect();
        while !turns.is_empty() {
            turns.retain_mut(|(key, entries)| {
                let Some(entry) = entries.next() else {
                    return false;
                };
                let Some(left) = self.size(entry).and_then(|size| room.checked_sub(size)) else {
                    return false;
                };
                room = left;
                kept.push(((*key).clone(), entry.seq));
                true
            });
        }
        kept.sort_unstable_by_key(|(_, seq)| *seq);
        kept
    }

    /// Their bytes went with the old log.
    fn drop_saved_except(&mut self, kept: &HashSet<u64>) {
        let mut lost = Vec::new();
        for (key, queue) in &mut self.queues {
            queue.entries.retain(|entry| {
                let is_lost = matches!(entry.body, Body::Saved(_)) && !kept.contains(&entry.seq);
                if is_lost {
                    queue.evicted_through = queue.evicted_through.max(entry.seq);
                    lost.push((key.clone(), entry.time));
                }
                !is_lost
            });
        }
        for (key, time) in lost {
            self.note_evicted(&key, 1, time..=time);
        }
        self.queues.retain(|_, queue| !queue.entries.is_empty());
    }

    fn entry(&self, (key, seq): &Place) -> Option<&Entry> {
        let queue = self.queues.get(key)?;
        queue.entries.get(queue.position(*seq)?)
    }

    fn mark_saved(&mut self, (key, seq): &Place, span: Span) {
        if let Some(queue) = self.queues.get_mut(key)
            && let Some(at) = queue.position(*seq)
        {
            queue.entries[at].body = Body::Saved(span);
        }
    }

    fn size(&self, entry: &Entry) -> Option<u64> {
        match entry.body {
            Body::Saved(span) => Some(span.len.into()),
            _ => self.serialise(entry).map(|bytes| bytes.len() as u64),
        }
    }

    fn serialise(&self, entry: &Entry) -> Option<Vec<u8>> {
        let mut bytes = serde_json::to_vec(&self.line(entry)?).ok()?;
        bytes.push(b'\n');
        Some(bytes)
    }
}
