//! What all the evidence says.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Webhook, names::open_enum};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointDiagnosis {
    pub address: SocketAddr,
    pub pod: Option<String>,
    pub node: Option<String>,
    pub ready: bool,
    pub status: Status,
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    pub basis: Basis,
    pub summary: String,
    pub evidence: Vec<Clue>,
    /// Steps in order. See [`is_command`].
    pub fix: Vec<String>,
    /// Given where the order of things is the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
}

/// Whether a step of a fix is a whole shell command. The others are sentences.
pub fn is_command(step: &str) -> bool {
    step.starts_with("kubectl ") || step.starts_with("webhook-trace ")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clue {
    pub basis: Basis,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

open_enum!(
    /// `docs/causes.md` has a section for each.
    Cause {
        BootstrapDeadlock = "bootstrap_deadlock",
        ServiceMissing = "service_missing",
        ServicePortMissing = "service_port_missing",
        NoReadyEndpoints = "no_ready_endpoints",
        SelectorTooBroad = "selector_too_broad",
        StaleEndpoint = "stale_endpoint",
        ReadyBeforeListening = "ready_before_listening",
        ListeningOnLoopback = "listening_on_loopback",
        WrongTargetPort = "wrong_target_port",
        NotListening = "not_listening",
        AcceptQueueFull = "accept_queue_full",
        DroppedOnCallerNode = "dropped_on_caller_node",
        DroppedOnWebhookNode = "dropped_on_webhook_node",
        DroppedInNetwork = "dropped_in_network",
        ReplyDropped = "reply_dropped",
        MtuBlackhole = "mtu_blackhole",
        TlsInterrupted = "tls_interrupted",
        TlsStalled = "tls_stalled",
        TlsIncompatible = "tls_incompatible",
        NotTls = "not_tls",
        ClientCertRequired = "client_cert_required",
        CertUntrusted = "cert_untrusted",
        CertExpired = "cert_expired",
        CertNameMismatch = "cert_name_mismatch",
        HandlerSlow = "handler_slow",
        HandlerAborted = "handler_aborted",
        HandlerError = "handler_error",
        ProxyDetour = "proxy_detour",
        TunnelDown = "tunnel_down",
        EndpointUnroutable = "endpoint_unroutable",
        NameUnresolved = "name_unresolved",
        Unexplained = "unexplained",
    }
);
