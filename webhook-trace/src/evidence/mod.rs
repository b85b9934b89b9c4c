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
pub mod readings;
mod sources;

pub use self::{question::Question, sources::Sources};
