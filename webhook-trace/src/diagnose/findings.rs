//! Has the winning rules explain themselves.

use super::{
    clues,
    facts::backend::Facts,
    failures::failure::Failure,
    rank::Ranked,
    rules::{
        deadlock::{self, Deadlock},
        explanation::Explanation,
        rule::Entry,
        scope::Scope,
    },
    steps::{Gate, Step},
    verdict::Verdict,
};
use crate::model::{Alternative, Basis, Endpoint, Finding};

/// One finding for each verdict, and one for a deadlock. `is_failing` is of the whole backend.
pub fn explain(facts: &Facts, verdicts: &[Verdict], is_failing: bool) -> Vec<Finding> {
    let mut explanations: Vec<_> = verdicts.iter().map(|it| explanation(facts, it)).collect();
    let lead = verdicts.first().zip(explanations.first_mut());
    let lead = lead.filter(|(verdict, _)| is_failing && verdict.state().is_current());
    let outage = lead
        .as_ref()
        .map(|(verdict, explanation)| deadlock::Outage {
            cause: verdict.cause(),
            basis: verdict.best().winner.basis.clone(),
            repairs: explanation.repairs.clone(),
        });
    let deadlock = Deadlock::detect(facts, outage);
    let warning = deadlock.as_ref().and_then(Deadlock::warning);
    if let Some(((_, explanation), warning)) = lead.zip(warning) {
        explanation.steps.insert(0, Step::Advice(warning));
    }
    let findings = verdicts.iter().zip(explanations);
    let findings = findings.map(|(verdict, explanation)| of_verdict(facts, verdict, explanation));
    let mut findings: Vec<_> = findings.collect();
    if let Some(deadlock) = deadlock {
        let mut explanation = deadlock.explain();
        explanation.clues = clues::pad(facts, explanation.clues);
        let (basis, is_current) = (deadlock.basis(), deadlock.is_in_the_way());
        let finding = finding(facts, &deadlock::ENTRY, basis, is_current, explanation);
        let place = if deadlock.leads() { 0 } else { findings.len() };
        findings.insert(place, finding);
    }
    findings
}

/// Where the verdict's failures happened, or may have.
fn places(facts: &Facts, verdict: &Verdict) -> Vec<Endpoint> {
    let mut endpoints = Vec::<Endpoint>::new();
    for occurrence in verdict.telling() {
        for endpoint in occurrence
            .endpoint
            .map_or_else(|| facts.routable.clone(), |at| vec![at])
        {
            if !endpoints.iter().any(|known| known.is_same(endpoint)) {
                endpoints.push(endpoint.clone());
            }
        }
    }
    if endpoints.is_empty() && facts.service().is_none() {
        let report = verdict.best().failure.report(facts);
        endpoints.extend(
            report
                .and_then(|it| it.pod_address(facts.backend))
                .map(Endpoint::bare),
        );
    }
    endpoints
}

fn scope(facts: &Facts, verdict: &Verdict, failures: &[&Failure], basis: &Basis) -> Scope {
    let is_current = verdict.state().is_current();
    Scope::new(facts, places(facts, verdict), failures, basis, is_current)
}

fn explanation(facts: &Facts, verdict: &Verdict) -> Explanation {
    let winner = &verdict.best().winner;
    (winner.explain)(&scope(facts, verdict, &verdict.failures(), &winner.basis))
}

fn of_verdict(facts: &Facts, verdict: &Verdict, mut explanation: Explanation) -> Finding {
    let Ranked {
        winner, runners_up, ..
    } = verdict.best();
    let (failures, endpoints) = (verdict.failures(), places(facts, verdict));
    explanation.clues = clues::complete(facts, &failures, &endpoints, explanation.clues);
    let alternatives = runners_up.iter().map(|other| {
        let mut scope = scope(facts, verdict, &failures, &other.basis);
        if !other.endpoints.is_empty() {
            scope.endpoints.clone_from(&other.endpoints);
        }
        Alternative {
            cause: other.entry.cause,
            summary: (other.explain)(&scope).summary,
        }
    });
    let (basis, is_current) = (winner.basis.clone(), verdict.state().is_current());
    Finding {
        alternatives: alternatives.collect(),
        ..finding(facts, winner.entry, basis, is_current, explanation)
    }
}

fn finding(
    facts: &Facts,
    entry: &Entry,
    basis: Basis,
    is_current: bool,
    explanation: Explanation,
) -> Finding {
    let gate = Gate {
        is_observed: basis == Basis::Observed,
        is_current,
        kubectl_flags: &facts.evidence.kubectl_flags,
    };
    Finding {
        cause: entry.cause,
        basis,
        summary: explanation.summary,
        evidence: explanation.clues,
        fix: gate.print(explanation.steps),
        timeline: explanation.timeline,
        alternatives: Vec::new(),
        hop: entry.hop,
        last_seen: explanation.last_seen,
    }
}
