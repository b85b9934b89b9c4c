//! Whether a failed call is known never to have reached the webhook's node.

use super::{
    failure::{Failure, Source},
    traced::is_fresh,
};
use crate::{
    diagnose::facts::{
        backend::Facts,
        coverage::{
            Doubt, Lapse, Sought, failures, has_undecided_arrival, hidden_drops, sees_callers,
            witness,
        },
        route,
        wire::View,
    },
    model::{DatapathKind, Endpoint, Side, Symptom},
};

/// Whether it is of a kind that would have left an event on the webhook's node, and has left none.
pub fn never_arrived(facts: &Facts, failure: &Failure) -> bool {
    let symptom = failure.symptom;
    match &failure.source {
        Source::Wire(_) => {
            !failure.has_arrived()
                && failure.discard().is_none()
                && (symptom.is_dial() || symptom == Symptom::RequestUnacked)
                && (failure.endpoint.is_some() || symptom.is_timeout())
        }
        Source::Probe(_) => matches!(
            symptom,
            Symptom::Timeout | Symptom::DialTimeout | Symptom::Unreachable
        ),
        Source::Reported(_) | Source::Counters(_) => {
            let since = failure.visible_from(facts);
            let none_waited =
                (facts.counts.as_ref()).is_some_and(|it| it.complete && it.total.slow == 0);
            // An arrival before the window has no event here, and is only in the agent's counts.
            let mut views = facts.wire.views.iter();
            let failed_there = since < facts.evidence.window_start()
                && views.any(|view| failures(view, &Side::Webhook, |_| true) > 0);
            // With an agent beside the API server, a call that set out would have been seen to.
            matches!(symptom, Symptom::Timeout | Symptom::DialTimeout)
                && !sees_callers(facts, since)
                && !none_waited
                && !failed_there
                && (route::proxy(facts).is_none() || facts.has_ever_worked())
        }
        Source::Objects | Source::Foreseen => false,
    }
}

/// Says why the silence of the webhook's side proves nothing.
pub fn doubt(facts: &Facts, failure: &Failure) -> Option<Doubt> {
    let (since, symptom) = (failure.visible_from(facts), failure.symptom);
    let suspects = failure.suspects(facts);
    if suspects.is_empty() {
        return Some(Doubt::EndpointsUnknown);
    }
    let at_endpoints = suspects.into_iter().find_map(|endpoint| {
        let view = match witness(facts, endpoint, Sought { since, symptom }) {
            Ok(view) => view,
            Err(doubt) => return Some(doubt),
        };
        let lapse = if matches!(failure.source, Source::Probe(_))
            && has_undecided_arrival(facts, endpoint)
        {
            Lapse::ArrivalUndecided
        } else if is_pod_unseen(facts, endpoint) {
            Lapse::PodUnseen
        } else {
            return None;
        };
        Some(Doubt::Agent(view.node().to_owned(), lapse))
    });
    let is_fresh = (failure.connection()).is_some_and(|connection| is_fresh(facts, connection));
    at_endpoints
        .or_else(|| on_path(facts, failure).find_map(|view| hidden_drops(view, since, |_| true)))
        .or(is_fresh.then_some(Doubt::TooFresh))
}

/// Says why even the silence of the node's interface proves nothing.
pub fn doubt_at_interface(facts: &Facts, failure: &Failure) -> Option<Doubt> {
    let mut suspects = failure.suspects(facts).into_iter();
    let unseen = suspects.find(|at| is_pod_unseen(facts, at));
    let unseen = unseen.and_then(|at| facts.wire.beside(at));
    let unseen = unseen.map(|(view, _)| Doubt::Agent(view.node().to_owned(), Lapse::PodUnseen));
    let (since, comes_first) = (failure.visible_from(facts), |it: &_| {
        *it == DatapathKind::Xdp
    });
    unseen.or_else(|| on_path(facts, failure).find_map(|it| hidden_drops(it, since, comes_first)))
}

pub fn is_pod_unseen(facts: &Facts, endpoint: &Endpoint) -> bool {
    let beside = facts.wire.beside(endpoint);
    endpoint.pod.is_some() && beside.is_some_and(|(_, watched)| watched.listeners.is_none())
}

/// The agents on the nodes that a failed call left from, or may have been bound for.
pub fn on_path<'f>(facts: &'f Facts, failure: &'f Failure) -> impl Iterator<Item = &'f View<'f>> {
    let caller = failure.seen_on(&Side::Caller);
    let views = facts.wire.views.iter();
    let from = views.filter(move |view| caller.is_some_and(|event| event.node == view.node()));
    let suspects = failure.suspects(facts).into_iter();
    suspects
        .filter_map(|endpoint| Some(facts.wire.beside(endpoint)?.0))
        .chain(from)
}
