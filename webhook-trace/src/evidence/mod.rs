//! Finds and reads what can be known: agents, API objects and the API server's metrics.
//!
//! [`Sources`] read. The [`Collector`] holds what they said, and a schedule decides when to ask.

pub mod agents;
pub mod api;
pub mod changes;
pub mod clock;
mod collector;
mod counters;
mod discovery;
pub mod file;
pub mod manifests;
pub mod names;
pub mod objects;
pub mod pasted;
pub mod path_probe;
mod period;
mod question;
mod remote;
pub mod schedule;
mod sources;
pub mod trails;
pub mod writes;

pub use self::{
    collector::{Collector, MOST_EVENTS, Which},
    period::{Period, When},
    question::{Aim, Question},
    remote::Remote,
    sources::Sources,
};
