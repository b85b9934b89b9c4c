//! When failures began and ended.

use jiff::SignedDuration;

use super::{backend::Facts, connections::Connection, coverage::has_lost_detail};
use crate::model::Outage;

/// Failures further apart than this, with a success between them, are two outages.
pub const ONE_OUTAGE: SignedDuration = SignedDuration::from_mins(2);

pub fn of(facts: &Facts, mut failed: Vec<&Connection>) -> Vec<Outage> {
    failed.sort_by_key(|it| it.began());
    let handshakes = &facts.timeline(None).handshakes;
    let is_same_outage = |a: &&Connection, b: &&Connection| {
        let mut between = handshakes.iter().map(|it| it.time);
        b.began().duration_since(a.ended()) <= ONE_OUTAGE
            || !between.any(|time| a.ended() < time && time < b.began())
    };
    let mut views = facts.wire.views.iter();
    let has_gaps = views.any(|view| has_lost_detail(facts, view));
    let outages = failed.chunk_by(is_same_outage).filter_map(|run| {
        let (start, end) = (run.first()?.began(), run.iter().map(|it| it.ended()).max()?);
        let begins_earlier = start.duration_since(facts.evidence.window_start()) < ONE_OUTAGE
            && facts.created() < Some(facts.evidence.window_start())
            && !handshakes.iter().any(|it| it.time < start);
        Some(Outage {
            start,
            end,
            duration_seconds: end.duration_since(start).as_secs(),
            failures: run.len(),
            at_least: has_gaps || begins_earlier,
        })
    });
    outages.collect()
}
