//! The lines of evidence that every finding has: what each source saw.

use std::collections::BTreeMap;

use super::{
    case::Case,
    connection::Connection,
    failure::{Source, accounts_for},
    rules::Group,
    words::{count, inferred, list, observed, place},
};
use crate::model::{CallerKind, Clue, Side};

const FEWEST: usize = 3;
const MOST: usize = 6;

/// Surrounds a rule's own lines with the common ones.
pub fn complete(case: &Case, group: &Group, own: Vec<Clue>) -> Vec<Clue> {
    let mut clues = traced(case, group);
    let reported: Vec<_> = [
        pasted(case, group),
        probed(case, group),
        counted(case, group),
    ]
    .into_iter()
    .flatten()
    .collect();
    let room = MOST.saturating_sub(clues.len() + reported.len()).max(2);
    clues.extend(own.into_iter().take(room));
    clues.extend(reported);
    clues.extend(worked(case, group));
    pad(case, clues)
}

/// Brings a finding's evidence to a length that reads in ten seconds.
pub fn pad(case: &Case, mut clues: Vec<Clue>) -> Vec<Clue> {
    let missing = FEWEST.saturating_sub(clues.len());
    clues.extend(background(case).into_iter().take(missing));
    clues.truncate(MOST);
    clues
}

/// One line for each pair of outcomes.
fn traced(case: &Case, group: &Group) -> Vec<Clue> {
    let mut by_outcomes = BTreeMap::<_, Vec<&Connection>>::new();
    for connection in group.connections() {
        by_outcomes
            .entry((
                outcomes(connection, &Side::Caller),
                outcomes(connection, &Side::Webhook),
            ))
            .or_default()
            .push(connection);
    }
    let mut kinds: Vec<_> = by_outcomes.into_iter().collect();
    kinds.sort_by_key(|(_, connections)| std::cmp::Reverse(connections.len()));
    let is_partial = case
        .wire
        .views
        .iter()
        .any(|view| view.has_lost_detail(case.evidence.window_start()));
    let more = if is_partial { "At least " } else { "" };
    let line = |((at_caller, at_webhook), connections): ((String, String), Vec<&Connection>)| {
        let side = |side: Side, saw: String| {
            let nodes = list(
                connections
                    .iter()
                    .filter_map(|c| c.on(&side))
                    .map(|event| &event.node),
            );
            (!saw.is_empty()).then(|| format!("{saw} at the {side} ({nodes})"))
        };
        let saw: Vec<_> = [
            side(Side::Caller, at_caller),
            side(Side::Webhook, at_webhook),
        ]
        .into_iter()
        .flatten()
        .collect();
        let to = list(
            connections
                .iter()
                .filter_map(|c| c.endpoint())
                .map(|endpoint| endpoint.address),
        );
        let to = if to.is_empty() {
            list(connections.iter().filter_map(|c| c.main().dialed))
        } else {
            to
        };
        let is_identified = connections
            .iter()
            .any(|c| *c.caller() == CallerKind::ApiServer);
        let from = if is_identified {
            ""
        } else {
            " from an unidentified client"
        };
        let last = connections
            .iter()
            .map(|c| c.ended())
            .max()
            .unwrap_or(case.now());
        let when = if connections.len() == 1 {
            ""
        } else {
            "the last "
        };
        observed(format!(
            "{more}{}{from} to {to}: {}, {when}{}",
            count(connections.len(), "connection"),
            saw.join(", "),
            case.ago(last)
        ))
    };
    kinds.into_iter().take(2).map(line).collect()
}

fn outcomes(connection: &Connection, side: &Side) -> String {
    list(
        connection
            .events()
            .filter(|event| event.side == *side)
            .map(|event| &event.outcome),
    )
}

fn pasted(case: &Case, group: &Group) -> Option<Clue> {
    let own = group
        .failures
        .iter()
        .find_map(|failure| match failure.source {
            Source::Pasted(error) => Some(error),
            _ => None,
        });
    let mut errors = case.facts.errors.iter();
    let error = own.or_else(|| {
        errors.find(|error| {
            group
                .failures
                .iter()
                .any(|failure| accounts_for(failure, error.reason.symptom))
        })
    })?;
    Some(observed(format!(
        "The pasted error says: {}",
        error.reason.text
    )))
}

fn probed(case: &Case, group: &Group) -> Option<Clue> {
    let probes = case.facts.probes.iter();
    let probes: Vec<_> = probes
        .filter(|probe| {
            group
                .endpoints
                .iter()
                .any(|at| at.address == probe.endpoint)
        })
        .collect();
    let failed = probes
        .iter()
        .find_map(|probe| Some((probe.endpoint, probe.failure.as_ref()?)));
    Some(observed(match failed {
        Some((endpoint, reason)) => format!(
            "The API server's probe of {endpoint} failed just now: {}",
            reason.text
        ),
        None if probes.is_empty() => return None,
        None => format!(
            "The API server's probe of {} was answered just now",
            list(probes.iter().map(|probe| probe.endpoint))
        ),
    }))
}

fn counted(case: &Case, group: &Group) -> Option<Clue> {
    let was_traced = group.connections().next().is_some();
    let calls = case.calls.as_ref();
    let calls =
        calls.filter(|calls| calls.total.failed > 0 || calls.total.worked > 0 || was_traced)?;
    let mut clue = calls.clue(case.now());
    if calls.total.failed == 0 && was_traced {
        clue.text
            .push_str(". A failed dial is not a failed call: calls take any free connection");
    }
    Some(clue)
}

fn worked(case: &Case, group: &Group) -> Option<Clue> {
    let mut others = case.routable();
    others.retain(|endpoint| {
        !group
            .endpoints
            .iter()
            .any(|failed| failed.address == endpoint.address)
    });
    let mut candidates = others.into_iter().chain(group.endpoints.iter().copied());
    let (endpoint, last) = candidates
        .find_map(|endpoint| Some((endpoint, case.wire.last_answer(Some(endpoint.address))?)))?;
    Some(observed(format!(
        "The latest answer from {} was {}",
        place(endpoint),
        case.ago(last)
    )))
}

fn background(case: &Case) -> Vec<Clue> {
    let backend = case.backend;
    let mut clues = Vec::new();
    if !backend.endpoints.is_empty() {
        clues.push(observed(format!(
            "{} leads to {}",
            backend.name,
            list(backend.endpoints.iter().map(place))
        )));
    }
    if backend.webhooks.is_empty() {
        let hosts = list(
            case.facts
                .errors
                .iter()
                .filter_map(|error| error.host.as_ref())
                .map(|(host, port)| format!("{host}:{port}")),
        );
        clues.extend(
            (!hosts.is_empty()).then(|| observed(format!("The API server called {hosts}"))),
        );
        clues.push(inferred("Nothing but the error's text was in view"));
    } else {
        let names = list(backend.webhooks.iter().map(|webhook| &webhook.name));
        clues.push(observed(format!(
            "It serves {names}, with a timeout of {} s",
            backend.timeout_seconds
        )));
    }
    clues.extend(case.created().map(|created| {
        observed(format!(
            "Its configuration was created {}",
            case.ago(created)
        ))
    }));
    clues
}
