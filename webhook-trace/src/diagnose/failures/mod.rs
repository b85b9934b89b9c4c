//! Every sign of failure, and whether the failure is still happening. No cause is chosen here.

pub mod counted;
pub mod failure;
pub mod foreseen;
pub mod passage;
pub mod reported;
pub mod silence;
pub mod state;
pub mod traced;
