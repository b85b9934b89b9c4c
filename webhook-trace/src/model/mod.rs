//! Plain data, as it appears in JSON. Nothing here does I/O.
//!
//! A reader may be older than the writer, so enumerations are open and unknown fields are allowed.

mod arming;
mod backend;
mod briefs;
mod calls;
mod certificate;
mod chain;
mod change;
mod datapath;
mod event;
mod evidence;
mod finding;
mod fix;
mod install;
pub mod latency;
mod names;
mod objects;
mod packet;
mod risk;
mod status;
mod symptom;

pub use self::{
    arming::{ArmedNode, Arming, Trail},
    backend::{Backend, DEFAULT_TIMEOUT_SECONDS, Destination, Endpoint, Webhook, is_named},
    briefs::Briefs,
    calls::{CallCounts, Reading, Replica},
    certificate::{CaBundle, Certificate, ServedChain},
    chain::{Call, Chain, Chains},
    change::{Change, ChangeKind},
    datapath::{Datapath, DatapathKind, TunnelDrops},
    event::{Caller, Detail, Event, EventEndpoint, EventLine, LatestWebhooks, SETTLING, Transfer},
    evidence::{
        AgentEvidence, BackendEvidence, EVIDENCE_VERSION, Evidence, KnownFrom, PastedError,
        PathProbe, Subject,
    },
    finding::{
        Alternative, BackendDiagnosis, Basis, Cause, Clue, Diagnosis, EndpointDiagnosis, Finding,
        Hop, LastSeen, Moment, Outage, Pace, SharedCause, Sharing, Status,
    },
    fix::{FixStep, Opening},
    install::{CHART_NAME, InstallFacts, Installed, POD_SECURITY_LABEL, Release},
    latency::Latency,
    names::{CallerKind, Outcome, OutcomeResult, Side, Stage, WebhookKind},
    objects::Budget,
    objects::{
        Availability, ClusterFacts, Keeper, Labels, PodFacts, PolicyFacts, ProxySettings,
        ServiceFacts, ServiceLookup, Stuck, WebhookSpec,
    },
    packet::{LONGEST_ARMING, MOST_ARMED_BACKENDS, Packet, PacketLine, Point, TapReport},
    risk::{Audit, Risk, Severity},
    status::{
        AgentStatus, Answers, BackendLoss, BackendStatus, Counts, EndpointStatus, Hook,
        IndexStatus, Listener, LossReason, Losses, OutcomeCount, SensorState, SensorStatus,
    },
    symptom::{Reason, Symptom},
};

/// Of events and of the event API's other answers.
pub const FORMAT_VERSION: u32 = 1;
