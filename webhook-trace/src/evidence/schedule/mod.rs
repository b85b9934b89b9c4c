//! When to ask which source. A schedule has no deadline: its caller drops it, and takes a snapshot.

mod arming;
mod live;
mod needs;
pub mod objects;
mod once;
#[cfg(test)]
mod tests;

pub use self::{
    live::live,
    once::{MOST_AGENTS, locate, once, read_agents},
};
