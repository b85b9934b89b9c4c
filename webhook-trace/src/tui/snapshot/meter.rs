//! Turns the agents' cumulative counts into recent ones.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::{
    is_call,
    tally::Tally,
    traffic::{Failures, PULSES, Traffic, add_latency},
};
use crate::{
    evidence::MOST_EVENTS,
    model::{AgentEvidence, AgentStatus, BackendStatus, EndpointDiagnosis, Event, Evidence, Side},
};

const RATE_PERIOD: SignedDuration = SignedDuration::from_secs(10);
const RECENT: SignedDuration = SignedDuration::from_mins(1);
const SIDES: [Side; 2] = [Side::Caller, Side::Webhook];

/// One side of one backend, as one agent sees it.
#[derive(Default)]
struct Series {
    /// When the agent's counts were first read, when last, and what they were then.
    read: Option<(Timestamp, Timestamp, Tally)>,
    has_past: bool,
    /// Only those in which something happened, the oldest first.
    steps: VecDeque<(Timestamp, Tally)>,
}

#[derive(Default)]
pub struct Meter {
    now: Timestamp,
    /// By backend, then by side and node.
    series: HashMap<String, BTreeMap<(Side, String), Series>>,
}

impl Meter {
    pub fn read(&mut self, evidence: &Evidence) {
        self.now = evidence.time;
        let window_start = evidence.window_start();
        for agent in &evidence.agents {
            for backend in &agent.status.backends {
                for side in SIDES {
                    let (tally, time) = (Tally::of(backend, &side), agent.status.time);
                    let series = self.series(&agent.status, backend, side.clone());
                    let is_exact = backend.watched_since >= window_start;
                    let total = is_exact.then_some(tally.failures);
                    series.step(time, tally);
                    if !std::mem::replace(&mut series.has_past, true) {
                        series.add_past(
                            &failed(agent, backend, &side),
                            total,
                            backend.watched_since,
                        );
                    }
                }
            }
        }
        let oldest = window_start.min(self.now - RECENT);
        for series in self.series.values_mut() {
            series.retain(|_, series| {
                series.steps.retain(|(time, step)| {
                    *time >= self.now - RECENT || (*time >= oldest && step.failures.total() > 0)
                });
                series
                    .steps
                    .iter_mut()
                    .filter(|(time, _)| *time < window_start)
                    .for_each(|(_, step)| step.failures = Failures::default());
                series
                    .read
                    .as_ref()
                    .is_some_and(|(_, last, _)| *last >= oldest)
            });
        }
        self.series.retain(|_, series| !series.is_empty());
    }

    fn series(&mut self, agent: &AgentStatus, backend: &BackendStatus, side: Side) -> &mut Series {
        let series = self.series.entry(backend.backend.clone()).or_default();
        series.entry((side, agent.node.clone())).or_default()
    }

    fn on(&self, backend: &str, side: &Side) -> impl Iterator<Item = &Series> {
        let series = self.series.get(backend).into_iter().flatten();
        series
            .filter(move |((of, _), _)| of == side)
            .map(|(_, series)| series)
    }

    /// Both sides count the same connections, so a row shows the one that saw more.
    pub(super) fn of_backend(&self, backend: &str, is_watched: bool) -> Traffic {
        let [caller, webhook] = SIDES.map(|side| {
            let mut traffic = Traffic::default();
            self.on(backend, &side)
                .for_each(|series| traffic.add(&series.traffic(self.now)));
            traffic
        });
        let weight = |traffic: &Traffic| {
            let answered = traffic
                .pulses
                .iter()
                .map(|pulse| pulse.answered)
                .sum::<u64>();
            answered + traffic.failures.unwrap_or_default().total()
        };
        // The sides are read a moment apart, and a row must not flit between them.
        match (weight(&caller), weight(&webhook)) {
            (0, 0) if !is_watched => Traffic::default(),
            (at_caller, at_webhook) if at_caller * 4 < at_webhook * 3 => webhook,
            _ => caller,
        }
    }

    /// Counters have no endpoint, so this rests on events and on the answers alone.
    pub(super) fn of_endpoint(
        &self,
        backend: &str,
        endpoint: &EndpointDiagnosis,
        events: &[&Event],
    ) -> Traffic {
        let is_here = |event: &Event| {
            event.endpoint.as_ref().is_some_and(|at| {
                at.address == endpoint.address
                    && (at.pod.is_none() || endpoint.pod.is_none() || at.pod == endpoint.pod)
            })
        };
        let [caller, webhook] = SIDES.map(|side| {
            let events = || events.iter().filter(|event| event.side == side);
            let mut failures = Failures::sum(
                events()
                    .filter(|event| is_here(event))
                    .map(|event| failure(event)),
            );
            failures.at_least = events().filter(|event| event.is_failure()).count() >= MOST_EVENTS;
            let answers = |step: &Tally| step.answers.get(&endpoint.address).copied().unwrap_or(0);
            let rates = self
                .on(backend, &side)
                .filter_map(|series| series.rate(self.now, answers));
            (failures, rates.reduce(|a, b| a + b))
        });
        let failures = if caller.0.total() >= webhook.0.total() {
            caller.0
        } else {
            webhook.0
        };
        let requests = caller.1.into_iter().chain(webhook.1).reduce(f64::max);
        Traffic {
            requests,
            failures: self.series.contains_key(backend).then_some(failures),
            ..Traffic::default()
        }
    }
}

fn failure(event: &Event) -> Failures {
    Failures::of(&event.stage, &event.outcome, &event.result, 1)
}

fn failed<'a>(agent: &'a AgentEvidence, backend: &BackendStatus, side: &Side) -> Vec<&'a Event> {
    let events = agent
        .events
        .iter()
        .filter(|event| event.is_failure() && is_call(event));
    events
        .filter(|event| event.side == *side && event.backend == backend.backend)
        .collect()
}

impl Series {
    fn step(&mut self, time: Timestamp, tally: Tally) {
        let Some((first, _, before)) = self.read.take() else {
            return self.read = Some((time, time, tally));
        };
        // Counts that went down began anew, with the agent or with the backend.
        let step = tally.since(&before).unwrap_or_else(|| tally.clone());
        if step.attempts + step.requests + step.failures.total() > 0 {
            self.steps.push_back((time, step));
        }
        self.read = Some((first, time, tally));
    }

    /// Dates the failures from before the first reading. `total` is how many there were since
    /// `since`, if that is within the window.
    fn add_past(&mut self, events: &[&Event], total: Option<Failures>, since: Timestamp) {
        let step = |failures| Tally {
            failures,
            ..Tally::default()
        };
        let mut rest = total.unwrap_or_default();
        for event in events.iter().filter(|event| event.time >= since) {
            rest.combine(&failure(event), u64::saturating_sub);
        }
        self.steps
            .iter_mut()
            .for_each(|(_, step)| step.failures = Failures::default());
        let at_least = total.is_none() && events.len() >= MOST_EVENTS;
        let dated = events.iter().map(|event| {
            (
                event.time,
                step(Failures {
                    at_least,
                    ..failure(event)
                }),
            )
        });
        self.steps.extend(dated);
        let oldest = events.first().map_or(since, |event| event.time);
        self.steps.push_front((oldest, step(rest)));
    }

    /// Per second, over the time in which the agent was read.
    #[expect(clippy::cast_precision_loss, reason = "ten seconds' counts are small")]
    fn rate(&self, now: Timestamp, of: impl Fn(&Tally) -> u64) -> Option<f64> {
        let &(first, last, _) = self.read.as_ref()?;
        let start = first.max(now - RATE_PERIOD);
        let seconds = last.duration_since(start).as_secs_f64();
        let steps = self.steps.iter().filter(|(time, _)| *time > start);
        (seconds > 0.5).then(|| steps.map(|(_, step)| of(step)).sum::<u64>() as f64 / seconds)
    }

    fn traffic(&self, now: Timestamp) -> Traffic {
        let mut traffic = Traffic {
            attempts: self.rate(now, |step| step.attempts),
            requests: self.rate(now, |step| step.requests),
            failures: Some(Failures::sum(
                self.steps.iter().map(|(_, step)| step.failures),
            )),
            ..Traffic::default()
        };
        for (time, step) in &self.steps {
            let age =
                now.duration_since(*time).as_millis().max(0) * PULSES as i128 / RECENT.as_millis();
            let cell = usize::try_from(age)
                .ok()
                .and_then(|age| (PULSES - 1).checked_sub(age));
            if let Some(cell) = cell {
                traffic.pulses[cell].answered += step.answered;
                traffic.pulses[cell].failed += step.failures.total();
                add_latency(&mut traffic.latency, step.latency.as_ref());
            }
        }
        traffic
    }
}
