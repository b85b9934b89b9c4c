//! How long writes wait, today and when webhooks hang.

use super::subject::{Found, Subject, gates_built_ins, is_platforms};
use crate::{
    admission::duration::{self, WRITE_LIMIT},
    diagnose::{
        rules::{
            add_up::{AddUp, Delay, DelayKind},
            slow::Slow,
        },
        words::{all, list, seconds},
    },
    model::{Evidence, Severity},
};

/// The most that Kubernetes allows.
const LONG_SECONDS: u32 = 30;

/// The writes that would fail if the webhooks that fail open all hung. The others fail a write anyway.
pub fn worst_cases(evidence: &Evidence) -> Vec<AddUp<'_>> {
    let own = evidence.backends.iter().filter(|it| !is_platforms(it));
    let specs = own.flat_map(|it| &it.specs).filter(|it| it.fails_open());
    let delays = specs.map(|spec| Delay {
        spec,
        seconds: spec.timeout_seconds.into(),
        kind: DelayKind::Hangs,
    });
    AddUp::detect(&delays.collect::<Vec<_>>(), &evidence.cluster)
}

/// It is told of the backend with the longest timeout.
pub fn add_up(subject: &Subject) -> Option<Found> {
    let AddUp { write, delays, .. } = subject.add_ups.iter().find(|it| {
        let longest = it.delays.iter().max_by_key(|it| it.spec.timeout_seconds);
        longest.is_some_and(|longest| {
            subject
                .specs()
                .iter()
                .any(|it| it.webhook == longest.spec.webhook)
        })
    })?;
    let total = seconds(duration::of(delays.iter().map(|it| (it.spec, it.seconds))));
    let each = all(delays
        .iter()
        .map(|it| format!("{} ({} s)", it.spec.webhook.name, it.spec.timeout_seconds)));
    Some(Found::new(
        Severity::Medium,
        format!(
            "The timeouts for {} of {} add up to {total}, and the API server gives a write {WRITE_LIMIT} s. If these webhooks hang together, as behind one firewall, that write fails in spite of failurePolicy Ignore.",
            write.operation, write.resource
        ),
        format!(
            "Lower the timeoutSeconds of {each}. Mutating webhooks are called one after the other."
        ),
    ))
}

pub fn slow(subject: &Subject) -> Option<Found> {
    let slow = Slow::detect(subject.facts)?;
    Some(Found::new(
        subject.stake.min(Severity::Medium),
        format!(
            "{} Under the load of an upgrade, calls may time out, and then {}.",
            slow.summary(),
            subject.harm()
        ),
        "See what the handler waits for. Narrow its rules, so that fewer writes wait.",
    ))
}

pub fn long_timeout(subject: &Subject) -> Option<Found> {
    let specs = subject
        .specs()
        .iter()
        .filter(|it| it.timeout_seconds >= LONG_SECONDS && gates_built_ins(it));
    let names = Some(list(specs.map(|it| &it.webhook.name))).filter(|it| !it.is_empty())?;
    Some(Found::new(
        Severity::Low,
        format!(
            "The timeout of {names} is {LONG_SECONDS} s. When the webhook hangs, many clients give up before its failure policy applies, and some platforms refuse to upgrade."
        ),
        "Lower its timeoutSeconds to 10 or less.",
    ))
}
