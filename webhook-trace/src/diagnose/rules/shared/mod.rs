//! Evidence that several rules quote, and its words.

pub mod chain;
pub mod hints;
pub mod interface;
pub mod listening;
pub mod policies;
pub mod restarts;
