//! What could not be seen, and what would show it.

use super::{
    Verdict,
    case::Case,
    deadlock,
    standing::Standing,
    words::{count, date, list as listed},
};
use crate::model::{KnownFrom, Side, Symptom};

pub fn list(case: &Case, verdicts: &[Verdict], strangers: usize) -> Vec<String> {
    let mut spots = Vec::new();
    if case.facts.known_from == KnownFrom::ForeignError {
        spots.push(
            "This cluster has no such webhook, so this rests on the error's text alone. Is it the \
             right context?"
                .to_owned(),
        );
    } else {
        agents(case, &mut spots);
    }
    if case.facts.known_from == KnownFrom::History {
        spots.push(
            "Its objects: no configuration names this backend any more, so this is the agents' \
             history alone"
                .to_owned(),
        );
    }
    counters(case, verdicts, &mut spots);
    if verdicts
        .iter()
        .any(|verdict| verdict.standing() == Standing::Undated)
    {
        spots.push(
            "Whether it still fails: nothing dates the failure. Add --probe, or run this while \
             the write is being retried"
                .to_owned(),
        );
    }
    if case
        .facts
        .errors
        .iter()
        .any(|error| error.reason.symptom == Symptom::Cancelled)
    {
        spots.push(
            "The pasted `context canceled` means that the API server's own client left, or that \
             another webhook denied the request. It says nothing of this webhook"
                .to_owned(),
        );
    }
    if strangers > 0 {
        let connections = count(strangers, "failed connection");
        spots.push(format!(
            "Left out: {connections} from an unidentified client, as the API server shows no such \
             failure"
        ));
    }
    if !case.facts.probes.is_empty() && case.facts.certificates.is_empty() {
        spots.push(
            "The served certificate: the path probe does not check it, and no agent fetched it"
                .to_owned(),
        );
    }
    let unfetched = case
        .facts
        .certificates
        .iter()
        .filter_map(|served| Some((served.endpoint, served.error.as_ref()?)));
    if verdicts.is_empty() || super::rules::certificate::is_in_question(case) {
        spots.extend(
            unfetched.map(|(endpoint, error)| format!("The certificate of {endpoint}: {error}")),
        );
    }
    spots.extend(deadlock::blind_spot(case));
    spots.extend(
        case.facts
            .blind_spots
            .iter()
            .chain(&case.evidence.blind_spots)
            .cloned(),
    );
    let mut seen = std::collections::HashSet::new();
    spots.retain(|spot| seen.insert(spot.clone()));
    spots
}

fn agents(case: &Case, spots: &mut Vec<String>) {
    let (evidence, views) = (case.evidence, &case.wire.views);
    let missing = evidence.agents_missing.iter();
    spots.extend(
        missing.map(|(name, error)| format!("The agent on {name} did not answer: {error}")),
    );
    if evidence.agents.is_empty() {
        spots.push(
            "The wire: no agent was read. One on the webhook's node would tell a firewall from a \
             slow handler, show what listens in the pod, and fetch the served certificate"
                .to_owned(),
        );
        return;
    }
    if !views.iter().any(|view| view.agent.status.runs_api_server) && !case.sees_callers(case.now())
    {
        spots.push(
            "The caller's side: no agent watches this backend beside the API server, so a call \
             that never arrives shows only in its counters, a pasted error or --probe"
                .to_owned(),
        );
    } else if !case.sees_callers(case.now()) {
        spots.push(
            "Part of the caller's side: not every API server has an agent beside it that misses \
             nothing"
                .to_owned(),
        );
    }
    let routable = case.routable();
    let unwatched = routable
        .iter()
        .filter(|endpoint| case.wire.beside(endpoint.address).is_none());
    let unwatched = listed(unwatched.map(|endpoint| {
        endpoint
            .node
            .clone()
            .unwrap_or_else(|| endpoint.address.to_string())
    }));
    if !unwatched.is_empty() {
        spots.push(format!(
            "The webhook's side at {unwatched}: no agent was read there"
        ));
    }

    let matters = |view: &&super::wire::View| {
        view.agent.status.runs_api_server
            || view.backend.endpoints.iter().any(|endpoint| endpoint.local)
            || !view.backend.counts.is_empty()
    };
    let began = super::case::shift(case.start(), case.timeout());
    for view in views.iter().filter(matters) {
        let status = &view.agent.status;
        let doubts = [Side::Caller, Side::Webhook]
            .map(|side| view.doubt(&side, began, evidence.window_start()));
        spots.extend(
            doubts
                .into_iter()
                .flatten()
                .map(|doubt| format!("Some of the wire: {doubt}")),
        );
        if !status.index.synced {
            let since = status
                .index
                .last_sync
                .map(|time| format!(" since {}", date(time)))
                .unwrap_or_default();
            spots.push(format!(
                "The agent on {} has not heard from the API server{since}",
                view.node()
            ));
        }
        spots.extend(
            status
                .blind_spots
                .iter()
                .map(|spot| format!("On {}: {spot}", view.node())),
        );
    }
}

fn counters(case: &Case, verdicts: &[Verdict], spots: &mut Vec<String>) {
    let shared = case.facts.specs.iter().filter(|gate| gate.shares_name);
    let shared = listed(shared.map(|gate| &gate.webhook.name));
    if !shared.is_empty() {
        spots.push(format!(
            "The API server's counters for {shared}: a webhook of another backend has the same \
             name"
        ));
    }
    let Some(calls) = &case.calls else {
        return;
    };
    let (read, known) = (
        case.evidence.replicas.len(),
        case.evidence.cluster.api_server_count(),
    );
    if !calls.complete && shared.is_empty() && read < known {
        spots.push(format!(
            "The counters of {} of {known} API servers: no scrape reached them",
            known - read
        ));
    }
    if verdicts.is_empty() && calls.total.failed > 0 {
        spots.push(format!(
            "When {} failed: the API server counts them {}, and gives no time",
            count(calls.total.failed, "call"),
            calls.period(case.now())
        ));
    }
}
