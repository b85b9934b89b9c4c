//! What the agents saw of one backend, and how far their silence can be trusted.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
};

use jiff::Timestamp;

use super::words::date;
use crate::model::{
    AgentEvidence, Answers, BackendStatus, CallerKind, Change, Counts, EndpointStatus, Event,
    Evidence, Hook, Listener, LossReason, Outcome, OutcomeResult, Side, Stage,
};

/// One agent's view of one backend.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub agent: &'a AgentEvidence,
    pub backend: &'a BackendStatus,
}

#[derive(Clone, Default)]
pub struct Wire<'a> {
    pub views: Vec<View<'a>>,
    /// Within the window, without connections that either side knows to be somebody else's.
    pub events: Vec<&'a Event>,
    /// Handshakes of path probes, which prove the path and nothing beyond it.
    probes: Vec<&'a Event>,
    pub changes: Vec<&'a Change>,
}

pub fn by_backend(evidence: &Evidence) -> HashMap<&str, Wire<'_>> {
    let mut wires = HashMap::<_, Wire>::new();
    let events = || evidence.agents.iter().flat_map(|agent| &agent.events);
    let at_callers = || events().filter(|event| event.side == Side::Caller);
    let dialled: HashSet<_> = at_callers().map(key).collect();
    let strangers = at_callers().filter(|event| event.caller.kind == CallerKind::Other);
    let strangers: HashSet<_> = strangers.map(key).collect();
    for event in events().filter(|event| event.time >= evidence.window_start()) {
        let was_dialled =
            |backend: &String| dialled.contains(&(backend.as_str(), event.connection.as_str()));
        let is_strangers = event.caller.kind == CallerKind::Other
            || (event.side == Side::Webhook && strangers.contains(&key(event)));
        let is_neighbours =
            !was_dialled(&event.backend) && event.shared_with.iter().any(was_dialled);
        if is_strangers || is_neighbours {
            continue;
        }
        let wire = wires.entry(event.backend.as_str()).or_default();
        match event.outcome {
            _ if !event.detail.no_server_name => wire.events.push(event),
            Outcome::Established => wire.probes.push(event),
            // A probe has its own certificates and its own request, so these say nothing of calls.
            Outcome::TlsAlert | Outcome::TlsCertRejected => {}
            _ if event.stage == Stage::Request => {}
            _ => wire.events.push(event),
        }
    }
    for agent in &evidence.agents {
        for backend in &agent.status.backends {
            wires
                .entry(&backend.backend)
                .or_default()
                .views
                .push(View { agent, backend });
        }
        for change in &agent.changes {
            wires
                .entry(&change.backend)
                .or_default()
                .changes
                .push(change);
        }
    }
    wires
}

fn key(event: &Event) -> (&str, &str) {
    (&event.backend, &event.connection)
}

fn is_at(event: &Event, at: Option<SocketAddr>) -> bool {
    at.is_none() || event.endpoint.as_ref().map(|endpoint| endpoint.address) == at
}

impl<'a> Wire<'a> {
    /// The agent on the node of `address`.
    pub fn beside(&self, address: SocketAddr) -> Option<(View<'a>, &'a EndpointStatus)> {
        self.views.iter().find_map(|&view| {
            let mut endpoints = view.backend.endpoints.iter();
            Some((
                view,
                endpoints.find(|known| known.local && known.endpoint.address == address)?,
            ))
        })
    }

    pub fn has_undecided_arrival(&self, address: SocketAddr) -> bool {
        self.beside(address)
            .is_some_and(|(view, _)| view.has_undecided_arrival())
    }

    pub fn listeners(&self, address: SocketAddr) -> Option<&'a [Listener]> {
        self.beside(address)?.1.listeners.as_deref()
    }

    /// At one endpoint, or at any.
    pub fn answers(&self, at: Option<SocketAddr>) -> impl Iterator<Item = &'a Answers> {
        let all = self.views.iter().flat_map(|view| &view.backend.answers);
        all.filter(move |answers| at.is_none() || answers.endpoint == at)
    }

    pub fn last_answer(&self, at: Option<SocketAddr>) -> Option<Timestamp> {
        self.answers(at).map(|answers| answers.last).max()
    }

    /// Completed handshakes at one endpoint, or at any.
    pub fn established(&self, at: Option<SocketAddr>) -> impl Iterator<Item = &'a Event> {
        self.events
            .iter()
            .copied()
            .filter(move |event| event.outcome == Outcome::Established && is_at(event, at))
    }

    pub fn was_probed(&self, at: Option<SocketAddr>, after: Timestamp) -> bool {
        self.probes
            .iter()
            .any(|event| event.time > after && is_at(event, at))
    }

    pub fn last_success(&self, at: Option<SocketAddr>) -> Option<Timestamp> {
        self.established(at)
            .map(|event| event.time)
            .max()
            .max(self.last_answer(at))
    }

    /// Requests answered since the agents began to watch, by the side that saw more of them.
    pub fn answered(&self) -> u64 {
        let on = |side| {
            let answers = self.answers(None).filter(|answers| answers.side == side);
            answers
                .map(|answers| answers.count)
                .fold(0, u64::saturating_add)
        };
        on(Side::Caller).max(on(Side::Webhook))
    }
}

impl<'a> View<'a> {
    pub fn node(&self) -> &'a str {
        &self.agent.status.node
    }

    fn counts(&self, side: &Side) -> impl Iterator<Item = &'a Counts> {
        let counts = self.backend.counts.iter();
        counts.filter(move |counts| counts.side == *side && counts.caller != CallerKind::Other)
    }

    fn total(&self, side: &Side, wanted: impl Fn(&Outcome) -> bool) -> u64 {
        let outcomes = self.counts(side).flat_map(|counts| &counts.outcomes);
        let counts = outcomes
            .filter(|counted| wanted(&counted.outcome))
            .map(|counted| counted.count);
        counts.fold(0, u64::saturating_add)
    }

    pub fn has_failures(&self, side: &Side) -> bool {
        self.total(side, |outcome| outcome.result() == OutcomeResult::Failure) > 0
    }

    /// Whether a connection has arrived whose handshake has neither failed nor completed.
    pub fn has_undecided_arrival(&self) -> bool {
        let attempts = self.counts(&Side::Webhook).map(|counts| counts.attempts);
        let decided = self.total(&Side::Webhook, |outcome| {
            use Outcome::{
                Answered, RequestAborted, RequestCancelled, RequestTimeout, RequestUnacked,
            };
            !matches!(
                outcome,
                Answered | RequestAborted | RequestCancelled | RequestTimeout | RequestUnacked
            )
        });
        attempts.fold(0, u64::saturating_add) > decided
    }

    /// `None` for an agent that does not tell its losses by backend.
    fn has_lost_since(
        &self,
        side: &Side,
        since: Timestamp,
        matters: fn(&LossReason) -> bool,
    ) -> Option<bool> {
        let mut losses = self.backend.losses.as_ref()?.iter();
        let has_own = losses.any(|loss| {
            matters(&loss.reason)
                && loss.last >= since
                && loss.side.as_ref().is_none_or(|own| own == side)
        });
        Some(has_own || self.agent.status.losses.last_unplaced >= Some(since))
    }

    /// Says why this node may have discarded a packet after `since` with no event for it.
    pub fn hidden_drops(&self, since: Timestamp) -> Option<String> {
        let node = self.node();
        self.agent.status.datapaths.iter().find_map(|datapath| {
            let kind = datapath.kind.title();
            if datapath.hides_drops {
                return Some(format!("{kind} on {node} can discard packets unseen"));
            }
            let dropped = datapath.dropped.as_ref().filter(|all| all.last >= since)?;
            Some(format!(
                "{node} is discarding {kind} packets, the latest from {} to UDP port {} ({})",
                dropped.source,
                dropped.port,
                dropped.drop_reason.as_deref().unwrap_or("no reason given")
            ))
        })
    }

    /// How many failures it counted on `side` that may be recent and that we have no event of.
    pub fn failures_without_detail(&self, side: &Side, window_start: Timestamp) -> u64 {
        let totals = &self.agent.status.losses;
        let has_lost = self
            .has_lost_since(side, window_start, LossReason::loses_detail)
            .unwrap_or_else(|| totals.events_dropped.values().any(|&count| count > 0));
        if !has_lost && self.backend.watched_since < window_start {
            return 0;
        }
        let held = self.agent.events.iter().filter(|event| {
            event.is_failure()
                && event.side == *side
                && event.backend == self.backend.backend
                && event.caller.kind != CallerKind::Other
        });
        let counted = self.total(side, |outcome| outcome.result() == OutcomeResult::Failure);
        if counted == 0 {
            0
        } else {
            counted.saturating_sub(held.count() as u64)
        }
    }

    pub fn has_lost_detail(&self, window_start: Timestamp) -> bool {
        [Side::Caller, Side::Webhook]
            .iter()
            .any(|side| self.failures_without_detail(side, window_start) > 0)
    }

    /// Says why this agent may have missed something that happened on `side` after `since`.
    pub fn doubt(&self, side: &Side, since: Timestamp, window_start: Timestamp) -> Option<String> {
        let (status, node) = (&self.agent.status, self.node());
        let losses = &status.losses;
        let has_undated_miss = losses.last_missed.is_none()
            && losses.observations_missed.values().any(|&count| count > 0);
        let was_blind = self
            .has_lost_since(side, since, LossReason::blinds)
            .unwrap_or(has_undated_miss || losses.last_blind >= Some(since));
        // The `connect` hooks see only what leaves.
        let matters = |hook: &&Hook| *side == Side::Caller || !hook.name.starts_with("connect");
        let mut hooks = status.hooks.iter().filter(matters);
        let reason = if let Some(hook) = hooks.find(|hook| !hook.attached) {
            format!("could not attach its hook {}", hook.name)
        } else if self.backend.watched_since > since {
            format!(
                "has watched this backend only since {}",
                date(self.backend.watched_since)
            )
        } else if was_blind {
            "missed observations in that time".to_owned()
        } else if self.failures_without_detail(side, window_start) > 0 {
            "counted failures whose detail it has lost".to_owned()
        } else {
            return None;
        };
        Some(format!("the agent on {node} {reason}"))
    }
}

/// Whether a connection to `address` reaches this listener. An IPv6 wildcard takes both families.
pub fn accepts(listener: &Listener, address: SocketAddr) -> bool {
    let ip = listener.address.ip().to_canonical();
    listener.address.port() == address.port()
        && (ip == address.ip() || (ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4())))
}
