//! Reads the kernel's counts, and tells them by backend.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use webhook_trace_common::{
    counters::{BUCKET_BOUNDS, Cell, Counters, Histogram},
    outcome::{self as kernel, Verdict},
};

use super::{tracer::Tracer, watchlist::Watched};
use crate::{
    model::{
        AgentStatus, Answers, BackendStatus, CallerKind, Counts, EndpointStatus, FORMAT_VERSION,
        Latency, Losses, Outcome, OutcomeCount, Side,
    },
    sensor::Clock,
};

#[derive(Default)]
pub(super) struct Misses {
    any: Growth,
    blinding: Growth,
}

/// The kernel only counts misses, so we note when a count was first seen to have grown.
#[derive(Default)]
struct Growth {
    total: u64,
    last: Option<Timestamp>,
}

impl Growth {
    fn date(&mut self, total: u64) -> Option<Timestamp> {
        if std::mem::replace(&mut self.total, total) != total {
            self.last = Some(Timestamp::now());
        }
        self.last
    }
}

/// One backend's share of the kernel's maps.
#[derive(Default)]
pub(super) struct Tally {
    counters: BTreeMap<(Side, CallerKind), Counters>,
    answers: Vec<Answers>,
}

impl Tracer {
    pub(super) fn status(&mut self) -> Result<AgentStatus> {
        let mut tallies = self.tallies()?;
        let backends = self.watchlist.backends();
        let mut backends: Vec<_> = backends
            .map(|watched| {
                backend(
                    watched,
                    tallies.remove(&*watched.identity.name).unwrap_or_default(),
                )
            })
            .collect();
        backends.sort_by(|a, b| a.backend.cmp(&b.backend));
        Ok(AgentStatus {
            version: FORMAT_VERSION,
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            node: self.watchlist.node.clone(),
            time: Timestamp::now(),
            started: self.started,
            hooks: self.sensor.hooks(),
            blind_spots: self.blind_spots(),
            runs_api_server: self.watchlist.runs_api_server,
            index: self.index_status(),
            losses: self.losses()?,
            backends,
        })
    }

    fn blind_spots(&self) -> Vec<String> {
        let mut texts = [self.sensor.blind_spots(), &self.cluster_blind_spots].concat();
        if self.listeners.is_blind {
            texts.push(
                "the agent is not in the host's PID namespace (hostPID), so pods' listeners go \
                 unseen"
                    .to_owned(),
            );
        }
        if self.unwatched > 0 {
            texts.push(format!(
                "{} addresses do not fit the kernel's table, and go unseen",
                self.unwatched
            ));
        }
        texts
    }

    pub(super) fn losses(&mut self) -> Result<Losses> {
        let named = |counts: &[(&str, u64)]| {
            counts
                .iter()
                .map(|(reason, count)| ((*reason).to_owned(), *count))
                .collect()
        };
        let skipped = self.sensor.skipped_runs();
        let missed = [
            ("flow_table_full", self.sensor.cell(Cell::FlowsFull)?),
            ("counter_table_full", self.sensor.cell(Cell::CountersFull)?),
            ("hook_skipped", skipped.state_changes + skipped.packets),
        ];
        let total = missed.iter().map(|(_, count)| count).sum();
        Ok(Losses {
            events_dropped: named(&[
                ("ring_full", self.sensor.cell(Cell::RingFull)?),
                ("history_full", self.history.evicted),
                ("not_saved", self.history.unsaved),
            ]),
            observations_missed: named(&missed),
            last_missed: self.misses.any.date(total),
            last_blind: self.misses.blinding.date(total - skipped.state_changes),
        })
    }

    pub(super) fn tallies(&mut self) -> Result<HashMap<String, Tally>> {
        let watchlist = &self.watchlist;
        let mut tallies: HashMap<String, Tally> = HashMap::new();
        let is_wanted = |slot| watchlist.members(slot).next().is_some();
        for (key, counters) in self
            .sensor
            .counters(|key| key.parts().is_some_and(|(slot, ..)| is_wanted(slot)))?
        {
            let Some((slot, side, caller)) = key.parts() else {
                continue;
            };
            for watched in watchlist.members(slot) {
                let tally = tallies
                    .entry(watched.identity.name.to_string())
                    .or_default();
                let sum = tally
                    .counters
                    .entry((side.into(), caller.into()))
                    .or_insert_with(bytemuck::Zeroable::zeroed);
                let words = bytemuck::cast_slice_mut::<_, u64>(std::slice::from_mut(sum));
                words
                    .iter_mut()
                    .zip(bytemuck::cast_slice(&[counters]))
                    .for_each(|(sum, more): (_, &u64)| *sum += more);
            }
        }

        let clock = Clock::now();
        let answers = self.sensor.answers(|key, _| {
            let address = key.destination.to_socket_addr();
            let knows = |watched: &Watched, address| {
                watched.has_known(&address) || watched.service_addresses.contains(&address)
            };
            watchlist
                .members(key.slot)
                .any(|watched| address.is_some_and(|address| knows(watched, address)))
        })?;
        for (key, answers) in answers.iter().filter(|(_, answers)| answers.count > 0) {
            for watched in watchlist.members(key.slot) {
                tallies
                    .entry(watched.identity.name.to_string())
                    .or_default()
                    .answers
                    .push(Answers {
                        side: if key.side == kernel::Side::Caller as u32 {
                            Side::Caller
                        } else {
                            Side::Webhook
                        },
                        endpoint: key
                            .destination
                            .to_socket_addr()
                            .filter(|address| !watched.service_addresses.contains(address)),
                        count: answers.count,
                        first: clock.at(answers.first),
                        last: clock.at(answers.last),
                    });
            }
        }
        Ok(tallies)
    }
}

fn backend(watched: &Watched, tally: Tally) -> BackendStatus {
    let endpoints = watched.endpoints().map(|known| EndpointStatus {
        endpoint: known.endpoint.clone(),
        local: known.local,
        watched_since: known.since,
        listeners: known.listeners.clone(),
    });
    BackendStatus {
        backend: watched.identity.name.to_string(),
        webhooks: watched.identity.webhooks.clone(),
        timeout_seconds: watched.timeout_seconds,
        watched_since: watched.since,
        service_addresses: watched.service_addresses.clone(),
        endpoints: endpoints.collect(),
        counts: tally
            .counters
            .into_iter()
            .map(|((side, caller), counters)| counts(side, caller, &counters))
            .collect(),
        answers: tally.answers,
    }
}

fn counts(side: Side, caller: CallerKind, counters: &Counters) -> Counts {
    let outcomes = Verdict::all()
        .map(|verdict| outcome_count(verdict, counters.verdicts[usize::from(verdict.code())]));
    let stages = kernel::Stage::ALL.into_iter().zip(&counters.latency);
    Counts {
        side,
        caller,
        attempts: counters.attempts,
        outcomes: outcomes.filter(|outcome| outcome.count > 0).collect(),
        latency: stages
            .map(|(stage, histogram)| latency(stage, histogram))
            .filter(|latency| latency.count > 0)
            .collect(),
    }
}

pub(super) fn outcome_count(verdict: Verdict, count: u64) -> OutcomeCount {
    let outcome = Outcome::from(verdict.outcome);
    OutcomeCount {
        stage: verdict.stage.into(),
        result: outcome.result(),
        outcome,
        count,
    }
}

fn latency(stage: kernel::Stage, histogram: &Histogram) -> Latency {
    let buckets = BUCKET_BOUNDS
        .iter()
        .zip(histogram.buckets)
        .scan(0, |below, (bound, count)| {
            *below += count;
            Some((f64::from(*bound) / 1e6, *below))
        });
    Latency {
        stage: stage.into(),
        buckets: buckets.collect(),
        count: histogram.buckets.iter().sum(),
        sum_seconds: std::time::Duration::from_micros(histogram.sum_us).as_secs_f64(),
    }
}
