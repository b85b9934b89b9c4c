//! Turns the packets that armed agents report into one pcapng file.

mod file;
mod merge;
mod names;

pub use self::{file::File, merge::Merge};
