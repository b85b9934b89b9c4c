//! Failures that only the API server's own words tell of.

use super::failure::{Failure, Source};
use crate::diagnose::facts::backend::Facts;

/// Those that the `known` failures do not account for.
pub fn reported<'a>(facts: &Facts<'a>, known: &[&Failure]) -> Vec<Failure<'a>> {
    let reports = facts.reports.iter().filter_map(|&report| {
        let symptom = report.reason.symptom;
        let mut routable = facts.routable.iter().copied();
        let endpoint = routable.find(|endpoint| Some(endpoint.address) == report.address);
        let is_new = !known.iter().any(|failure| failure.accounts_for(symptom));
        is_new.then(|| Failure::new(symptom, endpoint, Source::Reported(report)))
    });
    reports.collect()
}
