//! What the agents saw, sorted by backend and by endpoint.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
};

use super::timeline::Timeline;
use crate::model::{
    AgentEvidence, BackendStatus, CallerKind, Change, ChangeKind, Endpoint, EndpointStatus, Event,
    Evidence, Outcome, Side, Stage,
};

/// One agent's view of one backend.
#[derive(Clone)]
pub struct View<'a> {
    pub agent: &'a AgentEvidence,
    pub backend: &'a BackendStatus,
    /// How many events of each failure we hold, whenever they happened.
    pub held: HashMap<(&'a Side, &'a Outcome), u64>,
}

impl<'a> View<'a> {
    pub fn node(&self) -> &'a str {
        &self.agent.status.node
    }
}

#[derive(Clone, Default)]
pub struct Wire<'a> {
    pub views: Vec<View<'a>>,
    /// Within the window, without connections that either side knows to be somebody else's.
    pub failures: Vec<&'a Event>,
    pub changes: Vec<&'a Change>,
    /// The whole backend's is at `None`.
    timelines: HashMap<Option<SocketAddr>, Timeline<'a>>,
    empty: Timeline<'a>,
}

pub fn by_backend(evidence: &Evidence) -> HashMap<&str, Wire<'_>> {
    let mut wires = HashMap::<_, Wire>::new();
    let events = || evidence.agents.iter().flat_map(|agent| &agent.events);
    let at_callers = || events().filter(|event| event.side == Side::Caller);
    let dialled: HashSet<_> = at_callers().map(key).collect();
    let strangers = at_callers().filter(|event| event.caller.kind == CallerKind::Other);
    let strangers: HashSet<_> = strangers.map(key).collect();
    let window_start = evidence.window_start();
    for event in events().filter(|event| event.time >= window_start) {
        let was_dialled =
            |backend: &String| dialled.contains(&(backend.as_str(), event.connection.as_str()));
        let is_strangers = event.caller.kind == CallerKind::Other
            || (event.side == Side::Webhook && strangers.contains(&key(event)));
        let is_neighbours =
            !was_dialled(&event.backend) && event.shared_with.iter().any(was_dialled);
        if !is_strangers && !is_neighbours {
            wires.entry(event.backend.as_str()).or_default().add(event);
        }
    }
    for agent in &evidence.agents {
        let mut held = HashMap::<&str, HashMap<_, _>>::new();
        let failures = agent.events.iter().filter(|event| event.is_failure());
        for event in failures.filter(|event| event.caller.kind != CallerKind::Other) {
            let counts = held.entry(&event.backend).or_default();
            *counts.entry((&event.side, &event.outcome)).or_default() += 1;
        }
        for backend in &agent.status.backends {
            let wire = wires.entry(&backend.backend).or_default();
            wire.views.push(View {
                agent,
                backend,
                held: held.remove(backend.backend.as_str()).unwrap_or_default(),
            });
            for answers in &backend.answers {
                wire.note(answers.endpoint, |line| line.answers.push(answers));
            }
        }
        for change in &agent.changes {
            let wire = wires.entry(&change.backend).or_default();
            wire.changes.push(change);
        }
    }
    for line in wires.values_mut().flat_map(|it| it.timelines.values_mut()) {
        line.handshakes.sort_by_key(|event| event.time);
    }
    wires
}

fn key(event: &Event) -> (&str, &str) {
    (&event.backend, &event.connection)
}

impl<'a> Wire<'a> {
    fn add(&mut self, event: &'a Event) {
        let at = event.endpoint.as_ref().map(|endpoint| endpoint.address);
        match (&event.outcome, event.detail.no_server_name) {
            (Outcome::Established, false) => self.note(at, |line| line.handshakes.push(event)),
            (Outcome::Established, true) => self.note(at, |line| {
                line.last_probe = line.last_probe.max(Some(event.time));
            }),
            // A probe has its own certificates and its own request, so these say nothing of calls.
            (Outcome::TlsAlert | Outcome::TlsCertRejected, true) => {}
            (_, true) if event.stage == Stage::Request => {}
            _ if event.is_failure() => self.failures.push(event),
            _ => {}
        }
    }

    fn note(&mut self, at: Option<SocketAddr>, add: impl Fn(&mut Timeline<'a>)) {
        for key in [None].into_iter().chain(at.map(Some)) {
            add(self.timelines.entry(key).or_default());
        }
    }

    pub fn timeline(&self, at: Option<SocketAddr>) -> &Timeline<'a> {
        self.timelines.get(&at).unwrap_or(&self.empty)
    }

    /// The agent on the node of `endpoint`.
    pub fn beside(&self, endpoint: &Endpoint) -> Option<(&View<'a>, &'a EndpointStatus)> {
        self.views.iter().find_map(|view| {
            let mut endpoints = view.backend.endpoints.iter();
            let is_it = |it: &&EndpointStatus| it.local && it.endpoint.address == endpoint.address;
            Some((view, endpoints.find(is_it)?))
        })
    }

    pub fn changes_of(
        &self,
        endpoint: &Endpoint,
        kind: &ChangeKind,
    ) -> impl Iterator<Item = &'a Change> {
        self.changes.iter().copied().filter(move |change| {
            change.kind == *kind
                && change.endpoint == endpoint.address
                && change.pod == endpoint.pod
        })
    }
}
