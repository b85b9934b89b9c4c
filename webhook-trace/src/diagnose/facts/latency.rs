//! How long the calls take that get an answer, by the most recent measure that there is.

use super::backend::Facts;
use crate::model::{CallerKind, Counts, Latency, Pace, Reading, Side, Stage, WebhookSpec};

/// Fewer calls between two readings say too little.
const ENOUGH_CALLS: u64 = 3;

pub struct Measured {
    pub latency: Latency,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    WireLately,
    /// Since the agents began to watch.
    Wire,
    CountersLately,
    /// Since the API server started.
    Counters,
}

impl Measured {
    pub fn is_of_wire(&self) -> bool {
        matches!(self.source, Source::WireLately | Source::Wire)
    }
}

pub fn of_backend(facts: &Facts) -> Option<Measured> {
    let on_wire = |source, of: fn(&Counts) -> Option<&Latency>| {
        let on = |side| {
            let counts = facts.wire.views.iter().flat_map(|it| &it.backend.counts);
            let calls = counts.filter(|it| it.side == side && it.caller != CallerKind::Other);
            Latency::sum(calls.filter_map(of).cloned())
        };
        let latency = on(Side::Caller).or_else(|| on(Side::Webhook))?;
        Some(Measured { latency, source })
    };
    let counted = || of_webhooks(facts, &facts.objects.specs);
    on_wire(Source::WireLately, |it| it.recent_latency.as_ref())
        .or_else(counted)
        .or_else(|| {
            on_wire(Source::Wire, |it| {
                it.latency.iter().find(|it| it.stage == Stage::Request)
            })
        })
}

/// By the API server, which alone tells a backend's webhooks apart.
pub fn of_webhooks(facts: &Facts, specs: &[WebhookSpec]) -> Option<Measured> {
    let (mut all, mut lately) = (Vec::new(), Vec::new());
    for spec in specs
        .iter()
        .filter(|it| it.is_admission() && !it.shares_name)
    {
        let read = |reading: &Reading| reading.of(&spec.webhook)?.latency.clone();
        for replica in &facts.evidence.replicas {
            let Some(latest) = read(&replica.latest) else {
                continue;
            };
            lately.extend(
                replica
                    .earlier
                    .as_ref()
                    .map(|it| latest.since(read(it).as_ref())),
            );
            all.push(latest);
        }
    }
    let lately = Latency::sum(lately).filter(|it| it.count >= ENOUGH_CALLS);
    let (latency, source) = (lately.map(|it| (it, Source::CountersLately)))
        .or_else(|| Some((Latency::sum(all)?, Source::Counters)))?;
    Some(Measured { latency, source })
}

pub fn pace(facts: &Facts) -> Option<Pace> {
    let latency = of_backend(facts)?.latency;
    let timeouts = facts.objects.specs.iter().map(|it| it.timeout_seconds);
    let limit = f64::from(timeouts.max().unwrap_or(facts.backend.timeout_seconds));
    let (typical, worst) = (latency.typical(), latency.worst().unwrap_or(limit));
    Some(Pace {
        typical_ms: millis(typical),
        worst_ms: millis(worst.min(limit).max(typical)),
    })
}

pub fn millis(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 10.0
}
