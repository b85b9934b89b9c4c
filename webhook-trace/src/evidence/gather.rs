//! Asks every source once, and makes one [`Evidence`] of the answers.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, join, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Question,
    agents::{Agent, AgentOptions, Finder, Query, Scope},
    api::{Api, PATIENCE},
    counters,
    objects::{self, Objects},
    pasted, path_probe, readings,
};
use crate::{
    cluster::{Index, KubeOptions},
    model::{
        AgentEvidence, BackendEvidence, CallerKind, EVIDENCE_VERSION, Evidence, KnownFrom, Outcome,
        Reading, Replica, ServedChain,
    },
};

/// Lets both sides report a call that failed just before the command, and counters rise.
const SETTLE: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 16;

/// Where evidence can come from.
pub struct Sources {
    /// Or why there is no cluster to ask.
    pub api: Result<Api, String>,
    pub agents: AgentOptions,
    kubectl_flags: Vec<String>,
}

impl Sources {
    /// Contacts nothing, but may run a credential plugin.
    pub async fn new(kube: &KubeOptions, agents: &AgentOptions) -> Self {
        let file = kube
            .kubeconfig
            .iter()
            .map(|file| format!("--kubeconfig={}", file.display()));
        Self {
            api: kube
                .client()
                .await
                .map(Api::new)
                .map_err(|error| format!("{error:#}")),
            agents: agents.clone(),
            kubectl_flags: file
                .chain(kube.context.iter().map(|name| format!("--context={name}")))
                .collect(),
        }
    }

    /// Fails only if there is nothing at all to go on.
    pub async fn gather(&self, question: &Question) -> Result<Evidence> {
        let began = Instant::now();
        let (api, mut objects) = match self.objects(question).await {
            Ok((api, objects)) => (Some(api), objects),
            Err(why) if self.agents.addresses.is_empty() && question.errors.is_empty() => {
                bail!("{why}")
            }
            Err(why) => (
                None,
                Objects {
                    blind_spots: vec![format!("The cluster's objects and counters: {why}")],
                    ..Objects::default()
                },
            ),
        };

        let (mut replicas, expected) = (Vec::new(), objects.cluster.api_server_count());
        let counting = api.filter(|_| !objects.backends.is_empty());
        let scope = scope(&objects);
        let (counted, agents, ()) = join!(
            async { Some(counters::look(counting?, &mut replicas, expected).await) },
            self.find_agents(api, scope.as_ref()),
            probe_paths(api.filter(|_| question.probe), &mut objects.backends),
        );
        if let Some(Err(why)) = &counted {
            objects
                .blind_spots
                .push(format!("The API server's counters at /metrics: {why}"));
        }
        let agents = agents.unwrap_or_else(|why| {
            objects.blind_spots.push(format!("The agents: {why:#}"));
            Vec::new()
        });

        let recounting = counting.filter(|_| have_failures(&replicas, &objects.backends));
        let since_count = replicas
            .iter()
            .map(|replica| Timestamp::now().duration_since(replica.latest.time))
            .min();
        let rest = since_count
            .filter(|_| recounting.is_some())
            .map(|since| SETTLE.saturating_sub(since.unsigned_abs()));
        if !agents.is_empty() || rest.is_some() {
            sleep_until((began + SETTLE).max(Instant::now() + rest.unwrap_or_default())).await;
        }
        let (time, query) = (Timestamp::now(), query(question, &objects.backends));
        // A second look that fails only leaves the first one undated.
        let (_, (answers, agents_missing)) = join!(
            async {
                Some(counters::look(&recounting?.within(SETTLE), &mut replicas, expected).await)
            },
            readings::read(&agents, &query),
        );
        let (reached, mut agents): (Vec<_>, Vec<_>) = answers.into_iter().unzip();

        let Objects {
            mut backends,
            cluster,
            blind_spots,
            complete,
        } = objects;
        readings::complement(&mut backends, &agents, question, complete);
        add_errors(&mut backends, question, complete);
        let fetches = backends
            .iter_mut()
            .map(|facts| fetch_certificates(facts, &reached, &agents, question.probe));
        stream::iter(fetches)
            .buffer_unordered(AT_ONCE)
            .collect::<()>()
            .await;
        keep_only(&backends, &mut agents, &mut replicas);
        if backends.is_empty() && !complete {
            let missing = agents_missing
                .iter()
                .map(|(name, why)| format!("The agent on {name}: {why}"));
            let unread: Vec<_> = blind_spots.iter().cloned().chain(missing).collect();
            let sought = question.name.as_ref().map_or("webhook".to_owned(), |name| {
                format!("webhook, configuration or backend named {name:?}")
            });
            bail!(
                "found no {sought}, and could not read everything:\n{}",
                unread.join("\n")
            );
        }
        Ok(Evidence {
            version: EVIDENCE_VERSION,
            time,
            window_seconds: question.window.as_secs().try_into().unwrap_or(u32::MAX),
            kubectl_flags: self.kubectl_flags.clone(),
            backends,
            cluster,
            replicas,
            agents,
            agents_missing,
            blind_spots,
        })
    }

    async fn objects(&self, question: &Question) -> Result<(&Api, Objects), String> {
        let api = self.api.as_ref().map_err(String::clone)?;
        let objects = Box::pin(objects::read(api, question, &self.agents.namespace)).await;
        Ok((
            api,
            objects.map_err(|why| format!("cannot read from the API server: {why}"))?,
        ))
    }

    async fn find_agents(&self, api: Option<&Api>, scope: Option<&Scope>) -> Result<Vec<Agent>> {
        let finder = match api {
            _ if !self.agents.addresses.is_empty() => Finder::Direct(self.agents.addresses.clone()),
            Some(api) => Finder::Cluster {
                client: api.client.clone(),
                namespace: self.agents.namespace.clone(),
            },
            None => return Ok(Vec::new()),
        };
        match timeout(PATIENCE, finder.find(scope)).await {
            Ok(agents) => agents,
            Err(_) => bail!("their pods were not listed in time"),
        }
    }
}

/// `None` where the objects do not say which nodes matter.
fn scope(objects: &Objects) -> Option<Scope> {
    let index = Index {
        backends: Vec::new(),
        api_servers: objects.cluster.api_servers.iter().copied().collect(),
    };
    let mut scope = Scope::of(&index, objects.backends.iter().map(|facts| &facts.backend));
    let pods = objects
        .backends
        .iter()
        .flat_map(|facts| facts.pods.iter().flatten());
    scope.nodes.extend(pods.filter_map(|pod| pod.node.clone()));
    (!objects.backends.is_empty()).then_some(scope)
}

fn query(question: &Question, backends: &[BackendEvidence]) -> Query {
    let name = match backends {
        [only] if question.name.is_some() || question.errors.len() == 1 => {
            Some(only.backend.name.clone())
        }
        _ => question.name.clone(),
    };
    Query {
        limit: Some(if name.is_some() { 1000 } else { 200 }),
        name,
        since: Some(question.window),
        ..Query::default()
    }
}

fn have_failures(replicas: &[Replica], backends: &[BackendEvidence]) -> bool {
    let mut webhooks = backends.iter().flat_map(|facts| &facts.backend.webhooks);
    webhooks.any(|webhook| {
        replicas
            .iter()
            .filter_map(|replica| replica.latest.of(webhook))
            .any(|counts| counts.failed() > 0)
    })
}

async fn probe_paths(api: Option<&Api>, backends: &mut [BackendEvidence]) {
    let Some(api) = api else {
        return;
    };
    let probes = backends.iter_mut().map(async |facts| {
        let (probes, spots) = path_probe::probe(api, &facts.backend).await;
        facts.probes = probes;
        facts.blind_spots.extend(spots);
    });
    stream::iter(probes)
        .buffer_unordered(AT_ONCE)
        .collect::<()>()
        .await;
}

/// Gives each error to its backends. One that has none becomes a backend of its own.
pub(super) fn add_errors(backends: &mut Vec<BackendEvidence>, question: &Question, complete: bool) {
    for error in &question.errors {
        let mut about = pasted::about(error, backends.iter().map(|facts| &facts.backend));
        let backend = pasted::backend_of(error);
        let is_asked = question
            .name
            .as_deref()
            .is_none_or(|name| backend.is_named(name) || pasted::names(error, name));
        if about.is_empty() && is_asked {
            about.push(
                backends
                    .iter()
                    .position(|facts| facts.backend.name == backend.name)
                    .unwrap_or_else(|| {
                        backends.push(BackendEvidence::new(
                            backend,
                            if complete {
                                KnownFrom::ForeignError
                            } else {
                                KnownFrom::Error
                            },
                        ));
                        backends.len() - 1
                    }),
            );
        }
        for index in about {
            backends[index].errors.push(error.clone());
        }
    }
}

async fn fetch_certificates(
    facts: &mut BackendEvidence,
    reached: &[Agent],
    agents: &[AgentEvidence],
    always: bool,
) {
    let name = &facts.backend.name;
    let mut events = agents.iter().flat_map(|agent| &agent.events);
    let was_rejected = events.any(|event| {
        event.backend == *name
            && event.outcome == Outcome::TlsCertRejected
            && event.caller.kind != CallerKind::Other
    }) || facts
        .errors
        .iter()
        .any(|error| error.reason.symptom.is_certificate());
    if !(always || was_rejected) {
        return;
    }
    let fetches = reached.iter().zip(agents).map(async |(agent, evidence)| {
        let endpoints = evidence
            .status
            .backends
            .iter()
            .filter(|status| status.backend == *name)
            .flat_map(|status| &status.endpoints);
        let local: Vec<_> = endpoints
            .filter(|known| known.local)
            .map(|known| known.endpoint.address)
            .collect();
        if local.is_empty() {
            return Vec::new();
        }
        readings::certificates(agent, name)
            .await
            .unwrap_or_else(|why| {
                let error = Some(format!(
                    "the agent on {} did not fetch it: {why:#}",
                    evidence.status.node
                ));
                vec![ServedChain {
                    endpoint: local[0],
                    chain: Vec::new(),
                    error,
                }]
            })
    });
    facts.certificates = stream::iter(fetches).buffered(AT_ONCE).concat().await;
}

/// A saved file should hold what was asked about, and nothing else of the cluster.
fn keep_only(backends: &[BackendEvidence], agents: &mut [AgentEvidence], replicas: &mut [Replica]) {
    let names: HashSet<_> = backends.iter().map(|facts| &facts.backend.name).collect();
    for agent in agents {
        agent
            .status
            .backends
            .retain(|status| names.contains(&status.backend));
        agent.events.retain(|event| names.contains(&event.backend));
        agent
            .changes
            .retain(|change| names.contains(&change.backend));
    }
    let webhooks = backends.iter().flat_map(|facts| &facts.backend.webhooks);
    let keys: HashSet<_> = webhooks
        .map(|webhook| Reading::key(&webhook.kind, &webhook.name))
        .collect();
    for reading in replicas
        .iter_mut()
        .flat_map(|replica| [Some(&mut replica.latest), replica.earlier.as_mut()])
        .flatten()
    {
        reading.webhooks.retain(|key, _| keys.contains(key));
    }
}
