//! What would go wrong in an upgrade, a reboot or the next weeks. Pure, as the diagnosis is.

mod certificate;
mod network;
mod placement;
mod recovery;
mod service;
mod subject;
#[cfg(test)]
mod tests;
mod timing;

use std::cmp::Reverse;

use self::subject::{Found, Subject};
use super::{diagnose, facts_of, words::list};
use crate::model::{Audit, BackendEvidence, Budget, Evidence, FORMAT_VERSION, Risk, Severity};

type Detect = fn(&Subject) -> Option<Found>;

/// Of equally severe risks, the earlier is listed first.
const CHECKS: [(&str, Detect); 15] = [
    ("left_behind", service::left_behind),
    ("port_missing", service::port_missing),
    ("kubelet_port", network::kubelet_port),
    ("selector_too_broad", service::selector_too_broad),
    ("cert_expiring", certificate::expiring),
    ("network_policy", network::policy),
    ("gates_recovery", recovery::gated),
    ("single_replica", placement::single_replica),
    ("single_node", placement::single_node),
    ("budget_blocks_drain", placement::budget_blocks_drain),
    ("no_disruption_budget", placement::no_budget),
    ("no_readiness_probe", service::no_readiness_probe),
    ("timeouts_add_up", timing::add_up),
    ("slow_responses", timing::slow),
    ("long_timeout", timing::long_timeout),
];
/// Raised only if no other check says why calls fail.
const FAILING: &str = "failing_now";

pub fn checks() -> impl Iterator<Item = &'static str> {
    CHECKS.into_iter().map(|(name, _)| name).chain([FAILING])
}

pub struct Input<'a> {
    pub evidence: &'a Evidence,
    /// Unset if they could not be read.
    pub budgets: Option<&'a [Budget]>,
    /// It comes from a cluster, and not from manifests.
    pub is_live: bool,
}

pub fn audit(input: &Input, is_skipped: impl Fn(&str, &BackendEvidence) -> bool) -> Audit {
    let (evidence, all) = (input.evidence, facts_of(input.evidence));
    let diagnosis = input.is_live.then(|| diagnose(evidence));
    let add_ups = timing::worst_cases(evidence);
    let (mut risks, mut muted, mut subjects) = (Vec::new(), 0, Vec::new());
    for facts in all.iter().filter(|it| !it.objects.specs.is_empty()) {
        let subject = Subject::new(facts, input.budgets, input.is_live, &add_ups);
        let found = CHECKS
            .iter()
            .filter_map(|(check, detect)| Some((*check, detect(&subject)?)));
        let mut found: Vec<_> = found.collect();
        let mut told = diagnosis.iter().flat_map(|it| &it.backends);
        let told = told.find(|it| it.backend == facts.backend.name);
        if let Some(told) = told.filter(|_| !found.iter().any(|it| it.1.fails_calls)) {
            found.splice(
                ..0,
                service::failing(&subject, told).map(|it| (FAILING, it)),
            );
        }
        for (check, found) in found {
            let mut annotated = facts.objects.specs.iter().flat_map(|it| &it.muted);
            if annotated.any(|it| it == check) || is_skipped(check, facts.objects) {
                muted += 1;
                continue;
            }
            let most = if subject.is_platforms() {
                Severity::Medium
            } else {
                Severity::High
            };
            risks.push(Risk {
                check,
                severity: found.severity.min(most),
                backend: facts.backend.name.clone(),
                summary: found.summary,
                fix: found.fix,
            });
        }
        subjects.push(subject);
    }
    risks.sort_by_key(|it| Reverse(it.severity));
    Audit {
        version: FORMAT_VERSION,
        risks,
        muted,
        backends: subjects.len(),
        blind_spots: blind_spots(evidence, &subjects),
    }
}

fn blind_spots(evidence: &Evidence, subjects: &[Subject]) -> Vec<String> {
    let mut spots = evidence.blind_spots.clone();
    for subject in subjects {
        let (objects, name) = (subject.facts.objects, &subject.facts.backend.name);
        let mut own = objects.blind_spots.clone();
        own.extend(recovery::undecided(subject));
        let annotated = objects.specs.iter().flat_map(|it| &it.muted);
        let unknown = list(annotated.filter(|it| !checks().any(|check| check == *it)));
        own.extend(
            (!unknown.is_empty())
                .then(|| format!("Its annotation mutes {unknown}, and there is no such check")),
        );
        spots.extend(own.iter().map(|spot| format!("{name}: {spot}")));
    }
    let unfetched = subjects.iter().filter(|it| certificate::is_unseen(it));
    let unfetched = list(unfetched.map(|it| &it.facts.backend.name));
    spots.extend((!unfetched.is_empty()).then(|| {
        format!("When the certificate served by {unfetched} expires: no agent beside its pods fetched it")
    }));
    spots
}
