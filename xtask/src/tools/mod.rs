//! Finds or fetches the programs that the build and the tests need.

pub mod cache;
pub mod conda;
