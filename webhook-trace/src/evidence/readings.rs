//! Reads the agents, and fills in from them what the API server could not say.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;

use super::{
    Question,
    agents::{Agent, Query, ask_all_within},
};
use crate::{
    cluster::reference,
    model::{
        AgentEvidence, AgentStatus, Backend, BackendEvidence, Destination, KnownFrom,
        ServiceLookup, Webhook,
    },
};

/// Below this, a difference between two clocks cannot be told from the time that a request takes.
const SKEW: SignedDuration = SignedDuration::from_millis(250);

pub async fn within<T>(time_limit: Duration, read: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(time_limit, read)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer in {:.1} s", time_limit.as_secs_f32())))
}

/// A first word with each agent, which finds the silent ones while other sources are waited for.
#[derive(Default)]
pub struct RollCall {
    pub present: Vec<Agent>,
    /// What each of those said, and when by our clock.
    pub statuses: Vec<(Timestamp, AgentStatus)>,
    pub missing: BTreeMap<String, String>,
}

pub async fn call_roll(agents: &[Agent], name: Option<&str>, time_limit: Duration) -> RollCall {
    let answers = ask_all_within(time_limit, agents, async |agent, left| {
        let status = within(left, agent.status(name)).await?;
        Ok((Timestamp::now(), status))
    });
    let mut roll = RollCall::default();
    for (agent, answer) in agents.iter().zip(answers.await) {
        match answer {
            Ok(status) => {
                roll.present.push(agent.clone());
                roll.statuses.push(status);
            }
            Err(why) => drop(roll.missing.insert(agent.label.clone(), format!("{why:#}"))),
        }
    }
    roll
}

/// Those that answered, and by name why the others did not.
pub async fn read(
    agents: &[Agent],
    query: &Query,
    time_limit: Duration,
) -> (Vec<(Agent, AgentEvidence)>, BTreeMap<String, String>) {
    let (mut answers, mut missing) = (Vec::<(Agent, AgentEvidence)>::new(), BTreeMap::new());
    let reads = ask_all_within(time_limit, agents, |agent, left| {
        read_one(agent, query, left)
    });
    for (agent, answer) in agents.iter().zip(reads.await) {
        match answer {
            // Two agents on a node would have every connection counted twice.
            Ok((answer, _))
                if answers
                    .iter()
                    .any(|(_, known)| known.status.node == answer.status.node) => {}
            Ok((answer, _)) => answers.push((agent.clone(), answer)),
            Err(why) => drop(missing.insert(agent.label.clone(), format!("{why:#}"))),
        }
    }
    (answers, missing)
}

/// Also returns the cursor that its events end at.
pub async fn read_one(
    agent: &Agent,
    query: &Query,
    time_limit: Duration,
) -> Result<(AgentEvidence, String)> {
    within(time_limit, read_patiently(agent, query)).await
}

async fn read_patiently(agent: &Agent, query: &Query) -> Result<(AgentEvidence, String)> {
    // The counts come first, so that one without its event means that the event is lost.
    let asked = Timestamp::now();
    let status = agent.status(query.name.as_deref()).await?;
    let error = status
        .time
        .clamp(asked, Timestamp::now().max(asked))
        .duration_since(status.time);
    let (events, cursor) = agent.events(query).await?;
    let changes = agent.changes(query).await?;
    let mut evidence = AgentEvidence {
        status,
        events,
        changes,
    };

    if let Some(limit) = query.limit {
        evidence.note_not_fetched(limit);
    }
    if error.abs() > SKEW {
        shift(&mut evidence, error);
    }
    Ok((evidence, cursor))
}

/// Moves every time to our clock.
pub fn shift(agent: &mut AgentEvidence, by: SignedDuration) {
    let status = &mut agent.status;
    let mut times = vec![&mut status.time, &mut status.started];
    times.extend(
        status
            .index
            .last_sync
            .iter_mut()
            .chain(&mut status.losses.last_missed)
            .chain(&mut status.losses.last_blind)
            .chain(&mut status.losses.last_unplaced),
    );
    for dropped in status.datapaths.iter_mut().flat_map(|on| &mut on.dropped) {
        times.extend([&mut dropped.first, &mut dropped.last]);
    }
    let mut listeners = Vec::new();
    for backend in &mut status.backends {
        times.push(&mut backend.watched_since);
        times.extend(
            backend
                .answers
                .iter_mut()
                .flat_map(|answers| [&mut answers.first, &mut answers.last]),
        );
        for loss in backend.losses.iter_mut().flatten() {
            times.extend([&mut loss.first, &mut loss.last]);
        }
        for endpoint in &mut backend.endpoints {
            times.push(&mut endpoint.watched_since);
            listeners.extend(endpoint.listeners.iter_mut().flatten());
        }
    }
    for change in &mut agent.changes {
        times.push(&mut change.time);
        listeners.extend(&mut change.listeners);
    }
    times.extend(
        listeners
            .into_iter()
            .filter_map(|listener| listener.since.as_mut()),
    );
    times.extend(agent.events.iter_mut().map(|event| &mut event.time));
    for time in times {
        *time = time.checked_add(by).unwrap_or(*time);
    }
}

/// Adds the backends and endpoints that only agents know: with the API server down, behind a host
/// name, given with `--target`, or deleted since. `complete` says that every configuration was read.
pub fn complement(
    backends: &mut Vec<BackendEvidence>,
    agents: &[AgentEvidence],
    question: &Question,
    complete: bool,
) {
    let mut known = BTreeMap::new();
    for event in agents
        .iter()
        .flat_map(|agent| &agent.events)
        .filter(|event| event.is_failure())
    {
        known
            .entry(&event.backend)
            .or_insert_with(|| (bare(&event.backend, &event.webhooks), KnownFrom::History));
    }
    let mut freshest_last: Vec<_> = agents.iter().map(|agent| &agent.status).collect();
    freshest_last.sort_by_key(|status| (status.index.synced, status.index.last_sync));
    for status in freshest_last
        .into_iter()
        .flat_map(|status| &status.backends)
    {
        let backend = Backend {
            timeout_seconds: status.timeout_seconds,
            service_addresses: status.service_addresses.clone(),
            endpoints: status
                .endpoints
                .iter()
                .map(|known| known.endpoint.clone())
                .collect(),
            ..bare(&status.backend, &status.webhooks)
        };
        let is_deleted = complete && !status.webhooks.is_empty();
        known.insert(
            &status.backend,
            (
                backend,
                if is_deleted {
                    KnownFrom::History
                } else {
                    KnownFrom::Agent
                },
            ),
        );
    }

    for facts in &mut *backends {
        let has_own = match &facts.service {
            ServiceLookup::Found(service) => {
                service.endpoints_known && service.external_name.is_none()
            }
            ServiceLookup::Missing => true,
            ServiceLookup::Unknown => !facts.backend.endpoints.is_empty(),
        };
        if let Some((backend, _)) = known.get(&facts.backend.name).filter(|_| !has_own) {
            facts.backend.endpoints.clone_from(&backend.endpoints);
        }
    }
    let wants_history =
        backends.is_empty() && (question.name.is_some() || !question.errors.is_empty());
    known.retain(|&name, (_, from)| {
        (wants_history || *from != KnownFrom::History)
            && !backends.iter().any(|facts| facts.backend.name == *name)
    });
    let candidates: Vec<_> = backends
        .iter()
        .map(|facts| &facts.backend)
        .chain(known.values().map(|(backend, _)| backend))
        .collect();
    let (picked, held) = (question.picks(&candidates), backends.len());
    let added = known
        .into_values()
        .enumerate()
        .filter(|(index, _)| picked.contains(&(held + index)));
    backends.extend(added.map(|(_, (backend, from))| BackendEvidence::new(backend, from)));
}

fn bare(name: &str, webhooks: &[Webhook]) -> Backend {
    let parsed = match name
        .split_once('/')
        .and_then(|(namespace, rest)| Some((namespace, rest.rsplit_once(':')?)))
    {
        _ if webhooks.is_empty() => None,
        Some((namespace, (service, port))) => {
            reference::service(namespace, service, port.parse().ok())
        }
        None => reference::parse_url(&format!("https://{name}")),
    };
    Backend {
        name: name.to_owned(),
        destination: parsed.unwrap_or_else(|| Destination::Target {
            name: name.to_owned(),
        }),
        webhooks: webhooks.to_vec(),
        timeout_seconds: reference::DEFAULT_TIMEOUT_SECONDS,
        service_addresses: Vec::new(),
        endpoints: Vec::new(),
    }
}
