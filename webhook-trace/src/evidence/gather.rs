//! Asks every source once, and makes one [`Evidence`] of the answers.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail};
use futures::{StreamExt, join, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    AT_ONCE, Question, Sources,
    agents::Query,
    api::{Api, SOURCE_TIMEOUT},
    certificates, counters,
    objects::Objects,
    pasted, path_probe, readings,
};
use crate::model::{
    AgentEvidence, AgentStatus, BackendEvidence, Evidence, KnownFrom, Reading, Replica,
};

/// Lets both sides report a call that failed just before the command, and counters rise.
const SETTLE: Duration = Duration::from_secs(1);
/// Leaves time to start, diagnose and print within five seconds.
const ANSWER_BY: Duration = Duration::from_millis(4600);
/// For a sound agent on a slow link: to be read, and to fetch a certificate after that.
const TO_READ: Duration = Duration::from_secs(2);
const TO_FETCH: Duration = Duration::from_millis(500);

impl Sources {
    /// Fails only if there is nothing at all to go on.
    pub async fn gather(&self, question: &Question) -> Result<Evidence> {
        self.gather_with(question, async |_| ()).await
    }

    /// `meanwhile` gets what the agents said first, and when. It has ended before they are read.
    pub async fn gather_with(
        &self,
        question: &Question,
        meanwhile: impl AsyncFnOnce(&[(Timestamp, AgentStatus)]),
    ) -> Result<Evidence> {
        let began = Instant::now();
        // These scrapes get new connections, and so perhaps other replicas than later ones do.
        let mut replicas = Vec::new();
        let (first_look, objects) = join!(
            async {
                let looked = counters::look(self.api.as_ref().ok()?, &mut replicas, 1).await;
                Some((looked, began.elapsed() < SETTLE))
            },
            self.objects(question),
        );
        let (api, mut objects) = match objects {
            Ok(objects) => (self.api.as_ref().ok(), objects),
            Err(why) if self.agents.addresses.is_empty() && question.errors.is_empty() => {
                bail!("{why}")
            }
            Err(why) => (None, Objects::unread(&why)),
        };

        let expected = objects.cluster.api_server_count();
        let counting = api.filter(|_| !objects.backends.is_empty());
        let scope = objects.scope();
        let (uncounted, roll, ()) = join!(
            async {
                match (counting?, first_look?) {
                    (_, (Err(why), _)) => Some(why),
                    (api, (Ok(()), was_quick)) => {
                        if was_quick || replicas.len() < expected {
                            let _ =
                                counters::look(&api.within(SETTLE), &mut replicas, expected).await;
                        }
                        None
                    }
                }
            },
            async {
                let agents = self.find_agents(api, scope.as_ref()).await?;
                let time_limit = limit_after(began.elapsed(), TO_READ);
                let roll = readings::call_roll(&agents, question.name.as_deref(), time_limit).await;
                meanwhile(&roll.statuses).await;
                Ok((roll.present, roll.missing))
            },
            probe_paths(api.filter(|_| question.probe), &mut objects.backends),
        );
        if let Some(why) = &uncounted {
            objects.blind_spots.push(counters::blind_spot(why));
        }
        let (agents, absent) = roll.unwrap_or_else(|why| {
            objects.blind_spots.push(why);
            Default::default()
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
        let mut evidence = self.blank(question);
        let query = query(question, &objects.backends);
        // A second look that fails only leaves the first one undated.
        let (_, (answers, missing)) = join!(
            async {
                Some(counters::look(&recounting?.within(SETTLE), &mut replicas, expected).await)
            },
            readings::read(&agents, &query, limit_after(began.elapsed(), TO_READ)),
        );
        let mut reached: Vec<_>;
        (reached, evidence.agents) = answers.into_iter().unzip();
        (evidence.replicas, evidence.agents_missing) = (replicas, missing);
        evidence.agents_missing.extend(absent);
        if let Some(rest) = until_probes_settle(&objects.backends, &evidence) {
            sleep(rest).await;
            evidence.time = Timestamp::now();
            let time_limit = limit_after(began.elapsed(), TO_READ);
            let (answers, missing) = readings::read(&reached, &query, time_limit).await;
            (reached, evidence.agents) = answers.into_iter().unzip();
            evidence.agents_missing.extend(missing);
        }
        add_objects(&mut evidence, objects, question)?;

        let spent = began.elapsed();
        // Pods that left the probe unanswered are not worth a late answer.
        let has_time = spent + TO_FETCH <= ANSWER_BY;
        let wanted = |facts: &BackendEvidence, agents: &[AgentEvidence]| {
            if question.probe {
                has_time || !path_probe::went_unanswered(facts)
            } else {
                has_time && certificates::is_untried(facts, agents)
            }
        };
        let time_limit = limit_after(spent, TO_FETCH);
        certificates::add(&mut evidence, &reached, wanted, time_limit).await;
        keep_only(
            &evidence.backends,
            &mut evidence.agents,
            &mut evidence.replicas,
        );
        Ok(evidence)
    }
}

/// A silent source may cost only what is left of five seconds. Where that is less than a sound one
/// may need, a late answer is better than a blind one.
fn limit_after(spent: Duration, needed: Duration) -> Duration {
    match ANSWER_BY.saturating_sub(spent) {
        left if left >= needed => left.min(SOURCE_TIMEOUT),
        _ => SOURCE_TIMEOUT,
    }
}

/// Joins the objects to what the agents know. Fails if that leaves nothing to tell of, for want
/// of a source.
pub(super) fn add_objects(
    evidence: &mut Evidence,
    objects: Objects,
    question: &Question,
) -> Result<()> {
    let complete = objects.complete;
    (evidence.backends, evidence.cluster) = (objects.backends, objects.cluster);
    evidence.blind_spots = objects.blind_spots;
    readings::complement(&mut evidence.backends, &evidence.agents, question, complete);
    add_errors(&mut evidence.backends, question, complete);
    if complete || !evidence.backends.is_empty() {
        return Ok(());
    }
    let missing = evidence.agents_missing.iter();
    let missing = missing.map(|(name, why)| format!("The agent on {name}: {why}"));
    let unread: Vec<_> = evidence
        .blind_spots
        .iter()
        .cloned()
        .chain(missing)
        .collect();
    let sought = question.name.as_ref().map_or("webhook".to_owned(), |name| {
        format!("webhook, configuration or backend named {name:?}")
    });
    bail!(
        "found no {sought}, and could not read everything:\n{}",
        unread.join("\n")
    )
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

/// How long to wait before the agents are read again, if they were read too soon.
fn until_probes_settle(backends: &[BackendEvidence], evidence: &Evidence) -> Option<Duration> {
    let settling = backends
        .iter()
        .filter_map(|facts| path_probe::settles_at(facts, &evidence.agents));
    let due = settling.max().filter(|&due| due > evidence.time)?;
    let rest = Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
    // An agent's clock must not decide how long we take.
    Some(rest.min(SETTLE))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_agent_costs_only_the_time_that_is_left() {
        for (spent, needed, time_limit) in [
            (1000, TO_READ, 3000),
            (2100, TO_READ, 2500),
            (2600, TO_READ, 2000),
            (3600, TO_READ, 3000),
            (3600, TO_FETCH, 1000),
            (4200, TO_FETCH, 3000),
        ] {
            let given = limit_after(Duration::from_millis(spent), needed);
            assert_eq!(given, Duration::from_millis(time_limit), "after {spent} ms");
        }
    }
}
