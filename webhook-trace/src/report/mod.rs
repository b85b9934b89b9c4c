//! Diagnoses and events, written out for people.

pub mod event;
pub mod markdown;
#[cfg(test)]
mod tests;
pub mod text;

use crate::model::{BackendDiagnosis, Diagnosis, Finding};

/// The backends to tell of in full, and those that get a line each.
fn by_interest(diagnosis: &Diagnosis) -> (Vec<&BackendDiagnosis>, Vec<&BackendDiagnosis>) {
    let is_alone = diagnosis.backends.len() == 1;
    diagnosis
        .backends
        .iter()
        .partition(|backend| is_alone || !backend.findings.is_empty())
}

/// The blind spots that every backend has. With several backends they are told once, at the end.
fn common_blind_spots(diagnosis: &Diagnosis) -> Vec<&String> {
    let [first, rest @ ..] = &diagnosis.backends[..] else {
        return Vec::new();
    };
    let is_common = |spot: &&String| {
        !rest.is_empty()
            && rest
                .iter()
                .all(|backend| backend.blind_spots.contains(spot))
    };
    first.blind_spots.iter().filter(is_common).collect()
}

/// `a.example.io (validating, Fail)`, for the first few.
fn webhooks(backend: &BackendDiagnosis) -> String {
    const MOST: usize = 3;
    let named = backend.webhooks.iter().take(MOST).map(|webhook| {
        format!(
            "{} ({} {}, {})",
            webhook.name, webhook.kind, webhook.configuration, webhook.failure_policy
        )
    });
    let more = backend.webhooks.len().saturating_sub(MOST);
    named
        .chain((more > 0).then(|| format!("and {more} more")))
        .collect::<Vec<_>>()
        .join(", ")
}

pub const NO_WEBHOOKS: &str = "This cluster has no webhooks.\n";
/// Endpoints are listed where there are several, the worst first.
const MOST_ENDPOINTS: usize = 8;

fn endpoints(backend: &BackendDiagnosis) -> Vec<[String; 4]> {
    let mut endpoints: Vec<_> = backend
        .endpoints
        .iter()
        .filter(|_| backend.endpoints.len() > 1)
        .collect();
    endpoints.sort_by_key(|endpoint| &endpoint.status);
    let rows = endpoints.iter().take(MOST_ENDPOINTS).map(|endpoint| {
        let node = endpoint.node.iter().map(|node| format!("on {node}"));
        let place: Vec<_> = endpoint.pod.iter().cloned().chain(node).collect();
        let notes = endpoint
            .cause
            .iter()
            .map(ToString::to_string)
            .chain(endpoint.not_retried.then(|| "not called since".to_owned()))
            .chain((!endpoint.ready).then(|| "gone or not ready".to_owned()));
        [
            endpoint.status.to_string(),
            endpoint.address.to_string(),
            place.join(" "),
            notes.collect::<Vec<_>>().join(", "),
        ]
    });
    let more = endpoints.len().saturating_sub(MOST_ENDPOINTS);
    rows.chain((more > 0).then(|| {
        [
            String::new(),
            format!("and {more} more"),
            String::new(),
            String::new(),
        ]
    }))
    .collect()
}

fn alternatives(finding: &Finding) -> impl Iterator<Item = String> {
    let all = finding.alternatives.iter();
    all.map(|other| format!("{}: {}", other.cause, other.summary))
}
