//! Why a webhook is not known to serve.

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// Completes "waiting for".
    Pending(String),
    /// No amount of waiting would tell.
    Hopeless(String),
}
