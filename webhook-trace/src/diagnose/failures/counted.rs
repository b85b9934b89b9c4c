//! Failures that only the API server's counters tell of.

use super::failure::{Failure, Source};
use crate::{
    diagnose::facts::{
        backend::Facts,
        verdicts::{Dating, date_http_errors, date_other_failures},
    },
    model::Symptom,
};

/// `is_explained` says that another source accounts for calls that got no answer.
pub fn counted(facts: &Facts, is_explained: bool) -> Vec<Failure<'static>> {
    let Some(counts) = &facts.counts else {
        return Vec::new();
    };
    let tally = counts.telling();
    let unanswered = tally.failed.saturating_sub(tally.http_errors());
    let other_dating = date_other_failures(facts, counts);
    // Failures that are known to be recent were answers, and so took no timeout.
    let other = if tally.slow > 0 && (counts.is_rising() || other_dating != Dating::Current) {
        Symptom::Timeout
    } else {
        Symptom::FailedAtOnce
    };
    let kinds = [
        (tally.failed > 0 && tally.http_errors() > 0)
            .then(|| (Symptom::BadAnswer, date_http_errors(facts, counts))),
        (unanswered > 0 && !is_explained).then_some((other, other_dating)),
    ];
    // Nearly every webhook has failed at some time in an API server's life.
    let has_never_worked = counts.failing.values().any(|&worked| !worked);
    let are_recent = counts.is_rising() || counts.dated || has_never_worked;
    let kinds = kinds.into_iter().flatten();
    kinds
        .filter(|&(_, dating)| are_recent || dating != Dating::Old)
        .map(|(symptom, dating)| Failure::new(symptom, None, Source::Counters(dating)))
        .collect()
}
