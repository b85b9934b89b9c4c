//! Whether a failure is still happening.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::failure::{Failure, Source};
use crate::{
    diagnose::facts::{
        backend::{Facts, QUIET},
        connections::Connection,
        counts::Counts,
        coverage::{Sought, witness},
        outages::ONE_OUTAGE,
        route,
        timeline::shift,
        verdicts::{Dating, answered_badly},
    },
    model::{Basis, Endpoint, Event, KnownFrom, Side, Stage, Symptom},
};

/// A timeout is reported up to one sweep after it ran out.
const SWEEP: SignedDuration = SignedDuration::from_millis(300);
/// The agents are read about this long after the command began.
const LOOKING: SignedDuration = SignedDuration::from_secs(1);
/// With this many connections elsewhere, chance does not explain an endpoint that has had none.
const CONVINCING: usize = 5;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureState {
    Failing,
    /// The same place also works.
    Intermittent,
    /// Nobody has called, and the next call will fail.
    Certain,
    /// It happened, and nothing tells whether before or after the latest success.
    Undated,
    /// Other endpoints have worked since, and this one was not called again.
    NotRetried,
    Over,
    /// It has not happened, and may not.
    Risk,
}

impl FailureState {
    pub fn is_current(self) -> bool {
        self <= Self::Certain
    }
}

/// What the present state shows of a cause, without a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Still,
    Gone,
    /// It seems to have gone, and only a call could prove that.
    Doubtful,
    Unknown,
}

/// `failures` have one cause and one place, and there is at least one.
pub fn of(facts: &Facts, failures: &[&Failure], basis: &Basis, presence: Presence) -> FailureState {
    use FailureState::{Certain, Failing, Intermittent, NotRetried, Over, Undated};
    if facts.objects.known_from == KnownFrom::History {
        return Over;
    }
    let connections = failures.iter().flat_map(|failure| failure.connections());
    let connections: Vec<_> = connections.collect();
    let traced = traced(facts, failures[0].endpoint.as_ref(), &connections);
    let others = failures.iter().filter_map(|failure| match failure.source {
        _ if (failure.report(facts)).is_some_and(|it| it.api_service.is_some()) => Some(Failing),
        Source::Objects | Source::Probe(_) => Some(Failing),
        Source::Wire(_) => None,
        Source::Foreseen => Some(foreseen(facts, failure, basis)),
        Source::Reported(_) => Some(pasted(facts, failure.symptom)),
        Source::Counters(dating) => Some(counted(facts, failure.symptom, dating)),
    });
    match (others.chain(traced).min().unwrap_or(Over), presence) {
        (Failing | Intermittent | Certain | Undated | NotRetried, Presence::Gone) => Over,
        (Failing, Presence::Doubtful) => Undated,
        (Undated | NotRetried, Presence::Still) => Failing,
        (state, _) => state,
    }
}

fn traced(facts: &Facts, at: Option<&Endpoint>, all: &[&Connection]) -> Option<FailureState> {
    let last = all.iter().max_by_key(|connection| connection.ended())?;
    let is_routed = |at| {
        route::is_cluster_ip(facts, last.main().dialed)
            && route::was_routed_late(facts, at, last.began())
    };
    if at.is_some_and(|at| facts.is_gone(at) && !is_routed(at)) {
        return Some(FailureState::Over);
    }
    let was_swept = matches!(last.symptom(), Symptom::DialTimeout | Symptom::TlsTimeout);
    let ended = shift(last.ended(), -SWEEP * i32::from(was_swept));
    let has_recovered = has_recovered(facts, at, last, ended);
    let is_quiet = facts.now().duration_since(last.ended()) >= QUIET;
    let still_failing =
        facts.are_failures_rising() && last.ended() > shift(facts.now(), -LOOKING * 2);
    let alternates = alternates(facts, at, all);
    // Old connections can go on working while every new one fails.
    let answered = facts.timeline(at).last_answer() > Some(ended);
    Some(
        if has_recovered && !still_failing && (is_quiet || !alternates) {
            FailureState::Over
        } else if is_quiet && facts.timeline(None).last_success() > Some(ended) {
            FailureState::NotRetried
        } else if has_recovered || answered || alternates {
            FailureState::Intermittent
        } else {
            FailureState::Failing
        },
    )
}

/// Whether something has since got past the stage at which `last` failed.
fn has_recovered(
    facts: &Facts,
    at: Option<&Endpoint>,
    last: &Connection,
    ended: Timestamp,
) -> bool {
    let timeline = facts.timeline(at);
    let was_called = timeline.last_handshake() > Some(ended);
    // A probe goes straight to the pod, and says nothing of the way through the ClusterIP.
    let was_probed = (at.is_some() || route::probe_is_like_a_call(facts))
        && (timeline.last_probe > Some(ended) || facts.probe_passed(at));
    let mut later = facts.wire.failures.iter().filter(|it| it.began() > ended);
    match last.main().stage {
        Stage::Request => timeline.last_answer() > Some(ended),
        // The path probe gets through whatever the certificate is.
        _ if last.symptom() == Symptom::CertRejected => was_called,
        Stage::Connect if !was_called && !was_probed => later.any(|event| {
            let address = event.endpoint.as_ref().map(|it| it.address);
            event.stage == Stage::Tls && at.is_none_or(|at| Some(at.address) == address)
        }),
        _ => was_called || was_probed,
    }
}

/// Whether failures and successes take turns, and the failures at the end are few enough to be
/// more of the same.
fn alternates(facts: &Facts, at: Option<&Endpoint>, all: &[&Connection]) -> bool {
    let Some(last) = all.iter().map(|connection| connection.ended()).max() else {
        return false;
    };
    let mut all = all.to_vec();
    all.retain(|connection| connection.ended() >= shift(last, -ONE_OUTAGE));
    let timeline = facts.timeline(at);
    // A connection whose first request failed was opened between failures, and never worked.
    let began: HashMap<_, _> = all.iter().map(|it| (it.id(), it.began())).collect();
    let never_worked = |opened: &Event| {
        (began.get(opened.connection.as_str())).is_some_and(|it| *it <= shift(opened.time, SWEEP))
    };
    let handshakes = timeline.handshakes.iter().rev();
    let last_began = all.iter().map(|it| it.began()).max().unwrap_or(last);
    let mut handshakes = handshakes.filter(|opened| opened.time < last_began);
    let opened = handshakes.find(|opened| !never_worked(opened));
    let answer = timeline.answers_on(&Side::Caller).map(|it| it.last).max();
    let answer = answer
        .or(timeline.last_answer())
        .filter(|&it| it < last_began);
    let Some(success) = opened.map(|opened| opened.began()).max(answer) else {
        return false;
    };
    let before = all.iter().filter(|it| it.ended() < success).count();
    before > 0 && all.len() - before <= before.clamp(3, 10)
}

fn foreseen(facts: &Facts, failure: &Failure, basis: &Basis) -> FailureState {
    let was_counted = facts.counts.as_ref().is_some_and(|counts| {
        let tally = counts.telling();
        // A dial to where no pod is may also time out.
        let least = tally.slow * u64::from(failure.symptom != Symptom::Unreachable);
        tally.failed > least && (counts.is_rising() || counts.dated || counts.total.worked == 0)
    });
    // Open connections outlive a certificate and a listener.
    let mut suspects = failure.suspects(facts).into_iter();
    let works = suspects.any(|endpoint| facts.works_now(endpoint));
    match (failure.report(facts).is_some() || was_counted, works) {
        (true, false) => FailureState::Failing,
        (true, true) if facts.are_failures_rising() => FailureState::Intermittent,
        (false, false) if *basis == Basis::Observed => FailureState::Certain,
        _ => FailureState::Risk,
    }
}

/// An error has no time. It is taken for the latest call unless something has worked meanwhile.
fn pasted(facts: &Facts, symptom: Symptom) -> FailureState {
    if facts.objects.known_from == KnownFrom::ForeignError {
        return FailureState::Undated;
    }
    // The aggregator checks only an API's list of resources, and a request for one may still fail.
    let specs = &facts.objects.specs;
    if !specs.is_empty() && specs.iter().all(|it| it.is_available() == Some(true)) {
        let may_pass_check = matches!(symptom, Symptom::Unavailable | Symptom::BadAnswer);
        return if may_pass_check {
            FailureState::Undated
        } else {
            FailureState::Over
        };
    }
    let has_worked =
        symptom != Symptom::BadAnswer && facts.timeline(None).last_success() >= Some(facts.start());
    present(facts, symptom).unwrap_or_else(|| {
        if has_worked {
            order(facts, symptom, facts.start())
        } else {
            FailureState::Failing
        }
    })
}

fn counted(facts: &Facts, symptom: Symptom, dating: Dating) -> FailureState {
    let Some(counts) = &facts.counts else {
        return FailureState::Undated;
    };
    if let Some(state) = present(facts, symptom) {
        return state;
    }
    let has_never_worked = counts.failing.values().any(|&worked| !worked)
        && (symptom != Symptom::Timeout || counts.total.worked == 0);
    let seen = facts.timeline(None).least_answered_since(facts.start());
    match dating {
        // Its latest call failed, whenever that was.
        _ if has_never_worked && counts.dated && counts.total.worked == 0 => FailureState::Failing,
        _ if has_never_worked && counts.dated => FailureState::Intermittent,
        Dating::Current if answered_badly(facts, counts, seen) >= seen => FailureState::Failing,
        Dating::Current => FailureState::Intermittent,
        _ if has_never_worked || !counts.dated || symptom == Symptom::BadAnswer => {
            FailureState::Undated
        }
        _ => order(facts, symptom, counts.since),
    }
}

/// What the moments during the command show.
fn present(facts: &Facts, symptom: Symptom) -> Option<FailureState> {
    let probe_would_show = symptom.is_dial()
        || matches!(
            symptom,
            Symptom::NoTunnel
                | Symptom::TunnelDial
                | Symptom::TunnelBroken
                | Symptom::AddressNotAllowed
                | Symptom::TlsTimeout
                | Symptom::NotTls
                | Symptom::TlsIncompatible
                | Symptom::ClientCertRequired
                | Symptom::HandshakeFailure
        );
    let works_now = |counts: &Counts| counts.recent.worked > 0 && counts.failing_work_now;
    match &facts.counts {
        Some(counts) if counts.is_rising() && counts.recent.worked == 0 => {
            Some(FailureState::Failing)
        }
        Some(counts) if counts.is_rising() => Some(FailureState::Intermittent),
        Some(counts) if works_now(counts) && symptom != Symptom::Timeout => {
            Some(FailureState::Over)
        }
        _ if !probe_would_show || !facts.probe_passed(None) => None,
        _ if symptom.is_dial() && !route::probe_is_like_a_call(facts) => {
            Some(FailureState::Undated)
        }
        _ => Some(FailureState::Over),
    }
}

/// Puts a failure with no time, but after `since`, in order with the successes on the wire.
fn order(facts: &Facts, symptom: Symptom, since: Timestamp) -> FailureState {
    let timeline = facts.timeline(None);
    let Some(success) = timeline.last_success() else {
        return match &facts.counts {
            Some(counts) if counts.recent.worked > 0 => FailureState::Over,
            _ => FailureState::Undated,
        };
    };
    let opened: HashSet<_> = timeline
        .handshakes
        .iter()
        .map(|it| &it.connection)
        .collect();
    let is_shunned = |endpoint: &&Endpoint| {
        let sought = Sought::anything(shift(since, facts.timeout()));
        facts.timeline(Some(endpoint)).last_success().is_none()
            && witness(facts, endpoint, sought).is_ok()
    };
    if opened.len() >= CONVINCING
        && facts.routable.iter().any(is_shunned)
        && !facts.probe_passed(None)
    {
        return FailureState::Intermittent;
    }
    // A call that timed out needs that much room, before the success or after it.
    let room = if symptom.is_timeout() {
        facts.timeout()
    } else {
        LOOKING
    };
    if facts.now().duration_since(success) < room + LOOKING {
        FailureState::Over
    } else if symptom.is_timeout() && success.duration_since(since) < room {
        FailureState::Failing
    } else {
        FailureState::Undated
    }
}
