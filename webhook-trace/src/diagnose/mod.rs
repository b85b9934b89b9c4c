//! From evidence to findings. Pure: no I/O, and no clock but the evidence's own.
//!
//! For each backend, every sign of failure becomes a [`failure::Failure`]. The first rule that
//! claims one names its cause. Failures of one cause make one finding, and whether they still go
//! on makes the status.

mod blind_spots;
mod calls;
mod case;
mod clues;
mod connection;
mod deadlock;
mod failure;
mod impact;
mod rules;
mod standing;
mod status;
#[cfg(test)]
mod tests;
mod wire;
pub mod words;

use std::collections::BTreeMap;

use self::{
    case::Case,
    failure::Failure,
    rules::{Group, Rule},
    standing::Standing,
};
use crate::model::{
    BackendDiagnosis, BackendEvidence, Basis, Cause, Diagnosis, Endpoint, Evidence, FORMAT_VERSION,
    Finding, Symptom,
};

pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let wires = wire::by_backend(evidence);
    let backends = evidence.backends.iter().map(|facts| {
        let wire = wires
            .get(facts.backend.name.as_str())
            .cloned()
            .unwrap_or_default();
        backend(&Case::new(evidence, facts, wire))
    });
    let mut backends: Vec<_> = backends.collect();
    backends.sort_by(|a, b| (&a.status, &a.backend).cmp(&(&b.status, &b.backend)));
    Diagnosis {
        version: FORMAT_VERSION,
        backends,
    }
}

/// Whether the API server would accept the certificates that one backend's pods were seen to
/// serve: the first defect, in words.
pub fn certificate_defect(evidence: &Evidence, facts: &BackendEvidence) -> Option<String> {
    let case = Case::new(evidence, facts, wire::Wire::default());
    case.routable().into_iter().find_map(|endpoint| {
        let defect = match rules::certificate::foresee(&case, endpoint)? {
            Symptom::CertExpired => "is out of date",
            Symptom::CertNameMismatch => "is for another name",
            _ => "is not signed by the caBundle",
        };
        let place = words::place(endpoint);
        Some(format!("the certificate of {place} {defect}"))
    })
}

/// A finding, with where its failures were and whether they go on there.
struct Verdict {
    finding: Finding,
    places: Vec<(Option<Endpoint>, Standing)>,
    failures: usize,
}

impl Verdict {
    fn standing(&self) -> Standing {
        self.places
            .iter()
            .map(|&(_, standing)| standing)
            .min()
            .unwrap_or(Standing::Risk)
    }
}

fn backend(case: &Case) -> BackendDiagnosis {
    let mut failures = failure::collect(case);
    let mut verdicts = judge(case, &failures.all);
    // Failures that were over before the counters rose do not explain that rise.
    let rising = case.calls.as_ref().filter(|calls| calls.is_rising());
    let is_unexplained = rising.is_some_and(|calls| {
        let mut traced = failures.all.iter().filter_map(Failure::connection);
        !traced.any(|connection| calls.may_have_risen_by(connection, case.timeout()))
    });
    let limit = if is_unexplained {
        Standing::Partly
    } else {
        Standing::Over
    };
    let counted = failure::counted(
        case,
        verdicts.iter().any(|verdict| verdict.standing() <= limit),
    );
    if !counted.is_empty() {
        failures.all.extend(counted);
        verdicts = judge(case, &failures.all);
    }

    let risk = deadlock::find(case);
    let status = status::of_backend(case, &verdicts, risk.is_some());
    let endpoints = status::of_endpoints(case, &verdicts);
    let blind_spots = blind_spots::list(case, &verdicts, failures.strangers);
    let mut findings: Vec<_> = verdicts
        .into_iter()
        .map(|verdict| verdict.finding)
        .collect();
    if let Some(deadlock) = risk {
        let place = if status.is_failing() {
            0
        } else {
            findings.len()
        };
        findings.insert(place, deadlock.finding(case, &status, findings.first()));
    }
    BackendDiagnosis {
        backend: case.backend.name.clone(),
        webhooks: case.backend.webhooks.clone(),
        impact: if findings.is_empty() {
            Vec::new()
        } else {
            impact::describe(case, &status)
        },
        status,
        findings,
        endpoints,
        blind_spots,
    }
}

/// Most telling first.
fn judge(case: &Case, failures: &[Failure]) -> Vec<Verdict> {
    let mut groups = BTreeMap::<&Cause, (&Rule, Basis, Vec<&Failure>)>::new();
    for failure in failures {
        let (rule, basis) = rules::claim(case, failure);
        let group = groups
            .entry(&rule.cause)
            .or_insert((rule, Basis::Inferred, Vec::new()));
        group.1 = group.1.clone().min(basis);
        group.2.push(failure);
    }
    let verdicts = groups.into_values().map(|(rule, basis, failures)| {
        let mut by_endpoint = BTreeMap::<_, Vec<_>>::new();
        for &failure in &failures {
            let key = failure
                .endpoint
                .as_ref()
                .map(|endpoint| (endpoint.address, &endpoint.pod));
            by_endpoint.entry(key).or_default().push(failure);
        }
        let places = by_endpoint.values().map(|failures| {
            let standing = standing::of(case, failures);
            let corrected = (rule.present)(case, failures[0]);
            (
                failures[0].endpoint.clone(),
                rules::correct(standing, corrected),
            )
        });
        let places = places.collect();
        let group = Group::new(case, failures);
        let account = (rule.explain)(case, &group);
        let finding = Finding {
            cause: rule.cause.clone(),
            basis,
            summary: account.summary,
            evidence: clues::complete(case, &group, account.clues),
            fix: account.fix,
            timeline: account.timeline,
        };
        Verdict {
            finding,
            places,
            failures: group.failures.len(),
        }
    });
    let mut verdicts: Vec<_> = verdicts.collect();
    verdicts.sort_by_key(|verdict| {
        let is_vague = verdict.finding.cause == Cause::Unexplained;
        (
            verdict.standing().max(Standing::Partly),
            is_vague,
            verdict.standing(),
            std::cmp::Reverse(verdict.failures),
        )
    });
    verdicts
}
