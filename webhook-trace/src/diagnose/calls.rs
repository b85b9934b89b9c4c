//! What the API server's counters say of one backend, and of which period.
//!
//! They are cumulative, so a failure in them has no time. It can be dated in two ways only: the
//! counters began within the window, or they rose between two readings of one replica.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    case::shift,
    connection::Connection,
    words::{count, date, list, observed, span},
};
use crate::model::{
    BackendEvidence, CaBundle, CallCounts, Clue, Evidence, WebhookKind, WebhookSpec,
};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub worked: u64,
    pub failed: u64,
    pub failed_open: u64,
    /// Failures that took about the timeout.
    pub slow: u64,
    /// HTTP errors from the webhook, by status.
    pub statuses: BTreeMap<u16, u64>,
}

impl Tally {
    fn of(counts: &CallCounts, gate: &WebhookSpec) -> Self {
        let mut bounds = counts.slower_than.iter();
        let slow = bounds.rfind(|(bound, _)| *bound <= gate.timeout_seconds.into());
        let mut statuses = counts.codes.clone();
        // The API server itself gives these to calls that got no answer.
        statuses.retain(|code, _| !matches!(code, 0 | 400 | 503));
        // And this to those for which it could not even make a client.
        if gate.ca_bundle == CaBundle::Unreadable {
            statuses.remove(&500);
        }
        Self {
            worked: counts.worked,
            failed: counts.failed(),
            failed_open: counts.failed_open,
            slow: slow.map_or(0, |&(_, slow)| slow.min(counts.failed())),
            statuses,
        }
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.worked = with(self.worked, other.worked);
        self.failed = with(self.failed, other.failed);
        self.failed_open = with(self.failed_open, other.failed_open);
        self.slow = with(self.slow, other.slow).min(self.failed);
        for (&status, &more) in &other.statuses {
            let total = self.statuses.entry(status).or_default();
            *total = with(*total, more);
        }
        self.statuses.retain(|_, total| *total > 0);
    }

    pub fn http_errors(&self) -> u64 {
        self.statuses.values().copied().fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Debug)]
pub struct Calls {
    pub total: Tally,
    /// Between two readings of the same replica.
    pub recent: Tally,
    pub recent_since: Option<Timestamp>,
    /// No counted failure is older.
    pub since: Timestamp,
    /// `since` is within the window.
    pub dated: bool,
    /// Every replica that is known of was read, and every webhook of the backend has counters.
    pub complete: bool,
    /// The webhooks with failures, and whether any call to each has worked.
    pub failing: BTreeMap<String, bool>,
    since_creation: bool,
    replicas: usize,
}

impl Calls {
    /// `answered` is how many requests the agents saw answered.
    pub fn of(evidence: &Evidence, facts: &BackendEvidence, answered: u64) -> Option<Self> {
        let gates = facts.specs.iter().filter(|gate| {
            !gate.shares_name
                && matches!(
                    gate.webhook.kind,
                    WebhookKind::Mutating | WebhookKind::Validating
                )
        });
        let gates: Vec<_> = gates.collect();
        let oldest = evidence
            .replicas
            .iter()
            .map(|replica| replica.started)
            .min()?;
        let created = gates.iter().map(|gate| gate.created).min()?;

        let (mut total, mut recent) = (Tally::default(), Tally::default());
        let (mut failing, mut failures_since) = (BTreeMap::new(), None::<Timestamp>);
        let mut worked_earlier = 0_u64;
        for gate in &gates {
            let tally = |counts: Option<_>| {
                counts
                    .map(|counts| Tally::of(counts, gate))
                    .unwrap_or_default()
            };
            let mut own = Tally::default();
            for replica in &evidence.replicas {
                let mut latest = tally(replica.latest.of(&gate.webhook));
                own.combine(&latest, u64::saturating_add);
                if latest.failed > 0 {
                    failures_since = Some(
                        failures_since
                            .unwrap_or(replica.started)
                            .min(replica.started),
                    );
                }
                // The latest reading may be newer than the agents', and so ahead of them.
                let first = replica.earlier.as_ref().unwrap_or(&replica.latest);
                worked_earlier =
                    worked_earlier.saturating_add(tally(first.of(&gate.webhook)).worked);
                if let Some(earlier) = &replica.earlier {
                    latest.combine(&tally(earlier.of(&gate.webhook)), u64::saturating_sub);
                    recent.combine(&latest, u64::saturating_add);
                }
            }
            total.combine(&own, u64::saturating_add);
            if own.failed > 0 {
                failing.insert(gate.webhook.name.clone(), own.worked > 0);
            }
        }

        // Counters outlive a configuration. More good calls than the agents saw betray an earlier one.
        let started = failures_since.unwrap_or(oldest);
        let created = created.filter(|&created| created > started && worked_earlier <= answered);
        let since = created.unwrap_or(started);
        let earlier = evidence
            .replicas
            .iter()
            .filter_map(|replica| replica.earlier.as_ref());
        Some(Self {
            total,
            recent,
            recent_since: earlier.map(|reading| reading.time).min(),
            since,
            dated: since >= evidence.window_start(),
            complete: evidence.replicas.len() >= evidence.cluster.api_server_count()
                && gates.len() == facts.specs.len(),
            failing,
            since_creation: created.is_some(),
            replicas: evidence.replicas.len(),
        })
    }

    pub fn is_rising(&self) -> bool {
        self.recent.failed > 0
    }

    /// Whether a call on this failed connection can have ended between the two readings. A dial
    /// is reported before its call gives up.
    pub fn may_have_risen_by(&self, connection: &Connection, timeout: SignedDuration) -> bool {
        let ended = if connection.symptom().is_timeout() {
            shift(connection.began(), timeout).max(connection.ended())
        } else {
            connection.ended()
        };
        self.recent_since.is_some_and(|since| ended >= since)
    }

    /// The counts that speak of the present, if any do.
    pub fn telling(&self) -> &Tally {
        if self.is_rising() {
            &self.recent
        } else {
            &self.total
        }
    }

    pub fn period(&self, now: Timestamp) -> String {
        let start = if self.since_creation {
            "the configuration was created"
        } else {
            "it started"
        };
        format!(
            "since {start}, {} ago ({})",
            span(now.duration_since(self.since)),
            date(self.since)
        )
    }

    pub fn clue(&self, now: Timestamp) -> Clue {
        let Tally {
            worked,
            failed,
            slow,
            ..
        } = self.total;
        let calls = count(worked.saturating_add(failed), "call");
        let verdict = match failed {
            0 => format!("no failure in {calls}"),
            _ => format!(
                "{failed} of {calls} to {} as failed",
                list(self.failing.keys())
            ),
        };
        let pace = match slow {
            _ if failed == 0 => String::new(),
            0 => ", all before the timeout".to_owned(),
            _ if slow == failed => ", all at the timeout".to_owned(),
            _ => format!(", {slow} at the timeout"),
        };
        let rise = match self.recent_since.filter(|_| self.is_rising()) {
            Some(since) => format!(
                "; {} in the last {}",
                self.recent.failed,
                span(now.duration_since(since))
            ),
            None => String::new(),
        };
        let replicas = count(self.replicas, "replica");
        observed(format!(
            "The API server ({replicas} read) counts {verdict}{pace}, {}{rise}",
            self.period(now)
        ))
    }
}
