//! How far an agent's silence can be trusted: for which address, period and datapath.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{backend::Facts, connections::symptom_of, timeline::shift, wire::View};
use crate::{
    diagnose::words::{date, place},
    model::{
        AgentStatus, BackendStatus, CallerKind, Counts, DatapathKind, Endpoint, Evidence, Hook,
        LossReason, Outcome, OutcomeResult, Side, Stage, Symptom, TunnelDrops,
    },
};

/// Why something may have happened unseen.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    EndpointsUnknown,
    NoAgent(Endpoint),
    EndpointWatchedLate(Endpoint, Timestamp),
    Sandboxed(Endpoint),
    TooFresh,
    /// About the agent on this node.
    Agent(String, Lapse),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lapse {
    HookDetached(String),
    WatchedLate(Timestamp),
    Missed,
    DetailLost,
    ArrivalUndecided,
    PodUnseen,
    DropsHidden(DatapathKind),
    TunnelDrops(DatapathKind, Box<TunnelDrops>),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::EndpointsUnknown => "the webhook's endpoints are unknown".to_owned(),
            Self::NoAgent(at) => format!("no agent was read beside {}", place(at)),
            Self::EndpointWatchedLate(at, since) => {
                format!("{} has been watched only since {}", place(at), date(*since))
            }
            Self::Sandboxed(at) => format!(
                "{} has a runtime class, and its sockets may be out of sight",
                place(at)
            ),
            Self::TooFresh => {
                "the failure is too fresh for the webhook's side to have reported it".to_owned()
            }
            Self::Agent(node, lapse) => lapse.on(node),
        };
        f.write_str(&text)
    }
}

impl Lapse {
    fn on(&self, node: &str) -> String {
        let agent = format!("the agent on {node}");
        match self {
            Self::HookDetached(hook) => format!("{agent} could not attach its hook {hook}"),
            Self::WatchedLate(since) => {
                format!(
                    "{agent} has watched this backend only since {}",
                    date(*since)
                )
            }
            Self::Missed => format!("{agent} missed observations in that time"),
            Self::DetailLost => format!("{agent} counted failures whose detail it has lost"),
            Self::ArrivalUndecided => {
                format!("a connection has reached {node} and has no outcome yet")
            }
            Self::PodUnseen => format!("{agent} cannot tell whether the pod is still there"),
            Self::DropsHidden(kind) => {
                format!("{} on {node} can discard packets unseen", kind.title())
            }
            Self::TunnelDrops(kind, drops) => format!(
                "{node} is discarding {} packets, the latest from {} to UDP port {} ({})",
                kind.title(),
                drops.source,
                drops.port,
                drops.drop_reason.as_deref().unwrap_or("no reason given")
            ),
        }
    }
}

/// What an agent would have had to see: something that ends as `symptom`, after `since`.
#[derive(Clone, Copy)]
pub struct Sought {
    pub since: Timestamp,
    pub symptom: Symptom,
}

impl Sought {
    pub fn anything(since: Timestamp) -> Self {
        let symptom = Symptom::Other;
        Self { since, symptom }
    }
}

/// The agent beside `endpoint`, if it would have seen whatever arrived.
pub fn witness<'f>(
    facts: &'f Facts,
    endpoint: &Endpoint,
    sought: Sought,
) -> Result<&'f View<'f>, Doubt> {
    let Some((view, watched)) = facts.wire.beside(endpoint) else {
        return Err(Doubt::NoAgent(endpoint.clone()));
    };
    if let Some(doubt) = doubt(facts, view, &Side::Webhook, sought) {
        return Err(doubt);
    }
    let (pod, since) = (facts.pod(endpoint), sought.since);
    // Nothing was sent to a pod before it was ready. One that is much younger had a predecessor.
    let is_first = pod
        .and_then(|pod| pod.created)
        .is_some_and(|created| created <= shift(since, SignedDuration::from_mins(1)));
    let ready = pod
        .and_then(|pod| pod.ready_since)
        .filter(|&ready| is_first && ready > since);
    if watched.watched_since > ready.map_or(since, |ready| shift(ready, facts.timeout())) {
        let since = watched.watched_since;
        return Err(Doubt::EndpointWatchedLate(endpoint.clone(), since));
    }
    if pod.is_some_and(|pod| pod.sandboxed) {
        return Err(Doubt::Sandboxed(endpoint.clone()));
    }
    Ok(view)
}

/// Whether whatever reached any endpoint after `since` was in an agent's view.
pub fn sees_arrivals(facts: &Facts, since: Timestamp) -> bool {
    let is_seen = |at: &&Endpoint| witness(facts, at, Sought::anything(since)).is_ok();
    !facts.routable.is_empty() && facts.routable.iter().all(is_seen)
}

/// Whether every dial of the API server after `since` was in an agent's view.
pub fn sees_callers(facts: &Facts, since: Timestamp) -> bool {
    let is_sound =
        |view: &&View| doubt(facts, view, &Side::Caller, Sought::anything(since)).is_none();
    let views = || facts.wire.views.iter().filter(is_sound);
    let tunnels = &facts.cluster.tunnel_nodes;
    if tunnels.is_empty() {
        let known = facts.cluster.api_server_count();
        let beside = views().filter(|view| view.agent.status.runs_api_server);
        beside.count() >= known.max(facts.evidence.replicas.len()).max(1)
    } else {
        let mut nodes = tunnels.iter();
        nodes.all(|node| views().any(|view| view.node() == node))
    }
}

/// Says why this agent may have missed it on `side`.
pub fn doubt(facts: &Facts, view: &View, side: &Side, sought: Sought) -> Option<Doubt> {
    let (status, since) = (&view.agent.status, sought.since);
    let losses = &status.losses;
    let has_undated_miss =
        losses.last_missed.is_none() && losses.observations_missed.values().any(|&count| count > 0);
    let was_blind = has_lost_since(view, side, since, LossReason::blinds)
        .unwrap_or(has_undated_miss || losses.last_blind >= Some(since));
    // The `connect` hooks see only what leaves.
    let matters = |hook: &&Hook| *side == Side::Caller || !hook.name.starts_with("connect");
    let mut hooks = status.hooks.iter().filter(matters);
    let lapse = if let Some(hook) = hooks.find(|hook| !hook.attached) {
        Lapse::HookDetached(hook.name.clone())
    } else if view.backend.watched_since > since {
        Lapse::WatchedLate(view.backend.watched_since)
    } else if was_blind {
        Lapse::Missed
    } else if lacks_detail(facts, view, side, sought.symptom) {
        Lapse::DetailLost
    } else {
        return None;
    };
    Some(Doubt::Agent(status.node.clone(), lapse))
}

/// Says why this node may have discarded a packet after `since` with no event for it.
/// Of the datapaths that hide all their drops, only those count that `matters` picks.
pub fn hidden_drops(
    view: &View,
    since: Timestamp,
    matters: impl Fn(&DatapathKind) -> bool,
) -> Option<Doubt> {
    let lapse = view.agent.status.datapaths.iter().find_map(|datapath| {
        let kind = datapath.kind.clone();
        if datapath.hides_drops && matters(&kind) {
            return Some(Lapse::DropsHidden(kind));
        }
        let drops = datapath.dropped.as_ref().filter(|all| all.last >= since)?;
        Some(Lapse::TunnelDrops(kind, drops.clone().into()))
    });
    Some(Doubt::Agent(view.node().to_owned(), lapse?))
}

fn counts<'a>(view: &View<'a>, side: &Side) -> impl Iterator<Item = &'a Counts> {
    let counts = view.backend.counts.iter();
    counts.filter(move |counts| counts.side == *side && counts.caller != CallerKind::Other)
}

/// How often the agent counted these failures on `side`, since it began to watch.
pub fn failures(view: &View, side: &Side, wanted: impl Fn(&Outcome) -> bool) -> u64 {
    let outcomes = counts(view, side).flat_map(|counts| &counts.outcomes);
    let failed = outcomes.filter(|it| it.result == OutcomeResult::Failure && wanted(&it.outcome));
    failed.map(|it| it.count).fold(0, u64::saturating_add)
}

/// Whether a connection has arrived whose handshake has neither failed nor completed.
pub fn has_undecided_arrival(facts: &Facts, endpoint: &Endpoint) -> bool {
    facts.wire.beside(endpoint).is_some_and(|(view, _)| {
        let all = || counts(view, &Side::Webhook);
        let outcomes = all().flat_map(|counts| &counts.outcomes);
        let decided = outcomes.filter(|counted| counted.stage != Stage::Request);
        all().map(|it| it.attempts).fold(0, u64::saturating_add)
            > decided.map(|it| it.count).fold(0, u64::saturating_add)
    })
}

/// `None` for an agent that does not tell its losses by backend.
fn has_lost_since(
    view: &View,
    side: &Side,
    since: Timestamp,
    matters: fn(&LossReason) -> bool,
) -> Option<bool> {
    let mut losses = view.backend.losses.as_ref()?.iter();
    let has_own = losses.any(|loss| {
        matters(&loss.reason)
            && loss.last >= since
            && loss.side.as_ref().is_none_or(|own| own == side)
    });
    Some(has_own || view.agent.status.losses.last_unplaced >= Some(since))
}

/// Whether it counted a failure that may be recent, may have ended as `symptom`, and that we have
/// no event of. Counts are exact whatever became of the events.
pub fn lacks_detail(facts: &Facts, view: &View, side: &Side, symptom: Symptom) -> bool {
    let window_start = facts.evidence.window_start();
    let dropped = &view.agent.status.losses.events_dropped;
    let has_lost = has_lost_since(view, side, window_start, LossReason::loses_detail)
        .unwrap_or_else(|| dropped.values().any(|&count| count > 0));
    let fits = |outcome: &Outcome| {
        let seen = symptom_of(outcome);
        symptom.may_be(seen)
            || seen == Symptom::Discarded
            || (symptom.is_timeout() && seen == Symptom::RequestUnacked)
            || (symptom == Symptom::RequestUnacked && seen == Symptom::RequestTimeout)
    };
    let held = view.held.iter();
    let held = held.filter(|((on, outcome), _)| *on == side && fits(outcome));
    (has_lost || view.backend.watched_since >= window_start)
        && failures(view, side, fits) > held.map(|(_, count)| count).sum()
}

/// Whether any failure may be recent that we have no event of.
pub fn has_lost_detail(facts: &Facts, view: &View) -> bool {
    let mut sides = [Side::Caller, Side::Webhook].into_iter();
    sides.any(|side| lacks_detail(facts, view, &side, Symptom::Other))
}

/// From when on an agent has this backend's failures, if a question reaches back further. Of the
/// usual quarter of an hour, a late start is told by [`Lapse::WatchedLate`].
pub fn history_begins(
    evidence: &Evidence,
    agent: &AgentStatus,
    backend: &BackendStatus,
) -> Option<Timestamp> {
    let losses = backend.losses.iter().flatten();
    let evicted = losses.filter(|it| it.reason == LossReason::HistoryFull);
    let begins = evicted
        .map(|it| it.last)
        .fold(agent.history_since.unwrap_or(agent.started), Ord::max);
    let is_long_ago = evidence.is_past || evidence.window_seconds > 900;
    (is_long_ago && begins > evidence.window_start()).then_some(begins)
}
