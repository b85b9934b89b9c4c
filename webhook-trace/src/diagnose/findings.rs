//! Has the winning rules explain themselves.

use super::{
    case::Case,
    clues,
    facts::{backend::Facts, outages},
    failures::failure::Failure,
    rank::Ranked,
    rules::{
        add_up,
        deadlock::{self, Deadlock},
        explanation::Explanation,
        rule::Entry,
        scope::Scope,
        slow::{self, Slow},
    },
    steps::{Gate, Step},
    verdict::Verdict,
    way_out,
};
use crate::model::{Alternative, Basis, Endpoint, Finding, Sharing};

/// One finding for each verdict, and one for each other thing that is wrong.
pub fn explain(case: &Case) -> Vec<Finding> {
    let (facts, verdicts) = (case.facts, &case.verdicts);
    let mut explanations: Vec<_> = verdicts.iter().map(|it| explanation(facts, it)).collect();
    let lead = case.lead().zip(explanations.first_mut());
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
    if let Some((finding, step)) = findings.first_mut().zip(way_out::of(case)) {
        let gate = gate(facts, case.is_failure_observed(), true);
        finding.fix.extend(gate.print(vec![step]));
    }

    let other = |entry, basis, is_current, mut explanation: Explanation| {
        explanation.clues = clues::pad(facts, explanation.clues);
        finding(facts, entry, basis, is_current, explanation)
    };
    findings.extend((case.add_up).map(|it| other(&add_up::ENTRY, it.basis(), true, it.explain())));
    if let Some(slow) = Slow::detect(facts).filter(|_| !case.status.is_failing()) {
        let endpoints = facts.routable.iter().copied().cloned().collect();
        let scope = Scope::new(facts, endpoints, &[], &Basis::Observed, true);
        findings.push(other(
            &slow::ENTRY,
            Basis::Observed,
            false,
            slow.explain(&scope),
        ));
    }
    if let Some(it) = deadlock {
        let place = if it.leads() { 0 } else { findings.len() };
        findings.insert(
            place,
            other(
                &deadlock::ENTRY,
                it.basis(),
                it.is_in_the_way(),
                it.explain(),
            ),
        );
    }
    findings
}

fn gate<'a>(facts: &Facts<'a>, is_observed: bool, is_current: bool) -> Gate<'a> {
    Gate {
        is_observed,
        is_current: is_current && !facts.evidence.is_past,
        kubectl_flags: &facts.evidence.kubectl_flags,
    }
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
    let over = failures.iter().filter(|_| !is_current);
    Finding {
        outages: outages::of(facts, over.flat_map(|it| it.connections()).collect()),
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
    let gate = gate(facts, basis == Basis::Observed, is_current);
    let sharing = explanation.shared.map(|it| Sharing {
        key: it.key,
        summary: it.summary,
        fix: gate.print(it.steps),
    });
    Finding {
        cause: entry.cause,
        basis,
        summary: explanation.summary,
        evidence: explanation.clues,
        fix: gate.print(explanation.steps),
        timeline: explanation.timeline,
        alternatives: Vec::new(),
        outages: Vec::new(),
        is_current,
        sharing,
        hop: entry.hop,
        last_seen: explanation.last_seen,
    }
}
