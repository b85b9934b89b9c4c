//! The latency of the last minutes. In counts since the start, a slow hour hides behind a fast week.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::model::{BackendStatus, CallerKind, Latency, Side, Stage};

const RECENT: Duration = Duration::from_mins(5);
const SPACING: Duration = Duration::from_mins(1);

type Reading = HashMap<(String, Side, CallerKind), Latency>;

/// Earlier readings, the oldest first.
#[derive(Default)]
pub(super) struct Recent(VecDeque<(Instant, Reading)>);

impl Recent {
    pub(super) fn fill_in(&mut self, backends: &mut [BackendStatus], now: Instant) {
        let is_old = |(time, _): &(Instant, Reading)| now - *time >= RECENT;
        while self.0.get(1).is_some_and(is_old) {
            self.0.pop_front();
        }
        let (earlier, mut reading) = (self.0.front().filter(|it| is_old(it)), Reading::new());
        for backend in backends {
            for counts in &mut backend.counts {
                let Some(all) = counts.latency.iter().find(|it| it.stage == Stage::Request) else {
                    continue;
                };
                let key = (
                    backend.backend.clone(),
                    counts.side.clone(),
                    counts.caller.clone(),
                );
                let recent = all.since(earlier.and_then(|it| it.1.get(&key)));
                reading.insert(key, all.clone());
                counts.recent_latency = Latency::sum([recent]);
            }
        }
        if self.0.back().is_none_or(|(time, _)| now - *time >= SPACING) {
            self.0.push_back((now, reading));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{diagnose::tests::scene::Scene, model::latency::tests::of};

    #[test]
    fn a_slow_minute_shows_after_a_fast_day() {
        let (mut recent, began) = (Recent::default(), Instant::now());
        let mut read = |minute, calls: &[f64]| {
            let mut status = Scene::new()
                .answers_take(calls)
                .evidence
                .agents
                .remove(0)
                .status;
            recent.fill_in(&mut status.backends, began + Duration::from_mins(minute));
            status.backends[0].counts[0].recent_latency.take()
        };
        let fast = [0.5; 100];
        assert_eq!(read(0, &fast), Some(of(&fast)));
        assert_eq!((1..60).filter_map(|minute| read(minute, &fast)).count(), 4);
        assert_eq!(read(60, &[&fast[..], &[4.0]].concat()), Some(of(&[4.0])));
    }
}
