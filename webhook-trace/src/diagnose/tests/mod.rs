//! Tests of the diagnosis as a whole. Each rule has its own beside it.

pub mod answer;
mod armed;
mod history;
mod incidents;
mod replay;
pub mod scene;
mod structure;
