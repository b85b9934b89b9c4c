//! Finds and reads what can be known: agents, API objects and the API server's metrics.

pub mod agents;
pub mod api;
mod certificates;
pub mod counters;
pub mod file;
mod gather;
pub mod live;
pub mod objects;
pub mod pasted;
pub mod path_probe;
mod question;
mod readings;
mod sources;

pub use self::{question::Question, sources::Sources};

/// How many backends or nodes are looked into at a time.
const AT_ONCE: usize = 16;
