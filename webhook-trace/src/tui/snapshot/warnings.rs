//! What is lost, out of date or unseen.

use crate::{
    diagnose::words::{count, span},
    model::{AgentStatus, BackendStatus, Evidence, LossReason},
};

pub struct Warning {
    pub text: String,
    /// The backends that it can affect. `None` for all.
    pub backends: Option<Vec<String>>,
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        let backends = None;
        Self { text, backends }
    }
}

pub(super) fn of(evidence: &Evidence) -> Vec<Warning> {
    let missing = evidence.agents_missing.iter();
    let missing = missing.map(|(name, why)| format!("The agent on {name} is missing: {why}"));
    let alone = "No agent was read, so no connection is seen. See docs/install.md";
    let alone = evidence.agents.is_empty().then(|| alone.to_owned());
    let general = missing
        .chain(evidence.blind_spots.iter().cloned())
        .chain(alone);
    let mut warnings: Vec<_> = general.map(Warning::from).collect();
    for status in evidence.agents.iter().map(|agent| &agent.status) {
        let (node, index) = (&status.node, &status.index);
        if !index.synced {
            let age = index
                .last_sync
                .map(|time| span(evidence.time.duration_since(time)));
            warnings.push(Warning::from(match age {
                Some(age) => format!("On {node}: the index is {age} out of date"),
                None => format!("On {node}: there is no index yet"),
            }));
        }
        warnings.extend(losses(evidence, status));
        let spots = status.own_blind_spots();
        warnings.extend(spots.map(|spot| format!("On {node}: {spot}").into()));
    }
    warnings
}

/// Only those in the window, of backends that this node has to do with.
fn losses(evidence: &Evidence, status: &AgentStatus) -> impl Iterator<Item = Warning> {
    let (node, all, since) = (&status.node, &status.losses, evidence.window_start());
    let has_lost = |backend: &BackendStatus, matters: fn(&LossReason) -> bool| {
        let mut own = backend.losses.as_ref()?.iter();
        Some(own.any(|it| matters(&it.reason) && it.last >= since))
    };
    let is_here =
        |it: &BackendStatus| !it.counts.is_empty() || it.endpoints.iter().any(|at| at.local);
    let has_missed = |it: &BackendStatus| {
        has_lost(it, LossReason::blinds).unwrap_or(all.last_blind >= Some(since))
            || (is_here(it) && all.last_unplaced >= Some(since))
    };
    let lacks_events =
        |it: &BackendStatus| has_lost(it, |it| *it == LossReason::RingFull) == Some(true);
    let affected = |test: &dyn Fn(&BackendStatus) -> bool| -> Vec<_> {
        let backends = status.backends.iter().filter(|it| test(it));
        backends.map(|it| it.backend.clone()).collect()
    };
    let missed = count(all.observations_missed.values().sum::<u64>(), "observation");
    let lost = count(
        all.events_dropped.get("ring_full").copied().unwrap_or(0),
        "event",
    );
    let warnings = [
        (
            format!("On {node}: {missed} missed, so counts may be low"),
            affected(&has_missed),
        ),
        (
            format!("On {node}: {lost} lost since its start. Counts are exact"),
            affected(&lacks_events),
        ),
    ];
    let warnings = warnings
        .into_iter()
        .filter(|(_, backends)| !backends.is_empty());
    warnings.map(|(text, backends)| Warning {
        text,
        backends: Some(backends),
    })
}
