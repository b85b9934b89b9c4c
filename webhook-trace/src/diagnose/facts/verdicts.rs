//! Whether calls are known to get a verdict. A response on the wire may be any HTTP error.

use jiff::SignedDuration;

use super::{
    backend::Facts,
    counts::{Counts, Tally},
    coverage::{self, has_lost_detail, sees_arrivals, sees_callers},
    timeline::shift,
};
use crate::model::{Destination, Outcome, Side, WebhookKind, WebhookSpec};

/// How long an agent may take to hear of a new configuration.
const CATCHING_UP: SignedDuration = SignedDuration::from_secs(5);
/// The agents and the counters are read about this far apart.
const READING_GAP: SignedDuration = SignedDuration::from_secs(1);

/// What can be said of a backend with no failure in view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    Works,
    NobodyCalled,
    None,
}

pub fn proof(facts: &Facts) -> Proof {
    let (window_start, counts) = (facts.evidence.window_start(), facts.counts.as_ref());
    let none_failed = counts.is_some_and(|counts| counts.complete && counts.total.failed == 0);
    let may_hide_failures = facts
        .wire
        .views
        .iter()
        .any(|view| view.backend.watched_since >= window_start && has_lost_detail(facts, view));
    if may_hide_failures && !none_failed {
        return Proof::None;
    }
    let was_called = facts.timeline(None).last_success() >= Some(window_start);
    let specs = &facts.objects.specs;
    let is_available = |spec: &WebhookSpec| spec.is_available() == Some(true);
    if counts.is_some_and(|it| it.recent.worked > 0 || (it.dated && it.total.worked > 0))
        || (was_called && are_in_view(facts))
        || (!specs.is_empty() && specs.iter().all(is_available))
    {
        return Proof::Works;
    }
    let since = shift(facts.start(), CATCHING_UP).min(facts.now());
    // An agent that started late has still watched, and blind spots say since when.
    let was_watched = sees_callers(facts, since)
        || (counts.is_none() && sees_callers(facts, facts.now()))
        || (none_failed && sees_arrivals(facts, since))
        || (is_target(facts) && !facts.wire.views.is_empty());
    if was_called {
        Proof::None
    } else if was_watched || (none_failed && !facts.has_ever_worked()) {
        Proof::NobodyCalled
    } else if none_failed {
        Proof::Works
    } else {
        Proof::None
    }
}

fn is_target(facts: &Facts) -> bool {
    matches!(facts.backend.destination, Destination::Target { .. })
}

/// Whether an answer that the API server did not accept would have shown in its own accounts.
pub fn are_in_view(facts: &Facts) -> bool {
    let answered = facts.timeline(None).least_answered_since(facts.start());
    let is_in_view = |spec: &WebhookSpec| {
        let replicas = facts.evidence.replicas.iter();
        let counted = replicas.filter_map(|replica| replica.latest.of(&spec.webhook));
        let tallies: Vec<_> = counted.map(|counts| Tally::of(counts, spec)).collect();
        let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).fold(0, u64::saturating_add);
        // Counters that it shares with others speak for it only while they are nearly clean.
        let are_few = |failed| failed == 0 || failed < answered;
        match spec.webhook.kind {
            WebhookKind::ApiService => spec.is_available().is_some(),
            WebhookKind::Conversion => sum(|it| it.worked) > 0 && are_few(sum(|it| it.failed)),
            _ if spec.shares_name => sum(|it| it.worked) > 0 && are_few(sum(Tally::http_errors)),
            _ => facts.counts.is_some(),
        }
    };
    is_target(facts) || facts.objects.specs.iter().any(is_in_view)
}

/// Where counted failures that have no time stand, going by the calls that the agents saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dating {
    /// The counted successes are too few to be the calls of the window.
    Current,
    Undecided,
    /// They are too few to be the calls of the window, or there were none.
    Old,
}

pub fn date_http_errors(facts: &Facts, counts: &Counts) -> Dating {
    let seen = facts.timeline(None).least_answered_since(facts.start());
    let since = shift(facts.start(), CATCHING_UP).min(facts.now());
    let was_watched = sees_callers(facts, since) || sees_arrivals(facts, since);
    if counts.failing_work_now || (seen == 0 && was_watched) {
        Dating::Old
    } else {
        weigh(facts, counts, counts.total.http_errors(), seen)
    }
}

/// The API server files a failed dial, a 503 and a malformed answer under one code.
pub fn date_other_failures(facts: &Facts, counts: &Counts) -> Dating {
    let seen = facts.timeline(None).likely_answered_since(facts.start());
    let on = |side: Side| {
        let views = facts.wire.views.iter();
        let each =
            views.map(|view| coverage::failures(view, &side, |it| *it != Outcome::PacketDropped));
        each.fold(0, u64::saturating_add)
    };
    // What the agents saw is dated by their events, and at the caller they see every timeout.
    let mut dated = on(Side::Caller).max(on(Side::Webhook));
    if sees_callers(facts, facts.start()) {
        dated = dated.max(counts.total.slow);
    }
    let others = counts
        .total
        .failed
        .saturating_sub(counts.total.http_errors());
    match others.saturating_sub(dated) {
        0 => Dating::Old,
        _ if seen == 0 || counts.failing_work_now => Dating::Old,
        failed => weigh(facts, counts, failed, seen),
    }
}

fn weigh(facts: &Facts, counts: &Counts, failed: u64, seen: u64) -> Dating {
    let timeline = facts.timeline(None);
    let least = timeline.least_answered_since(facts.start().max(counts.since));
    let in_window = answered_badly(facts, counts, least).min(failed);
    if in_window > 0 && in_window >= least / 10 {
        Dating::Current
    } else if in_window > 0 || failed >= seen {
        Dating::Undecided
    } else if answered_badly(facts, counts, timeline.least_answered_since(counts.since)) > 0
        && failed >= timeline.least_answered_since(facts.start())
    {
        // They were answers, some time since the counters began.
        Dating::Undecided
    } else {
        Dating::Old
    }
}

/// By how many these answers outnumber the verdicts that the API server has ever counted.
pub fn answered_badly(facts: &Facts, counts: &Counts, answered: u64) -> u64 {
    let is_up_to_date =
        facts.timeline(None).last_answer() <= Some(shift(counts.read_at, READING_GAP));
    let fast = counts.total.failed.saturating_sub(counts.total.slow);
    if counts.complete && is_up_to_date {
        answered.saturating_sub(counts.total.worked).min(fast)
    } else {
        0
    }
}
