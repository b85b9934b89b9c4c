//! One word for a backend, and one for each of its endpoints.

use jiff::SignedDuration;

use super::{
    Verdict,
    case::{Case, is_same, shift},
    standing::Standing,
};
use crate::model::{Cause, Destination, Endpoint, EndpointDiagnosis, KnownFrom, Status};

/// How long an agent may take to hear of a new configuration.
const CATCHING_UP: SignedDuration = SignedDuration::from_secs(5);

pub fn of_backend(case: &Case, verdicts: &[Verdict], has_risk: bool) -> Status {
    // An error that names no cause, with no cluster to look at, tells nothing.
    if case.facts.known_from == KnownFrom::Error
        && verdicts
            .iter()
            .all(|verdict| verdict.finding.cause == Cause::Unexplained)
    {
        return Status::Unknown;
    }
    match verdicts.iter().map(Verdict::standing).min() {
        Some(Standing::Impossible) => Status::Broken,
        Some(Standing::Failing) if !has_working_rest(case, verdicts) => Status::Broken,
        Some(Standing::Failing | Standing::Partly) => Status::Degraded,
        Some(Standing::Undated) => Status::Unknown,
        Some(Standing::Over) => Status::Recovered,
        Some(Standing::Risk) => Status::AtRisk,
        None if has_risk => Status::AtRisk,
        None => without_findings(case),
    }
}

/// Whether an endpoint other than the failing ones takes calls.
fn has_working_rest(case: &Case, verdicts: &[Verdict]) -> bool {
    let places = verdicts.iter().flat_map(|verdict| &verdict.places);
    let failing: Vec<_> = places
        .filter(|(_, standing)| *standing == Standing::Failing)
        .map(|(at, _)| at)
        .collect();
    let some_worked = case
        .calls
        .as_ref()
        .is_some_and(|calls| calls.total.worked > 0);
    if failing.iter().any(|at| at.is_none()) {
        return some_worked && verdicts[0].finding.cause == Cause::SelectorTooBroad;
    }
    let mut rest = case.routable();
    rest.retain(|endpoint| {
        !failing
            .iter()
            .copied()
            .flatten()
            .any(|failed| is_same(failed, endpoint))
    });
    rest.iter().any(|&endpoint| {
        case.wire.last_success(Some(endpoint.address)).is_some()
            || case.probe_passed(Some(endpoint))
            || case.wire.was_probed(Some(endpoint.address), case.start())
            || (some_worked && case.wire.beside(endpoint.address).is_none())
    })
}

fn without_findings(case: &Case) -> Status {
    let window_start = case.evidence.window_start();
    let has_worked = case
        .wire
        .last_success(None)
        .is_some_and(|time| time >= window_start);
    let calls = case.calls.as_ref();
    let none_failed = calls.is_some_and(|calls| calls.complete && calls.total.failed == 0);
    if case.wire.views.iter().any(|view| {
        view.backend.watched_since >= window_start && view.has_lost_detail(window_start)
    }) && !none_failed
    {
        return Status::Unknown;
    }
    if has_worked
        || calls
            .is_some_and(|calls| calls.recent.worked > 0 || (calls.dated && calls.total.worked > 0))
    {
        return Status::Healthy;
    }
    let since = shift(case.start(), CATCHING_UP).min(case.now());
    let is_target = matches!(case.backend.destination, Destination::Target { .. })
        && !case.wire.views.is_empty();
    let routable = case.routable();
    let sees_arrivals = !routable.is_empty()
        && routable
            .iter()
            .all(|endpoint| case.witness(endpoint, since).is_ok());
    let never_called = none_failed && calls.is_some_and(|calls| calls.total.worked == 0);
    // An agent that started late has still watched, and blind spots say since when.
    let sees_callers =
        case.sees_callers(since) || (calls.is_none() && case.sees_callers(case.now()));
    if is_target || never_called || sees_callers || (sees_arrivals && none_failed) {
        Status::Idle
    } else if none_failed || case.probe_passed(None) {
        Status::Healthy
    } else {
        Status::Unknown
    }
}

/// The present endpoints, then those that failed and have gone.
pub fn of_endpoints(case: &Case, verdicts: &[Verdict]) -> Vec<EndpointDiagnosis> {
    let failed = || {
        verdicts.iter().flat_map(|verdict| {
            let places = verdict.places.iter();
            places.filter_map(|(at, standing)| {
                Some((at.as_ref()?, *standing, &verdict.finding.cause))
            })
        })
    };
    let mut endpoints = case.backend.endpoints.clone();
    for (endpoint, ..) in failed() {
        if !endpoints.iter().any(|known| is_same(known, endpoint)) {
            endpoints.push(Endpoint {
                ready: !case.is_gone(endpoint),
                ..endpoint.clone()
            });
        }
    }
    // A failure that no source can place may have been at any of them.
    let mut places = verdicts.iter().flat_map(|verdict| &verdict.places);
    let unplaced = places.any(|(at, standing)| at.is_none() && *standing <= Standing::Undated);
    let unplaced = unplaced.then_some(Standing::Undated);
    let diagnose = |endpoint: Endpoint| {
        let here = failed().filter(|(at, ..)| is_same(at, &endpoint));
        let worst = here.min_by_key(|&(_, standing, _)| standing);
        let has_worked = case
            .wire
            .last_success(Some(endpoint.address))
            .is_some_and(|time| time >= case.evidence.window_start());
        let status = match worst.map(|(_, standing, _)| standing).or(unplaced) {
            Some(Standing::Impossible | Standing::Failing) => Status::Broken,
            Some(Standing::Partly) => Status::Degraded,
            Some(Standing::Over) => Status::Recovered,
            Some(Standing::Risk) => Status::AtRisk,
            None if has_worked || case.probe_passed(Some(&endpoint)) => Status::Healthy,
            None if case.wire.beside(endpoint.address).is_some()
                || case.sees_callers(case.now()) =>
            {
                Status::Idle
            }
            Some(Standing::Undated) | None => Status::Unknown,
        };
        EndpointDiagnosis {
            address: endpoint.address,
            cause: worst.map(|(.., cause)| cause.clone()),
            pod: endpoint.pod,
            node: endpoint.node,
            ready: endpoint.ready,
            status,
        }
    };
    endpoints.into_iter().map(diagnose).collect()
}
