//! How long a write waits for its webhooks.

use crate::model::{WebhookKind, WebhookSpec};

/// The API server gives up on a whole write after this many seconds, whatever the failure policies.
pub const WRITE_LIMIT: f64 = 34.0;

/// Mutating webhooks are called one after the other, and validating ones side by side. Each comes
/// with the seconds that it takes.
pub fn of<'a>(called: impl IntoIterator<Item = (&'a WebhookSpec, f64)>) -> f64 {
    let (mut mutating, mut validating) = (0.0, 0.0_f64);
    for (spec, seconds) in called {
        if spec.webhook.kind == WebhookKind::Mutating {
            mutating += seconds;
        } else {
            validating = validating.max(seconds);
        }
    }
    mutating + validating
}

/// The seconds that one webhook can hold a write up. It may be called again after a later change.
pub fn longest(spec: &WebhookSpec) -> u32 {
    spec.timeout_seconds
        .saturating_mul(1 + u32::from(spec.is_reinvoked))
}
