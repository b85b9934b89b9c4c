//! From evidence to findings. Pure: no I/O, and no clock but the evidence's own.
//!
//! ```text
//! facts → failures → every rule detects → rank → status → the winners explain
//! ```
//!
//! A module imports only from those before it in that line.

mod blind_spots;
mod clues;
mod endpoints;
pub mod facts;
mod failures;
mod findings;
mod impact;
pub mod manual;
mod rank;
mod rules;
mod status;
mod steps;
#[cfg(test)]
pub mod tests;
mod unanswered;
mod verdict;
pub mod words;

pub use self::unanswered::Unanswered;
use self::{
    facts::{backend::Facts, wire},
    rules::deadlock::Deadlock,
    verdict::Verdict,
};
use crate::model::{BackendDiagnosis, Diagnosis, Evidence, FORMAT_VERSION, KnownFrom, Status};

pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let mut backends = each_backend(evidence, backend);
    backends.sort_by(|a, b| (&a.status, &a.backend).cmp(&(&b.status, &b.backend)));
    Diagnosis {
        version: FORMAT_VERSION,
        backends,
    }
}

/// The backends of which the nodes' interfaces could tell more.
pub fn unanswered(evidence: &Evidence) -> Vec<Unanswered> {
    let all = each_backend(evidence, unanswered::of);
    all.into_iter().flatten().collect()
}

fn each_backend<T>(evidence: &Evidence, ask: fn(&Facts) -> T) -> Vec<T> {
    let wires = wire::by_backend(evidence);
    let answers = evidence.backends.iter().map(|objects| {
        let wire = wires.get(objects.backend.name.as_str());
        ask(&Facts::new(
            evidence,
            objects,
            wire.cloned().unwrap_or_default(),
        ))
    });
    answers.collect()
}

fn backend(facts: &Facts) -> BackendDiagnosis {
    let (failures, strangers) = verdict::collect(facts);
    let verdicts = verdict::judge(facts, &failures);
    let has_risk = verdicts.is_empty() && Deadlock::detect(facts, None).is_some();
    // An error that names no cause, with no cluster to look at, tells nothing.
    let tells_nothing =
        facts.objects.known_from == KnownFrom::Error && verdicts.iter().all(Verdict::is_vague);
    let status = if tells_nothing {
        Status::Unknown
    } else {
        status::of_backend(&endpoints::summary(facts, &verdicts, has_risk))
    };
    let findings = findings::explain(facts, &verdicts, status.is_failing());
    BackendDiagnosis {
        backend: facts.backend.name.clone(),
        webhooks: facts.backend.webhooks.clone(),
        impact: if findings.is_empty() {
            Vec::new()
        } else {
            impact::describe(facts, &status)
        },
        status,
        findings,
        endpoints: endpoints::diagnose(facts, &verdicts),
        blind_spots: blind_spots::list(facts, &verdicts, strangers),
    }
}
