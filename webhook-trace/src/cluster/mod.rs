//! From Kubernetes objects to the index: which address belongs to which backend and webhooks.

mod connect;
pub mod index;
pub mod reference;
mod resolve;
mod snapshot;
mod store;
mod watch;

pub use self::{
    connect::{KubeOptions, describe, in_pod},
    index::Index,
    snapshot::Objects,
    watch::{Update, Watcher},
};
