//! Tests of the diagnosis as a whole. Each rule has its own beside it.

mod incidents;
mod replay;
