//! Puts the verdicts in terms of endpoints, from which the statuses follow.

use super::{
    facts::{
        backend::Facts,
        coverage::sees_callers,
        verdicts::{self, Proof},
    },
    failures::state::FailureState,
    status::{self, Place, Summary},
    verdict::Verdict,
};
use crate::model::{Cause, Endpoint, EndpointDiagnosis};

fn occurrences<'v>(
    verdicts: &'v [Verdict],
) -> impl Iterator<Item = (Option<&'v Endpoint>, FailureState, Cause)> {
    verdicts.iter().flat_map(|verdict| {
        let all = verdict.0.iter();
        all.map(|it| (it.endpoint, it.state, verdict.cause()))
    })
}

/// The worst failure at any place that `is_there`.
fn worst(
    verdicts: &[Verdict],
    is_there: impl Fn(Option<&Endpoint>) -> bool,
) -> Option<(FailureState, Cause)> {
    let there = occurrences(verdicts).filter(|(at, ..)| is_there(*at));
    there
        .map(|(_, state, cause)| (state, cause))
        .min_by_key(|it| it.0)
}

pub fn summary(facts: &Facts, verdicts: &[Verdict], has_risk: bool) -> Summary {
    let state = |is_there: &dyn Fn(Option<&Endpoint>) -> bool| Some(worst(verdicts, is_there)?.0);
    let some_worked = facts.counts.as_ref().is_some_and(|it| it.total.worked > 0);
    let places = facts.routable.iter().map(|endpoint| {
        let timeline = facts.timeline(Some(endpoint));
        Place {
            state: state(&|at| at.is_some_and(|at| at.is_same(endpoint))),
            works: timeline.last_success().or(timeline.last_probe).is_some()
                || facts.probe_passed(Some(endpoint))
                || (some_worked && facts.wire.beside(endpoint).is_none()),
        }
    });
    let is_routable = |at: &Endpoint| facts.routable.iter().any(|it| it.is_same(at));
    let mut specs = facts.objects.specs.iter();
    Summary {
        places: places.collect(),
        anywhere: state(&|at| at.is_none()),
        elsewhere: state(&|at| at.is_some_and(|at| !is_routable(at))),
        is_unavailable: specs.any(|spec| spec.is_available() == Some(false)),
        has_risk,
        proof: verdicts::proof(facts),
    }
}

/// The present endpoints, then those that failed and have gone.
pub fn diagnose(facts: &Facts, verdicts: &[Verdict]) -> Vec<EndpointDiagnosis> {
    let mut endpoints = facts.backend.endpoints.clone();
    for endpoint in occurrences(verdicts).filter_map(|(at, ..)| at) {
        if !endpoints.iter().any(|known| known.is_same(endpoint)) {
            endpoints.push(Endpoint {
                ready: !facts.is_gone(endpoint),
                ..endpoint.clone()
            });
        }
    }
    // A failure that no source can place may have been at any of them.
    let unplaced = worst(verdicts, |at| at.is_none());
    let may_fail = unplaced.is_some_and(|(state, _)| state <= FailureState::Undated);
    let are_verdicts_in_view = verdicts::are_in_view(facts);
    let diagnose = |endpoint: Endpoint| {
        let worst = worst(verdicts, |at| at.is_some_and(|at| at.is_same(&endpoint)));
        let (state, cause) = worst.unzip();
        let last_success = facts.timeline(Some(&endpoint)).last_success();
        let was_called = last_success >= Some(facts.evidence.window_start());
        let is_watched = facts.wire.beside(&endpoint).is_some() || sees_callers(facts, facts.now());
        let proof = match (was_called, are_verdicts_in_view) {
            _ if may_fail => Proof::None,
            (true, true) => Proof::Works,
            (false, _) if is_watched => Proof::NobodyCalled,
            _ => Proof::None,
        };
        EndpointDiagnosis {
            address: endpoint.address,
            pod: endpoint.pod,
            node: endpoint.node,
            ready: endpoint.ready,
            status: status::of_endpoint(state, proof),
            cause,
            not_retried: state == Some(FailureState::NotRetried),
        }
    };
    endpoints.into_iter().map(diagnose).collect()
}
