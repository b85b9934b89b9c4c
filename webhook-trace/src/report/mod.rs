//! Diagnoses and events, written out for people.

pub mod audit;
pub mod chain;
pub mod event;
mod layout;
pub mod markdown;
#[cfg(test)]
mod tests;
pub mod text;

pub use self::layout::Layout;
use crate::model::{BackendDiagnosis, Finding, FixStep, Opening};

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

/// A step, or the rows of a table.
enum Piece<'a> {
    Step(&'a FixStep),
    Table(Vec<[String; 3]>),
}

fn pieces(steps: &[FixStep]) -> impl Iterator<Item = Piece<'_>> {
    let opening = |step: &FixStep| match step {
        FixStep::Opening(opening) => Some(Opening::cells(opening)),
        _ => None,
    };
    let runs = steps.chunk_by(move |a, b| opening(a).is_some() && opening(b).is_some());
    runs.map(move |run| match opening(&run[0]) {
        Some(_) => Piece::Table(run.iter().filter_map(opening).collect()),
        None => Piece::Step(&run[0]),
    })
}
