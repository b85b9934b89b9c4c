//! Plain data, as it appears in JSON. Nothing here does I/O.
//!
//! A reader may be older than the writer, so enumerations are open and unknown fields are allowed.

mod backend;
mod change;
mod event;
mod names;
mod status;

pub use self::{
    backend::{Backend, Destination, Endpoint, Webhook, is_named},
    change::{Change, ChangeKind},
    event::{Caller, Detail, Event, EventEndpoint, EventLine, Transfer},
    names::{CallerKind, Outcome, OutcomeResult, Side, Stage, WebhookKind},
    status::{
        AgentStatus, Answers, BackendStatus, Counts, EndpointStatus, Hook, IndexStatus, Latency,
        Listener, Losses, OutcomeCount,
    },
};

/// Of events and of the event API's other answers.
pub const FORMAT_VERSION: u32 = 1;
