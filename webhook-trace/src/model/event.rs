//! One outcome of one connection, as one node saw it.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    CallerKind, DatapathKind, Outcome, OutcomeResult, Side, Stage, Webhook, backend::is_named,
};

/// The far side reports some outcomes up to one sweep later than the caller does.
pub const SETTLING: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_DIAL: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub version: u32,
    #[serde(serialize_with = "microseconds")]
    pub time: Timestamp,
    pub node: String,
    pub side: Side,
    pub stage: Stage,
    pub outcome: Outcome,
    pub result: OutcomeResult,
    /// Equal on both sides, but not unique: join on it together with the backend.
    pub connection: String,
    pub backend: String,
    pub webhooks: Arc<[Webhook]>,
    pub caller: Caller,
    /// Only the caller's side knows it.
    pub dialed: Option<SocketAddr>,
    /// Unknown where a ClusterIP was translated out of our sight, or not at all.
    pub endpoint: Option<EventEndpoint>,
    /// Time spent in the stage.
    pub duration_ms: f64,
    pub retransmits: u32,
    pub drop_reason: Option<String>,
    /// Other backends at the same address. Any one of them may be the one that was called, so
    /// each gets this event.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    #[serde(default)]
    pub detail: Detail,
    /// Fields from a newer agent, kept so that they are printed again.
    #[serde(flatten)]
    pub newer: serde_json::Map<String, serde_json::Value>,
}

impl Event {
    pub fn is_failure(&self) -> bool {
        self.result == OutcomeResult::Failure
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_named(name, &self.backend, &self.webhooks)
    }

    /// When its stage began.
    pub fn began(&self) -> Timestamp {
        let took = SignedDuration::try_from_secs_f64(self.duration_ms / 1000.0).unwrap_or_default();
        self.time.checked_sub(took).unwrap_or(self.time)
    }

    /// From when the other side's silence about this connection means something. `timeout` is the
    /// backend's.
    pub fn settles_at(&self, timeout: SignedDuration) -> Timestamp {
        let (from, wait) = match self.outcome {
            Outcome::SynTimeout => (self.began(), timeout.min(LONGEST_DIAL) + SETTLING),
            _ => (self.time, SETTLING),
        };
        from.checked_add(wait).unwrap_or(from)
    }
}

/// Always six digits, so that the text sorts as the times do.
fn microseconds<S: serde::Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.6}"))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub kind: CallerKind,
    pub address: Option<SocketAddr>,
    pub process: Option<String>,
    /// The source address on the wire, where the caller's node changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub translated_address: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventEndpoint {
    pub address: SocketAddr,
    pub pod: Option<String>,
    pub node: Option<String>,
}

/// Further evidence. What was not seen is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The error of an `unreachable` dial, such as `EHOSTUNREACH`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// `1.2` or `1.3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_version: Option<String>,
    /// The code of an alert that was sent in the clear.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert_from: Option<Side>,
    /// The webhook asked for a client certificate. Known for TLS 1.3 only.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub client_cert_requested: bool,
    /// The caller did not send the Service's name in TLS, as every webhook call does. So it was a
    /// probe, such as one through the API server's pod proxy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_server_name: bool,
    /// What was dropped was this tunnel's packet around the connection's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<DatapathKind>,
    /// Given for failures after the connect stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_caller: Option<Transfer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_webhook: Option<Transfer>,
}

/// How one direction's data fared, as this side saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    pub bytes: u32,
    pub unacked_bytes: u32,
    pub retransmits: u32,
    pub largest_retransmit_bytes: u32,
    /// Some of the outstanding data reached the receiver, and the rest did not.
    pub gap: bool,
}

/// A line of `/v1/events`. One without an event only moves the cursor, and shows that the agent
/// is alive; the first such line marks the end of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventLine {
    pub cursor: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    /// Events after the previous line left the history before they could be sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gap: bool,
    /// The event's webhooks are left out, as they are those of its backend's previous event.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub same_webhooks: bool,
}

/// Those of each backend's latest event in one answer. A backend may have hundreds.
#[derive(Default)]
pub struct LatestWebhooks(HashMap<String, Arc<[Webhook]>>);

impl LatestWebhooks {
    pub fn leave_out(&mut self, line: &mut EventLine) {
        if let Some(event) = &mut line.event
            && self.share(event)
        {
            (event.webhooks, line.same_webhooks) = (Arc::default(), true);
        }
    }

    pub fn restore(&mut self, line: &mut EventLine) {
        match &mut line.event {
            Some(event) if line.same_webhooks => {
                event.webhooks = self.0.get(&event.backend).cloned().unwrap_or_default();
            }
            Some(event) => drop(self.share(event)),
            None => {}
        }
    }

    /// Whether the previous event had the same. Then both hold one copy.
    fn share(&mut self, event: &mut Event) -> bool {
        let same = self
            .0
            .get(&event.backend)
            .filter(|it| **it == event.webhooks);
        if let Some(same) = same {
            event.webhooks = Arc::clone(same);
            return true;
        }
        self.0
            .insert(event.backend.clone(), Arc::clone(&event.webhooks));
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_agents_words_and_fields_survive() {
        let line = serde_json::json!({
            "version": 1, "time": "2027-01-05T10:00:00.120000Z", "node": "cp", "side": "middle", "stage": "quic",
            "outcome": "tunnelled", "result": "failure", "connection": "5f3a9c01", "backend": "a:1", "webhooks": [],
            "caller": {"kind": "robot", "address": null, "process": null}, "dialed": null, "endpoint": null,
            "duration_ms": 0.4, "retransmits": 0, "drop_reason": null, "detail": {}, "novel": [1],
        });
        let event: Event = serde_json::from_value(line.clone()).unwrap();
        assert!(event.is_failure());
        assert_eq!(serde_json::json!(event), line);
    }
}
