//! The API server's own count of its calls to admission webhooks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Latency, Webhook, WebhookKind};

/// One API server process. Its counters start with it, and say nothing of the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub started: Timestamp,
    pub latest: Reading,
    /// What was counted since this is known to be recent.
    pub earlier: Option<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub time: Timestamp,
    /// By [`Reading::key`].
    pub webhooks: BTreeMap<String, CallCounts>,
}

impl Reading {
    pub fn key(kind: &WebhookKind, name: &str) -> String {
        match kind {
            // The API server counts all conversion webhooks together.
            WebhookKind::Conversion => kind.to_string(),
            _ => format!("{kind}/{name}"),
        }
    }

    pub fn of(&self, webhook: &Webhook) -> Option<&CallCounts> {
        self.webhooks.get(&Self::key(&webhook.kind, &webhook.name))
    }
}

/// Cancelled calls are neither worked nor failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallCounts {
    /// Answered with a verdict, be it a denial.
    pub worked: u64,
    pub failed_closed: u64,
    pub failed_open: u64,
    /// Calls without a verdict, by the status that the API server gave them.
    pub codes: BTreeMap<u16, u64>,
    /// How many calls of any kind took longer than so many seconds.
    pub slower_than: Vec<(f64, u64)>,
    /// Of the calls that admitted a request with an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
}

impl CallCounts {
    pub fn failed(&self) -> u64 {
        self.failed_closed.saturating_add(self.failed_open)
    }
}
