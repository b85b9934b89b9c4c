//! Picks one cause for a failure from all the rules that claim it, and keeps the runners-up.

use super::{
    facts::backend::Facts,
    failures::failure::Failure,
    rules::{
        RULES,
        rule::{Candidate, Specificity},
    },
};
use crate::model::Basis;

pub struct Ranked<'a> {
    pub failure: Failure<'a>,
    pub winner: Candidate,
    pub runners_up: Vec<Candidate>,
}

pub fn rank<'a>(facts: &Facts, failure: Failure<'a>) -> Ranked<'a> {
    let claims = RULES
        .iter()
        .filter_map(|rule| (rule.detect)(facts, &failure));
    let mut claims: Vec<_> = claims.collect();
    claims.sort_by_key(|it| {
        let (basis, entry) = (it.basis.clone(), it.entry);
        (it.is_only_possible, basis, entry.specificity, entry.cause)
    });
    // The fallback claims everything.
    let winner = claims.remove(0);
    // A cause that was seen also accounts for the vaguer ones beneath it.
    claims.retain(|other| {
        other.entry.specificity != Specificity::Fallback
            && (winner.basis != Basis::Observed
                || (!other.is_only_possible && other.entry.specificity <= winner.entry.specificity))
    });
    Ranked {
        failure,
        winner,
        runners_up: claims,
    }
}
