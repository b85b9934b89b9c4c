//! Whether a failed call is known never to have reached the webhook's node.

use super::{
    failure::{Failure, Source},
    traced::is_fresh,
};
use crate::{
    diagnose::facts::{
        backend::Facts,
        coverage::{Doubt, Lapse, Sought, has_undecided_arrival, hidden_drops, witness},
        wire::View,
    },
    model::Side,
};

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
        } else if endpoint.pod.is_some() && facts.wire.beside(endpoint)?.1.listeners.is_none() {
            Lapse::PodUnseen
        } else {
            return None;
        };
        Some(Doubt::Agent(view.node().to_owned(), lapse))
    });
    let is_fresh = (failure.connection()).is_some_and(|connection| is_fresh(facts, connection));
    at_endpoints
        .or_else(|| on_path(facts, failure).find_map(|view| hidden_drops(view, since)))
        .or(is_fresh.then_some(Doubt::TooFresh))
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
