//! Whether a failure is still going on.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    calls::Calls,
    case::{Case, shift},
    connection::Connection,
    failure::{Failure, Source, accounts_for},
};
use crate::model::{Endpoint, KnownFrom, Stage, Symptom};

/// A timeout is reported up to one sweep after it ran out.
const SWEEP: SignedDuration = SignedDuration::from_millis(300);
/// The agents are read about this long after the command began.
const LOOKING: SignedDuration = SignedDuration::from_secs(1);
/// Failures that alternate with successes count as going on for this long.
const FLAPPING: SignedDuration = SignedDuration::from_secs(30);
/// With this many connections elsewhere, chance does not explain an endpoint that has had none.
const CONVINCING: usize = 5;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Impossible,
    Failing,
    /// The same endpoint also works.
    Partly,
    /// It happened, and nothing tells whether before or after the latest success.
    Undated,
    Over,
    /// It has not happened yet.
    Risk,
}

/// `failures` have one cause and one endpoint, and there is at least one.
pub fn of(case: &Case, failures: &[&Failure]) -> Standing {
    if case.facts.known_from == KnownFrom::History {
        return Standing::Over;
    }
    let connections: Vec<_> = failures
        .iter()
        .filter_map(|failure| failure.connection())
        .collect();
    let traced = (!connections.is_empty())
        .then(|| traced(case, failures[0].endpoint.as_ref(), &connections));
    let others = failures.iter().filter_map(|failure| match failure.source {
        Source::Objects => Some(Standing::Impossible),
        Source::Wire(_) => None,
        Source::Probe => Some(Standing::Failing),
        Source::Foreseen => Some(foreseen(case, failure)),
        Source::Pasted(_) => Some(pasted(case, failure.symptom)),
        Source::Counters => Some(counted(case, failure.symptom)),
    });
    others.chain(traced).min().unwrap_or(Standing::Over)
}

fn traced(case: &Case, endpoint: Option<&Endpoint>, connections: &[&Connection]) -> Standing {
    let Some(last) = connections
        .iter()
        .max_by_key(|connection| connection.ended())
    else {
        return Standing::Over;
    };
    if endpoint.is_some_and(|endpoint| case.is_gone(endpoint)) {
        return Standing::Over;
    }
    let at = endpoint.map(|endpoint| endpoint.address);
    let stage = &last.main().stage;
    let was_swept = matches!(last.symptom(), Symptom::DialTimeout | Symptom::TlsTimeout);
    let ended = if was_swept {
        shift(last.ended(), -SWEEP)
    } else {
        last.ended()
    };
    let answered = case
        .wire
        .last_answer(at)
        .is_some_and(|answer| answer > ended);
    let was_called = case.wire.established(at).any(|event| event.time > ended);
    let has_recovered = match last.symptom() {
        _ if *stage == Stage::Request => answered,
        // The path probe gets through whatever the certificate is.
        Symptom::CertRejected => was_called,
        _ => was_called || case.wire.was_probed(at, ended) || case.probe_passed(endpoint),
    };
    let still_failing = case.calls.as_ref().is_some_and(Calls::is_rising)
        && last.ended() > shift(case.now(), -LOOKING * 2);
    if has_recovered && !still_failing && !is_flapping(case, endpoint, connections, last.ended()) {
        Standing::Over
    } else if has_recovered || answered {
        // Old connections can go on working while every new one fails.
        Standing::Partly
    } else {
        Standing::Failing
    }
}

/// Whether something worked between two of the failures, and the last is recent.
fn is_flapping(
    case: &Case,
    endpoint: Option<&Endpoint>,
    connections: &[&Connection],
    last: Timestamp,
) -> bool {
    if last < shift(case.now(), -FLAPPING) {
        return false;
    }
    let recent = || {
        connections
            .iter()
            .filter(|connection| connection.ended() >= shift(last, -FLAPPING))
    };
    let (Some(first_end), Some(last_start)) = (
        recent().map(|c| c.ended()).min(),
        recent().map(|c| c.began()).max(),
    ) else {
        return false;
    };
    // A connection whose first request failed was opened between failures, and never worked.
    let mut between = case
        .wire
        .established(endpoint.map(|endpoint| endpoint.address));
    let failed: HashSet<_> = connections
        .iter()
        .map(|connection| connection.id())
        .collect();
    between.any(|event| {
        let served_first =
            |c: &&&Connection| c.id() == event.connection && c.began() > shift(event.time, SWEEP);
        event.began() > first_end
            && event.time < last_start
            && (!failed.contains(event.connection.as_str()) || recent().any(|c| served_first(&c)))
    })
}

fn foreseen(case: &Case, failure: &Failure) -> Standing {
    let was_reported = case
        .facts
        .errors
        .iter()
        .any(|error| accounts_for(failure, error.reason.symptom));
    let was_counted = case.calls.as_ref().is_some_and(|calls| {
        let tally = calls.telling();
        tally.failed > tally.slow && (calls.is_rising() || calls.dated || calls.total.worked == 0)
    });
    if was_reported || was_counted {
        Standing::Failing
    } else {
        Standing::Risk
    }
}

/// An error has no time. It is taken for the latest call unless something has worked meanwhile.
fn pasted(case: &Case, symptom: Symptom) -> Standing {
    if case.facts.known_from == KnownFrom::ForeignError {
        return Standing::Undated;
    }
    if let Some(standing) = present(case, symptom) {
        return standing;
    }
    let has_worked = symptom != Symptom::BadAnswer
        && case
            .wire
            .last_success(None)
            .is_some_and(|time| time >= case.start());
    if has_worked {
        order(case, symptom, case.start())
    } else {
        Standing::Failing
    }
}

fn counted(case: &Case, symptom: Symptom) -> Standing {
    let Some(calls) = &case.calls else {
        return Standing::Undated;
    };
    if let Some(standing) = present(case, symptom) {
        return standing;
    }
    let last_answer = case
        .wire
        .last_answer(None)
        .filter(|&time| time >= case.start());
    if calls.failing.values().any(|&worked| !worked)
        && (symptom != Symptom::Timeout || calls.total.worked == 0)
    {
        // Its latest call failed, whenever that was. A bad answer is dated by the wire.
        return match (
            calls.dated || (symptom == Symptom::BadAnswer && last_answer.is_some()),
            calls.total.worked,
        ) {
            (false, _) => Standing::Undated,
            (true, 0) => Standing::Failing,
            (true, _) => Standing::Partly,
        };
    }
    if symptom == Symptom::BadAnswer {
        Standing::Undated
    } else {
        order(case, symptom, calls.since)
    }
}

/// What the moments during the command show.
fn present(case: &Case, symptom: Symptom) -> Option<Standing> {
    let recent = case
        .calls
        .as_ref()
        .map(|calls| (calls.recent.failed, calls.recent.worked));
    let probe_would_show = !symptom.is_certificate()
        && !matches!(
            symptom,
            Symptom::BadAnswer
                | Symptom::Cut
                | Symptom::Timeout
                | Symptom::FailedAtOnce
                | Symptom::Other
                | Symptom::Proxy
        );
    match recent {
        Some((1.., 0)) => Some(Standing::Failing),
        Some((1.., _)) => Some(Standing::Partly),
        Some((0, 1..)) if symptom != Symptom::Timeout => Some(Standing::Over),
        _ => (probe_would_show && case.probe_passed(None)).then_some(Standing::Over),
    }
}

/// Puts a failure with no time, but after `since`, in order with the successes on the wire.
fn order(case: &Case, symptom: Symptom, since: Timestamp) -> Standing {
    let Some(success) = case.wire.last_success(None) else {
        let works_now = case
            .calls
            .as_ref()
            .is_some_and(|calls| calls.recent.worked > 0);
        return if works_now {
            Standing::Over
        } else {
            Standing::Undated
        };
    };
    let opened: HashSet<_> = case
        .wire
        .established(None)
        .map(|event| &event.connection)
        .collect();
    let is_shunned = |endpoint: &&Endpoint| {
        case.wire.last_success(Some(endpoint.address)).is_none()
            && case.witness(endpoint, shift(since, case.timeout())).is_ok()
    };
    if opened.len() >= CONVINCING
        && case.routable().iter().any(is_shunned)
        && !case.probe_passed(None)
    {
        return Standing::Partly;
    }
    // A call that timed out needs that much room, before the success or after it.
    let room = if symptom.is_timeout() {
        case.timeout()
    } else {
        LOOKING
    };
    if case.now().duration_since(success) < room + LOOKING {
        Standing::Over
    } else if symptom.is_timeout() && success.duration_since(since) < room {
        Standing::Failing
    } else {
        Standing::Undated
    }
}
