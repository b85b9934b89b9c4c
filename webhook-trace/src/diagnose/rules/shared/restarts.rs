//! How a pod's containers have died.

use crate::{diagnose::words::count, model::PodFacts};

/// `3 restarts, the last after OOMKilled (exit code 137)`.
pub fn describe(pod: &PodFacts) -> Option<String> {
    let restarts = count(pod.restarts, "restart");
    (pod.restarts > 0).then(|| format!("{restarts}, the last after {}", exit(pod)))
}

pub fn exit(pod: &PodFacts) -> String {
    let reason = pod.last_exit.as_deref().unwrap_or("an exit");
    match pod.last_exit_code {
        Some(code) => format!("{reason} (exit code {code})"),
        None => reason.to_owned(),
    }
}
