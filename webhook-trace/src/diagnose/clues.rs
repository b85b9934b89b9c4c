//! The lines of evidence that every finding has: what each source saw.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    facts::{
        backend::Facts,
        connections::Connection,
        counts::{Counts, Tally},
        coverage::has_lost_detail,
    },
    failures::failure::Failure,
    words::{ago, count, date, inferred, list, observed, place, span},
};
use crate::model::{CallerKind, Clue, Endpoint, Side};

const FEWEST: usize = 3;
const MOST: usize = 6;

/// Surrounds a rule's `own` lines with the common ones. The failures happened at `endpoints`.
pub fn complete(
    facts: &Facts,
    failures: &[&Failure],
    endpoints: &[Endpoint],
    own: Vec<Clue>,
) -> Vec<Clue> {
    let mut clues = traced(facts, failures);
    let reported = [
        reported(facts, failures),
        probed(facts, endpoints),
        counted(facts, !clues.is_empty()),
    ];
    let reported: Vec<_> = reported.into_iter().flatten().collect();
    let room = MOST.saturating_sub(clues.len() + reported.len()).max(2);
    clues.extend(own.into_iter().take(room));
    clues.extend(reported);
    clues.extend(worked(facts, endpoints));
    pad(facts, clues)
}

/// Brings a finding's evidence to a length that reads in ten seconds.
pub fn pad(facts: &Facts, mut clues: Vec<Clue>) -> Vec<Clue> {
    let missing = FEWEST.saturating_sub(clues.len());
    clues.extend(background(facts).into_iter().take(missing));
    clues.truncate(MOST);
    clues
}

/// One line for each pair of outcomes.
fn traced(facts: &Facts, failures: &[&Failure]) -> Vec<Clue> {
    let mut by_outcomes = BTreeMap::<_, Vec<&Connection>>::new();
    for failure in failures {
        if let Some(connection) = failure.connection() {
            let outcomes = [Side::Caller, Side::Webhook].map(|side| {
                let events = connection.events().filter(|event| event.side == side);
                (list(events.map(|event| &event.outcome)), side.clone())
            });
            by_outcomes
                .entry(outcomes)
                .or_default()
                .extend(failure.connections());
        }
    }
    let mut kinds: Vec<_> = by_outcomes.into_iter().collect();
    kinds.sort_by_key(|(_, connections)| Reverse(connections.len()));
    let kinds = kinds.into_iter().take(2);
    kinds
        .map(|(outcomes, all)| traced_line(facts, outcomes, &all))
        .collect()
}

fn traced_line(facts: &Facts, outcomes: [(String, Side); 2], all: &[&Connection]) -> Clue {
    let seen = outcomes.into_iter().filter(|(saw, _)| !saw.is_empty());
    let seen = seen.map(|(saw, side)| {
        let nodes = list(all.iter().filter_map(|it| Some(&it.on(&side)?.node)));
        format!("{saw} at the {side} ({nodes})")
    });
    let addresses = all
        .iter()
        .map(|it| it.endpoint().map(|at| at.address).or(it.main().dialed));
    let is_partial = facts
        .wire
        .views
        .iter()
        .any(|view| has_lost_detail(facts, view));
    let is_identified = all.iter().any(|it| *it.caller() == CallerKind::ApiServer);
    let last = all.iter().map(|it| it.ended()).max().unwrap_or(facts.now());
    observed(format!(
        "{}{}{} to {}: {}, {}{}",
        if is_partial { "At least " } else { "" },
        count(all.len(), "connection"),
        if is_identified {
            ""
        } else {
            " from an unidentified client"
        },
        list(addresses.flatten()),
        seen.collect::<Vec<_>>().join(", "),
        if all.len() == 1 { "" } else { "the last " },
        ago(facts.now(), last)
    ))
}

fn reported(facts: &Facts, failures: &[&Failure]) -> Option<Clue> {
    let report = failures.iter().find_map(|failure| failure.report(facts))?;
    let text = &report.reason.text;
    Some(observed(match report.api_service {
        Some(name) => format!("The APIService {name} is not Available: {text}"),
        None if text.is_empty() => "The pasted error ends before its reason".to_owned(),
        None => format!("The pasted error says: {}", text.trim_end_matches(':')),
    }))
}

fn probed(facts: &Facts, endpoints: &[Endpoint]) -> Option<Clue> {
    let mut probes: Vec<_> = facts.objects.probes.iter().collect();
    probes.retain(|probe| endpoints.iter().any(|at| at.address == probe.endpoint));
    let failed = (probes.iter()).find_map(|it| Some((it.endpoint, it.failure.as_ref()?)));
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

/// Since when the API server has counted.
pub fn period(facts: &Facts, counts: &Counts) -> String {
    let start = if counts.since_creation {
        "the configuration was created"
    } else {
        "it started"
    };
    let (ago, date) = (ago(facts.now(), counts.since), date(counts.since));
    format!("since {start}, {ago} ({date})")
}

fn counted(facts: &Facts, was_traced: bool) -> Option<Clue> {
    let counts = facts.counts.as_ref()?;
    let Tally {
        worked,
        failed,
        slow,
        at_timeout,
        ..
    } = counts.total;
    let calls = count(worked.saturating_add(failed), "call");
    let pace = match slow {
        0 => "all before the timeout".to_owned(),
        _ if at_timeout == failed => "all at the timeout".to_owned(),
        _ if at_timeout == slow => format!("{slow} at the timeout"),
        _ => format!("{slow} after seconds of waiting, until the timeout or another timer"),
    };
    let verdict = match failed {
        0 if worked == 0 && !was_traced => return None,
        0 => format!("no failure in {calls}"),
        _ => format!(
            "{failed} of {calls} to {} as failed, {pace}",
            list(counts.failing.keys())
        ),
    };
    let remark = match counts.recent_since {
        Some(since) if counts.is_rising() => {
            let span = span(facts.now().duration_since(since));
            format!("; {} in the last {span}", counts.recent.failed)
        }
        _ if failed == 0 && was_traced => {
            ". A failed dial is not a failed call: calls take any free connection".to_owned()
        }
        _ => String::new(),
    };
    let (replicas, period) = (count(counts.replicas, "replica"), period(facts, counts));
    Some(observed(format!(
        "The API server ({replicas} read) counts {verdict}, {period}{remark}"
    )))
}

fn worked(facts: &Facts, failed: &[Endpoint]) -> Option<Clue> {
    let others = facts.routable.iter().copied();
    let others = others.filter(|at| !failed.iter().any(|it| it.address == at.address));
    let (endpoint, last) = (others.chain(failed))
        .find_map(|endpoint| Some((endpoint, facts.timeline(Some(endpoint)).last_answer()?)))?;
    let (place, ago) = (place(endpoint), ago(facts.now(), last));
    Some(observed(format!(
        "The latest answer from {place} was {ago}"
    )))
}

fn background(facts: &Facts) -> Vec<Clue> {
    let backend = facts.backend;
    let mut clues = Vec::new();
    if !backend.endpoints.is_empty() {
        let places = list(backend.endpoints.iter().map(place));
        clues.push(observed(format!("{} leads to {places}", backend.name)));
    }
    if backend.webhooks.is_empty() {
        let hosts = facts
            .objects
            .errors
            .iter()
            .filter_map(|it| it.host.as_ref());
        let hosts = list(hosts.map(|(host, port)| format!("{host}:{port}")));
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
    let created = facts.created().map(|created| ago(facts.now(), created));
    clues.extend(created.map(|ago| observed(format!("Its configuration was created {ago}"))));
    clues
}
