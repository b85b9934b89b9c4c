//! Joins the objects to what only the agents or a pasted error know.

use std::collections::{BTreeMap, HashSet};

use crate::{
    cluster::reference,
    diagnose::facts::counts::is_timing_out,
    evidence::{Question, names, pasted},
    model::{
        AgentEvidence, Backend, BackendEvidence, CaBundle, Destination, Evidence, KnownFrom,
        Reading, ServiceLookup, Webhook, WebhookSpec,
    },
};

/// Adds the backends and endpoints that only agents know: with the API server down, behind a host
/// name, given with `--target`, or deleted since. `complete` says that every configuration was read.
/// Returns those that the question is not about.
pub(super) fn complement(
    evidence: &mut Evidence,
    question: &Question,
    complete: bool,
) -> Vec<BackendEvidence> {
    let (backends, mut known) = (&mut evidence.backends, known(&evidence.agents, complete));
    for facts in &mut *backends {
        let has_own = match &facts.service {
            ServiceLookup::Found(service) => {
                service.endpoints_known && service.external_name.is_none()
            }
            ServiceLookup::Missing => true,
            ServiceLookup::Unknown => !facts.backend.endpoints.is_empty(),
        };
        if let Some(known) = known.remove(&facts.backend.name).filter(|_| !has_own) {
            facts.backend.endpoints = known.backend.endpoints;
        }
    }
    let wants_history = backends.is_empty() && !question.is_about_all();
    known.retain(|_, facts| wants_history || facts.known_from != KnownFrom::History);
    let picked = question.picks(&known.values().chain(&*backends).collect::<Vec<_>>());
    let known = known.into_values().enumerate();
    let (added, others): (Vec<_>, Vec<_>) = known.partition(|(index, _)| picked.contains(index));
    backends.extend(added.into_iter().map(|(_, facts)| facts));
    others.into_iter().map(|(_, facts)| facts).collect()
}

fn known(agents: &[AgentEvidence], complete: bool) -> BTreeMap<String, BackendEvidence> {
    let mut freshest_first: Vec<_> = agents.iter().map(|agent| &agent.status).collect();
    freshest_first.sort_by_key(|it| std::cmp::Reverse((it.index.synced, it.index.last_sync)));
    let mut known = BTreeMap::new();
    for status in freshest_first.into_iter().flat_map(|it| &it.backends) {
        known.entry(status.backend.clone()).or_insert_with(|| {
            let backend = Backend {
                timeout_seconds: status.timeout_seconds,
                service_addresses: status.service_addresses.clone(),
                endpoints: status
                    .endpoints
                    .iter()
                    .map(|it| it.endpoint.clone())
                    .collect(),
                ..bare(&status.backend, &status.webhooks)
            };
            let is_deleted = complete && !status.webhooks.is_empty();
            BackendEvidence::new(
                backend,
                if is_deleted {
                    KnownFrom::History
                } else {
                    KnownFrom::Agent
                },
            )
        });
    }
    for event in agents.iter().flat_map(|agent| &agent.events) {
        if event.is_failure() && !known.contains_key(&event.backend) {
            let backend = bare(&event.backend, &event.webhooks);
            known.insert(
                event.backend.clone(),
                BackendEvidence::new(backend, KnownFrom::History),
            );
        }
    }
    known
}

fn bare(name: &str, webhooks: &[Webhook]) -> Backend {
    let service = (name.split_once('/'))
        .and_then(|(namespace, rest)| Some((namespace, rest.rsplit_once(':')?)));
    let parsed = match service {
        _ if webhooks.is_empty() => None,
        Some((namespace, (service, port))) => {
            reference::service(namespace, service, port.parse().ok())
        }
        None => reference::parse_url(&format!("https://{name}")),
    };
    let name = name.to_owned();
    let destination = parsed.unwrap_or_else(|| Destination::Target { name: name.clone() });
    Backend {
        name,
        webhooks: webhooks.to_vec(),
        ..Backend::bare(destination)
    }
}

/// Gives each error to its backends. One that has none becomes a backend of its own.
pub fn add_errors(backends: &mut Vec<BackendEvidence>, question: &Question, complete: bool) {
    let found = backends.len();
    for error in &question.errors {
        let mut about = pasted::about(error, backends[..found].iter().map(|facts| &facts.backend));
        if about.is_empty() && pasted::names_none(error) && found > 0 {
            // Only the user can say whose it is. Otherwise each backend speaks for itself.
            about.extend((question.name.is_some() && found == 1).then_some(0));
        } else if about.is_empty() {
            let from = if complete {
                KnownFrom::ForeignError
            } else {
                KnownFrom::Error
            };
            let own = BackendEvidence::new(pasted::backend_of(error), from);
            let is_asked = question
                .name
                .as_deref()
                .is_none_or(|name| names::fit(name, &own).is_some() || pasted::names(error, name));
            let same = backends
                .iter()
                .position(|it| it.backend.name == own.backend.name);
            if is_asked {
                about.push(same.unwrap_or(backends.len()));
                backends.extend(same.is_none().then_some(own));
            }
        }
        for index in about {
            backends[index].errors.push(error.clone());
        }
    }
}

/// A write that one of the picked backends delays may also wait for these.
pub(super) fn others_timing_out(evidence: &Evidence, all: &[&BackendEvidence]) -> Vec<WebhookSpec> {
    let is_picked = |name: &str| evidence.backends.iter().any(|it| it.backend.name == name);
    let others = all.iter().filter(|it| !is_picked(&it.backend.name));
    let specs = others.flat_map(|it| &it.specs);
    let specs = specs.filter(|spec| spec.fails_open() && is_timing_out(evidence, spec));
    let specs = specs.map(|spec| WebhookSpec {
        ca_bundle: CaBundle::NotChecked,
        ..spec.clone()
    });
    specs.collect()
}

/// A saved file should hold what was asked about, and nothing else of the cluster.
pub(super) fn keep_only_asked(evidence: &mut Evidence) {
    let backends = || evidence.backends.iter().map(|facts| &facts.backend);
    let names: HashSet<_> = backends().map(|backend| &backend.name).collect();
    for agent in &mut evidence.agents {
        agent
            .status
            .backends
            .retain(|it| names.contains(&it.backend));
        agent.events.retain(|it| names.contains(&it.backend));
        agent.changes.retain(|it| names.contains(&it.backend));
    }
    let webhooks = backends().flat_map(|backend| &backend.webhooks);
    let keys: HashSet<_> = webhooks
        .map(|it| Reading::key(&it.kind, &it.name))
        .collect();
    let rises = evidence.armings.iter_mut().flat_map(|it| &mut it.rises);
    for replica in rises.chain(&mut evidence.replicas) {
        for reading in replica.earlier.iter_mut().chain([&mut replica.latest]) {
            reading.webhooks.retain(|key, _| keys.contains(key));
        }
    }
}
