//! What the API server's counters say of one backend, and of which period.
//!
//! They are cumulative, so a failure in them has no time. It can be dated in two ways only: the
//! counters began within the window, or they rose between two readings of one replica.

use std::{collections::BTreeMap, ops::RangeInclusive};

use jiff::{SignedDuration, Timestamp};

use super::{connections::Connection, timeline::shift};
use crate::model::{Arming, BackendEvidence, CaBundle, CallCounts, Evidence, Reading, WebhookSpec};

/// Calls end by other timers than `timeoutSeconds`: a handshake after 10 s, a dial through a tunnel
/// after 5 s, and any call at its client's own. No refusal takes this long.
const WAITED_SECONDS: f64 = 2.5;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub worked: u64,
    pub failed: u64,
    pub failed_open: u64,
    /// Failures that ended by some timer.
    pub slow: u64,
    /// Those of them that took the webhook's whole timeout.
    pub at_timeout: u64,
    /// HTTP errors from the webhook, by status.
    pub statuses: BTreeMap<u16, u64>,
}

impl Tally {
    pub fn of(counts: &CallCounts, spec: &WebhookSpec) -> Self {
        let timeout = f64::from(spec.timeout_seconds);
        let slower_than = |seconds: f64| {
            let mut bounds = counts.slower_than.iter();
            let slow = bounds.rfind(|(bound, _)| *bound <= seconds);
            slow.map_or(0, |&(_, slow)| slow.min(counts.failed()))
        };
        let mut statuses = counts.codes.clone();
        // The API server itself gives these to calls that got no answer.
        statuses.retain(|code, _| !matches!(code, 0 | 400 | 503));
        // And this to those for which it could not even make a client.
        if spec.ca_bundle == CaBundle::Unreadable {
            statuses.remove(&500);
        }
        Self {
            worked: counts.worked,
            failed: counts.failed(),
            failed_open: counts.failed_open,
            slow: slower_than(timeout.min(WAITED_SECONDS)),
            at_timeout: slower_than(timeout),
            statuses,
        }
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.worked = with(self.worked, other.worked);
        self.failed = with(self.failed, other.failed);
        self.failed_open = with(self.failed_open, other.failed_open);
        self.slow = with(self.slow, other.slow).min(self.failed);
        self.at_timeout = with(self.at_timeout, other.at_timeout).min(self.slow);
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

/// Whether its calls time out now, or have only timed out.
pub fn is_timing_out(evidence: &Evidence, spec: &WebhookSpec) -> bool {
    let tally = |reading: &Reading| reading.of(&spec.webhook).map(|it| Tally::of(it, spec));
    !spec.shares_name
        && !evidence.is_past
        && evidence.replicas.iter().any(|replica| {
            let latest = tally(&replica.latest).unwrap_or_default();
            let earlier = replica
                .earlier
                .as_ref()
                .map(|it| tally(it).unwrap_or_default());
            let is_dated = spec.created.max(Some(replica.started)) >= Some(evidence.window_start());
            earlier.is_some_and(|it| latest.slow > it.slow)
                || (latest.slow > 0
                    && (latest.worked == 0 || is_dated && latest.slow > latest.worked))
        })
}

/// When each call began that the API server counted as timed out while the agents were armed.
pub fn timed_out_calls(
    arming: &Arming,
    objects: &BackendEvidence,
) -> impl Iterator<Item = RangeInclusive<Timestamp>> {
    let specs = objects.specs.iter();
    let specs = specs.filter(|spec| spec.is_admission() && !spec.shares_name);
    specs.flat_map(|spec| {
        arming.rises.iter().filter_map(|rise| {
            let (earlier, latest) = (rise.earlier.as_ref()?, &rise.latest);
            let timeout = f64::from(spec.timeout_seconds);
            let slowest = |reading: &Reading| {
                let mut bounds = reading.of(&spec.webhook)?.slower_than.iter().copied();
                bounds.rfind(|(bound, _)| *bound <= timeout)
            };
            let (bound, slow) = slowest(latest)?;
            let before = |time: Timestamp, seconds| {
                (time.checked_sub(SignedDuration::try_from_secs_f64(seconds).ok()?)).ok()
            };
            (slow > slowest(earlier).map_or(0, |it| it.1))
                .then_some(before(earlier.time, timeout)?..=before(latest.time, bound)?)
        })
    })
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Counts {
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
    /// A call to each of those worked between the two readings.
    pub failing_work_now: bool,
    /// `since` is when the configuration was created, and not when the API server started.
    pub since_creation: bool,
    pub replicas: usize,
    /// The oldest of the latest readings.
    pub read_at: Timestamp,
}

impl Counts {
    /// `answered` is how many requests the agents saw answered.
    pub fn of(evidence: &Evidence, objects: &BackendEvidence, answered: u64) -> Option<Self> {
        let specs = objects.specs.iter();
        let specs = specs.filter(|spec| spec.is_admission() && !spec.shares_name);
        let specs: Vec<_> = specs.collect();
        let oldest = evidence
            .replicas
            .iter()
            .map(|replica| replica.started)
            .min()?;
        let created = specs.iter().map(|spec| spec.created).min()?;

        let (mut total, mut recent) = (Tally::default(), Tally::default());
        let (mut failing, mut failures_since) = (BTreeMap::new(), None::<Timestamp>);
        let (mut worked_earlier, mut failing_work_now) = (0_u64, true);
        for spec in &specs {
            let tally = |counts: Option<_>| {
                counts
                    .map(|counts| Tally::of(counts, spec))
                    .unwrap_or_default()
            };
            let (mut own, worked_before) = (Tally::default(), recent.worked);
            for replica in &evidence.replicas {
                let mut latest = tally(replica.latest.of(&spec.webhook));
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
                    worked_earlier.saturating_add(tally(first.of(&spec.webhook)).worked);
                if let Some(earlier) = &replica.earlier {
                    latest.combine(&tally(earlier.of(&spec.webhook)), u64::saturating_sub);
                    recent.combine(&latest, u64::saturating_add);
                }
            }
            total.combine(&own, u64::saturating_add);
            if own.failed > 0 {
                failing.insert(spec.webhook.name.clone(), own.worked > 0);
                failing_work_now &= recent.worked > worked_before;
            }
        }

        // Counts have no times. Only a backend that has never failed is known not to have failed then.
        if evidence.is_past && (total.failed > 0 || total.http_errors() > 0) {
            return None;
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
                && specs.len() == objects.specs.len(),
            failing,
            failing_work_now,
            read_at: evidence.replicas.iter().map(|it| it.latest.time).min()?,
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
}
