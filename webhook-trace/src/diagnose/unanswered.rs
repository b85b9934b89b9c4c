//! Which backends' agents are worth arming, and for how long.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    facts::{
        backend::Facts,
        counts::timed_out_calls,
        retransmission::{DATA, SYNS, next_by},
        timeline::shift,
    },
    failures::{
        failure::Failure,
        passage::{MARGIN, Passage, Unwatched},
        silence::never_arrived,
        state::FailureState,
    },
    rank::Ranked,
    verdict::{self, Verdict},
};
use crate::model::{Backend, Basis, Symptom};

/// What an arming has settled is asked again after this long.
const CURRENT: SignedDuration = SignedDuration::from_mins(1);
/// An armed agent's latest report is no older.
const LAG: SignedDuration = SignedDuration::from_secs(3);
/// For a packet to be seen, and for what would follow it.
const BRIEF: Duration = Duration::from_millis(1200);
/// The longest pause between a dial's SYNs in its first ten seconds.
const BETWEEN_SYNS: Duration = Duration::from_millis(4500);
/// Enough for a call with the default timeout to begin and to fail.
const WHOLE_CALL: Duration = Duration::from_secs(12);

pub struct Unanswered {
    pub backend: Backend,
    /// After being armed for this long, nothing more is likely to be seen.
    pub patience: Duration,
    /// No agent sees the calls leave.
    pub needs_counters: bool,
}

pub fn of(facts: &Facts) -> Option<Unanswered> {
    // The agents were armed for the probe, and that has shown all there is.
    if !facts.objects.probes.is_empty() || facts.evidence.is_past {
        return None;
    }
    let (failures, _) = verdict::collect(facts);
    let verdicts = verdict::judge(facts, &failures);
    let occurrences = verdicts.iter().flat_map(Verdict::telling);
    let occurrences = occurrences.filter(|it| it.state <= FailureState::Undated);
    let ranked = occurrences.flat_map(|it| &it.failures);
    // A cause that an arming has shown may be due to be shown again.
    let is_open = |it: &&&Ranked| {
        it.winner.basis != Basis::Observed || Passage::of(facts, &it.failure).is_settled()
    };
    let open = ranked.filter(is_open).map(|it| &it.failure);
    let open: Vec<_> = open
        .filter_map(|it| Some((it, patience(facts, it)?)))
        .collect();
    Some(Unanswered {
        patience: open.iter().map(|(_, patience)| *patience).max()?,
        needs_counters: facts.counts.is_some() && open.iter().any(|(it, _)| it.is_hearsay()),
        backend: facts.backend.clone(),
    })
}

fn patience(facts: &Facts, failure: &Failure) -> Option<Duration> {
    let mut suspects = failure.suspects(facts).into_iter();
    let is_unanswered = failure.symptom.is_timeout() && never_arrived(facts, failure);
    if !is_unanswered || !suspects.any(|at| facts.wire.beside(at).is_some()) {
        return None;
    }
    let passage = Passage::since(facts, failure, shift(facts.now(), -CURRENT));
    match passage {
        Passage::Unwatched(Unwatched::Refused(..) | Unwatched::Lossy(_)) => return Some(BRIEF),
        Passage::Unwatched(_) => {}
        _ => return None,
    }
    if failure.is_hearsay() {
        let mut armings = facts.evidence.armings.iter();
        let are_failing = facts.are_failures_rising()
            || armings.any(|it| timed_out_calls(it, facts.objects).next().is_some());
        let is_only_way = facts.counts.is_some() && passage.doubt(facts, failure).is_some();
        return Some(if are_failing || is_only_way {
            WHOLE_CALL
        } else {
            BETWEEN_SYNS
        });
    }
    let schedules = if failure.symptom == Symptom::RequestUnacked {
        DATA
    } else {
        SYNS
    };
    let armed = armed_since(facts).unwrap_or(facts.now());
    let (connections, ready) = (failure.connections().iter(), shift(armed, MARGIN));
    let next = connections
        .filter_map(|it| next_by(schedules, it.began(), ready))
        .min();
    let wait = next.and_then(|next| Duration::try_from(next.duration_since(armed)).ok());
    Some((BRIEF + wait.unwrap_or_default()).min(WHOLE_CALL))
}

/// When the last of the agents was armed, if they still are.
fn armed_since(facts: &Facts) -> Option<Timestamp> {
    let nodes = facts.evidence.armings.last()?.nodes.values();
    let armed = nodes.filter(|node| node.until >= shift(facts.now(), -LAG));
    armed.map(|node| node.from).max()
}
