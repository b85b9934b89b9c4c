//! What the evidence says of one backend, as types. No sentence and no cause is chosen here.

pub mod applications;
pub mod backend;
pub mod certificates;
pub mod connections;
pub mod counts;
pub mod coverage;
pub mod latency;
pub mod listeners;
pub mod outages;
pub mod pods;
pub mod reports;
pub mod retransmission;
pub mod route;
pub mod strangers;
pub mod timeline;
pub mod verdicts;
pub mod wire;
