//! Finds and reads what can be known: agents, API objects and the API server's metrics.

pub mod agents;
