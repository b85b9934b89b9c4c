//! The period that a question is about, and the evidence as it was at its end.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use crate::model::{
    AgentEvidence, BackendEvidence, CaBundle, Change, ChangeKind, Endpoint, Evidence, PodFacts,
    ServiceLookup,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// By the clock of whoever is asked, which may differ from ours.
    Ago(Duration),
    At(Timestamp),
}

#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub since: When,
    /// Unset for now.
    pub until: Option<When>,
}

impl When {
    pub fn at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(ago) => now.checked_sub(ago).unwrap_or(Timestamp::MIN),
            Self::At(time) => time,
        }
    }

    pub fn earlier(self, by: Duration) -> Self {
        match self {
            Self::Ago(ago) => Self::Ago(ago.saturating_add(by)),
            Self::At(time) => Self::At(Self::Ago(by).at(time)),
        }
    }
}

/// As an agent takes it.
impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ago(ago) => ago.as_secs_f64().fmt(f),
            Self::At(time) => time.fmt(f),
        }
    }
}

impl Period {
    pub fn last(window: Duration) -> Self {
        let since = When::Ago(window);
        Self { since, until: None }
    }

    /// Sets the evidence's window, and takes the evidence back to the period's end.
    pub(super) fn apply(self, evidence: &mut Evidence) {
        let now = evidence.time;
        let (start, end) = (self.since.at(now), self.until.map_or(now, |it| it.at(now)));
        if end < now {
            rewind(evidence, end);
        }
        let seconds = evidence.time.duration_since(start).as_secs().max(0);
        evidence.window_seconds = seconds.try_into().unwrap_or(u32::MAX);
    }
}

impl Default for Period {
    fn default() -> Self {
        Self::last(Duration::ZERO)
    }
}

/// Keeps what has a time, and what is known not to have changed since `end`.
fn rewind(evidence: &mut Evidence, end: Timestamp) {
    (evidence.time, evidence.is_past) = (end, true);
    evidence.replicas.retain(|it| it.started < end);
    for replica in &mut evidence.replicas {
        for counts in replica.latest.webhooks.values_mut() {
            counts.latency = None;
        }
        (replica.earlier, replica.latest.time) = (None, end);
    }
    evidence.cluster.nodes_ready.clear();
    for agent in &mut evidence.agents {
        rewind_agent(agent, end);
    }
    for facts in &mut evidence.backends {
        rewind_backend(facts, &evidence.agents, end);
    }
}

fn rewind_agent(agent: &mut AgentEvidence, end: Timestamp) {
    let losses = &mut agent.status.losses;
    for time in [
        &mut losses.last_missed,
        &mut losses.last_blind,
        &mut losses.last_unplaced,
    ] {
        // It is only the latest, so there may have been others in the period.
        *time = time.map(|time| time.min(end));
    }
    for backend in &mut agent.status.backends {
        backend.counts.clear();
        backend.answers.retain(|it| it.last <= end);
        backend
            .losses
            .iter_mut()
            .for_each(|all| all.retain(|it| it.first <= end));
        for watched in &mut backend.endpoints {
            let is_its = |it: &&Change| {
                it.kind == ChangeKind::Listeners && it.endpoint == watched.endpoint.address
            };
            let changes = || agent.changes.iter().filter(is_its);
            if changes().any(|it| it.time > end) {
                let then = changes().rfind(|it| it.time <= end);
                watched.listeners = then.map(|it| it.listeners.clone());
            }
        }
    }
    agent.events.retain(|it| it.time <= end);
    agent.changes.retain(|it| it.time <= end);
}

fn rewind_backend(facts: &mut BackendEvidence, agents: &[AgentEvidence], end: Timestamp) {
    let is_later = |time: Option<Timestamp>| time > Some(end);
    facts.certificates.clear();
    facts.stuck.clear();
    for spec in &mut facts.specs {
        spec.ca_bundle = CaBundle::NotChecked;
        spec.created.take_if(|it| *it > end);
        spec.availability
            .take_if(|it| it.since.is_none_or(|since| since > end));
    }
    let (backend, pods) = (&mut facts.backend, facts.pods.iter().flatten());
    let newer: Vec<_> = pods
        .filter(|it| is_later(it.created))
        .map(|it| &it.name)
        .collect();
    backend
        .endpoints
        .retain(|at| !at.pod.as_ref().is_some_and(|pod| newer.contains(&pod)));

    // Whatever was called in the period got calls then, unless it was seen to be removed.
    let changes = || agents.iter().flat_map(|it| &it.changes);
    let events = agents.iter().flat_map(|it| &it.events);
    for event in events.filter(|it| it.backend == backend.name) {
        let Some(at) = &event.endpoint else { continue };
        let called = Endpoint {
            pod: at.pod.clone(),
            node: at.node.clone(),
            ..Endpoint::bare(at.address)
        };
        let latest = changes().rfind(|it| (it.endpoint, &it.pod) == (at.address, &at.pod));
        backend.endpoints.retain(|it| !it.is_same(&called));
        if latest.is_none_or(|it| it.kind != ChangeKind::Removed) {
            backend.endpoints.push(called);
        }
    }

    facts
        .pods
        .iter_mut()
        .for_each(|pods| pods.retain(|it| !is_later(it.created)));
    let has_changed = |pod: &PodFacts| {
        pod.ready_since.is_none() || is_later(pod.ready_since) || is_later(pod.last_exit_at)
    };
    facts.pods.take_if(|pods| {
        let mut called = backend.endpoints.iter().filter_map(|at| at.pod.as_ref());
        pods.iter().any(has_changed) || called.any(|name| !pods.iter().any(|it| it.name == *name))
    });
    if facts.service == ServiceLookup::Missing {
        facts.service = ServiceLookup::Unknown;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{Refused, SynTimeout},
    };

    fn as_of(mut scene: Scene, ago: u64) -> Scene {
        let until = When::Ago(Duration::from_secs(ago));
        let (since, until) = (until.earlier(Duration::from_mins(15)), Some(until));
        Period { since, until }.apply(&mut scene.evidence);
        scene
    }

    #[test]
    fn an_outage_that_is_over_was_broken_then_and_prints_no_patch() {
        let scene = || {
            let down = Scene::new().gates(&["secrets"]).ago(4000).listens(&[]);
            let down = down.on_both(Refused).ago(3700).on_both(Refused);
            down.ago(3600)
                .starts_listening()
                .answers()
                .counted(1, &[(503, 2)])
        };
        as_of(scene(), 3650).is("broken not_listening");
        as_of(scene(), 3500).is("recovered not_listening");
        as_of(scene(), 9000).is("idle");
    }

    #[test]
    fn todays_trouble_is_not_read_into_last_night() {
        as_of(Scene::new().no_pods(), 3600).is("idle");
        as_of(Scene::new().node_down().listens(&[]), 3600).is("idle");
        let replaced = Scene::new()
            .ago(3700)
            .at_caller(SynTimeout)
            .ago(60)
            .removed()
            .no_pods();
        as_of(replaced, 3600).is("broken dropped_in_network?");
    }

    #[test]
    fn only_counts_without_a_failure_speak_of_the_past() {
        let scene = |failed| {
            Scene::new()
                .ago(3700)
                .answers()
                .counted(5, failed)
                .counted_for_a_day()
        };
        as_of(scene(&[]), 3600).is("healthy");
        as_of(scene(&[(500, 1)]), 3600).is("unknown");
    }

    #[test]
    fn a_period_before_the_history_is_unknown() {
        let answer = as_of(Scene::new().no_caller_agent().ago(60).installed(), 3600).is("unknown");
        assert!(
            answer.to_string().contains("does not reach back"),
            "{answer}"
        );
    }
}
