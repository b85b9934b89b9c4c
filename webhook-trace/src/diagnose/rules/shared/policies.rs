//! The NetworkPolicies that isolate the pods of a failure.

use crate::diagnose::{
    facts::{backend::Facts, pods},
    failures::failure::Failure,
    words::all,
};

/// Unset if the pods or the policies could not be read.
pub struct Policies(Option<Vec<String>>);

impl Policies {
    pub fn of(facts: &Facts, failure: &Failure) -> Self {
        let pods = failure
            .suspects(facts)
            .into_iter()
            .filter_map(|at| facts.pod(at));
        let names = pods.filter_map(|pod| pods::policies(facts, pod));
        Self(names.reduce(|some, more| [some, more].concat()))
    }

    pub fn names(&self) -> Option<String> {
        self.0.as_ref().filter(|names| !names.is_empty()).map(all)
    }

    pub fn clue(&self) -> Option<String> {
        self.0.as_ref().map(|_| match self.names() {
            Some(names) => format!("Ingress to the pod is restricted by the NetworkPolicy {names}"),
            None => "No NetworkPolicy restricts ingress to the pod".to_owned(),
        })
    }
}
