//! What all the evidence says.

use std::{fmt, net::SocketAddr};

use jiff::Timestamp;
use serde::Serialize;

use super::{Webhook, names::open_enum};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnosis {
    pub version: u32,
    /// Worst first.
    pub backends: Vec<BackendDiagnosis>,
}

impl Diagnosis {
    /// There are backends, and every one is `unknown`.
    pub fn tells_nothing(&self) -> bool {
        let is_unknown = |backend: &BackendDiagnosis| backend.status == Status::Unknown;
        !self.backends.is_empty() && self.backends.iter().all(is_unknown)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BackendDiagnosis {
    pub backend: String,
    pub webhooks: Vec<Webhook>,
    pub status: Status,
    /// Most telling first.
    pub findings: Vec<Finding>,
    /// What a failed call does to the cluster. Empty where there is no finding.
    pub impact: Vec<String>,
    pub endpoints: Vec<EndpointDiagnosis>,
    pub blind_spots: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct EndpointDiagnosis {
    pub address: SocketAddr,
    pub pod: Option<String>,
    pub node: Option<String>,
    pub ready: bool,
    pub status: Status,
    pub cause: Option<Cause>,
    /// It failed, other endpoints have worked since, and it was not called again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub not_retried: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub basis: Basis,
    pub summary: String,
    pub evidence: Vec<Clue>,
    /// In order.
    pub fix: Vec<FixStep>,
    /// Given where the order of things is the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
    /// Other causes that the evidence does not rule out, the likeliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Alternative>,
    /// Where calls break, if at one place.
    #[serde(skip)]
    pub hop: Option<Hop>,
    #[serde(skip)]
    pub last_seen: Option<LastSeen>,
}

/// How far a lost packet is known to have come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastSeen {
    pub hop: Hop,
    /// Such as `at eth0`.
    pub how: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum FixStep {
    Sentence(String),
    /// A whole shell command. It begins with `kubectl` or `webhook-trace`, as no sentence does.
    Command(String),
}

#[cfg(test)]
impl FixStep {
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Command(command) => Some(command),
            Self::Sentence(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Alternative {
    pub cause: Cause,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Clue {
    pub basis: Basis,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Moment {
    pub time: Timestamp,
    pub text: String,
}

open_enum!(Basis {
    Observed = "observed",
    Inferred = "inferred",
});

open_enum!(
    /// Worst first.
    Status {
        Broken = "broken",
        Degraded = "degraded",
        Recovered = "recovered",
        AtRisk = "at_risk",
        Healthy = "healthy",
        Idle = "idle",
        Unknown = "unknown",
    }
);

impl Status {
    pub fn is_failing(&self) -> bool {
        matches!(self, Self::Broken | Self::Degraded)
    }
}

/// The name of a cause. Each rule has its own, and `docs/causes.md` a section for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause(pub &'static str);

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

/// A place on the way from the API server to the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    Caller,
    CallerNode,
    Network,
    WebhookNode,
    Pod,
}
