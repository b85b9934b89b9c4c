//! Decides what goes to disk, and what stays there.

use std::{collections::HashSet, sync::Arc};

use super::{Body, Class, Entry, History, log::Span};

/// Per queue and flush. Of a storm, the disk gets the first few and the latest few.
const BURST: usize = 64;

type Place = ((Arc<str>, Class), usize);

impl History {
    pub fn flush(&mut self) {
        let flushed = std::mem::replace(&mut self.flushed_through, self.last_seq);
        if self.log.is_none() || flushed == self.last_seq {
            return;
        }
        let mut places = Vec::new();
        for (key, queue) in &self.queues {
            let (start, end) = (queue.after(flushed), queue.entries.len());
            let head_end = end.min(start + BURST / 2);
            let tail_start = end.saturating_sub(BURST / 2).max(head_end);
            places.extend(
                (start..head_end)
                    .chain(tail_start..end)
                    .map(|at| (key.clone(), at)),
            );
        }
        let lines: Vec<_> = places
            .into_iter()
            .filter_map(|place| Some((self.bytes(self.entry(&place))?, place)))
            .collect();
        let mut saved = 0;
        for (bytes, place) in lines {
            let Some(span) = self.log.as_mut().and_then(|log| log.append(&bytes)) else {
                break;
            };
            self.mark_saved(&place, span);
            saved += 1;
            if self.log.as_ref().is_some_and(super::Log::is_full) {
                // Compacting moves entries, and itself saves what is left of this flush.
                return self.compact();
            }
        }
        self.unsaved += self.last_seq - flushed - saved;
    }

    /// Rewrites the log with the newest entries of every queue, taken in turns while there is room.
    fn compact(&mut self) {
        let Some(mut room) = self.log.as_ref().map(super::Log::room_after_compaction) else {
            return;
        };
        let mut kept = Vec::new();
        let mut turns: Vec<_> = self
            .queues
            .iter()
            .map(|(key, queue)| (key, queue.entries.iter().enumerate().rev()))
            .collect();
        while !turns.is_empty() {
            turns.retain_mut(|(key, entries)| {
                let Some((at, entry)) = entries.next() else {
                    return false;
                };
                let Some(left) = self.size(entry).and_then(|size| room.checked_sub(size)) else {
                    return false;
                };
                room = left;
                kept.push((entry.seq, ((*key).clone(), at)));
                true
            });
        }
        kept.sort_unstable_by_key(|(seq, _)| *seq);

        let lines = kept.iter().map(|(_, place)| self.bytes(self.entry(place)));
        let rewritten = self.log.as_ref().map(|log| log.rewrite(lines));
        let Some(spans) = self
            .log
            .as_mut()
            .zip(rewritten)
            .and_then(|(log, rewritten)| log.replace(rewritten))
        else {
            return;
        };
        for ((_, place), span) in kept.iter().zip(spans) {
            self.mark_saved(place, span);
        }
        self.drop_saved_except(&kept.into_iter().map(|(seq, _)| seq).collect());
    }

    /// Their bytes went with the old log.
    fn drop_saved_except(&mut self, kept: &HashSet<u64>) {
        for queue in self.queues.values_mut() {
            queue.entries.retain(|entry| {
                let is_lost = matches!(entry.body, Body::Saved(_)) && !kept.contains(&entry.seq);
                if is_lost {
                    queue.evicted_through = queue.evicted_through.max(entry.seq);
                    self.evicted += 1;
                    self.len -= 1;
                }
                !is_lost
            });
        }
        self.queues.retain(|_, queue| !queue.entries.is_empty());
    }

    fn entry(&self, (key, at): &Place) -> &Entry {
        &self.queues[key].entries[*at]
    }

    fn mark_saved(&mut self, (key, at): &Place, span: Span) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.entries[*at].body = Body::Saved(span);
        }
    }

    fn size(&self, entry: &Entry) -> Option<u64> {
        match entry.body {
            Body::Saved(span) => Some(span.len.into()),
            _ => self.bytes(entry).map(|bytes| bytes.len() as u64),
        }
    }

    fn bytes(&self, entry: &Entry) -> Option<Vec<u8>> {
        if let Body::Saved(span) = entry.body {
            return self.log.as_ref()?.read(span);
        }
        let mut bytes = serde_json::to_vec(&self.line(entry)?).ok()?;
        bytes.push(b'\n');
        Some(bytes)
    }
}
