//! When the served chain or the `caBundle` expires.

use jiff::SignedDuration;

use super::subject::{Found, Subject};
use crate::{
    diagnose::words::{date, span},
    model::{CaBundle, Certificate, Severity},
};

const URGENT: SignedDuration = SignedDuration::from_hours(7 * 24);
const NEAR: SignedDuration = SignedDuration::from_hours(30 * 24);
/// One that renews itself has done so by then.
const OVERDUE: SignedDuration = SignedDuration::from_hours(1);

fn is_checked(subject: &Subject) -> bool {
    subject
        .specs()
        .iter()
        .any(|it| it.ca_bundle != CaBundle::NotChecked)
}

pub fn is_unseen(subject: &Subject) -> bool {
    let mut chains = subject.facts.objects.certificates.iter();
    subject.is_live
        && is_checked(subject)
        && !subject.pods.is_empty()
        && chains.all(|it| it.chain.is_empty())
}

pub fn expiring(subject: &Subject) -> Option<Found> {
    let (facts, now) = (subject.facts, subject.facts.now());
    let own = facts.objects.certificates.iter().filter(|served| {
        let at = facts
            .backend
            .endpoints
            .iter()
            .find(|at| at.address == served.endpoint);
        is_checked(subject)
            && at
                .and_then(|at| facts.pod(at))
                .is_none_or(|pod| subject.pods.contains(&pod))
    });
    let served: Vec<_> = own.flat_map(|it| &it.chain).collect();
    // A bundle lasts as long as the last of its authorities that is in use.
    let roots = subject.specs().iter().filter_map(|spec| {
        let CaBundle::Certificates(roots) = &spec.ca_bundle else {
            return None;
        };
        let is_used = |root: &Certificate| served.iter().any(|it| it.issuer == root.subject);
        Some((
            roots.iter().max_by_key(|it| (is_used(it), it.not_after))?,
            Some(&spec.webhook.configuration),
        ))
    });
    let left = |it: &Certificate| it.not_after.duration_since(now);
    // Go takes a root from the bundle, and not from what is served.
    let links = served
        .iter()
        .filter(|it| !it.is_self_issued() || served.first() == Some(it));
    let all = roots.chain(links.map(|it| (*it, None)));
    let due = all.filter(|(it, _)| left(it) < if it.renews_itself() { OVERDUE } else { NEAR });
    let (certificate, bundle) = due.min_by_key(|(it, _)| it.not_after)?;

    let (name, when, left) = (
        &certificate.subject,
        date(certificate.not_after),
        left(certificate),
    );
    let (what, fix) = match bundle {
        Some(configuration) => (
            format!("The authority {name} in the caBundle of {configuration}"),
            "Add a new authority to the caBundle, then serve a certificate that it has signed.",
        ),
        None => (
            format!("The certificate {name} that the webhook serves"),
            "Renew it, and make sure that the pods load the new one. If cert-manager issues it, see why its Certificate has not renewed.",
        ),
    };
    let harm = subject.harm();
    let severity = if left < URGENT {
        Severity::High
    } else {
        subject.stake.min(Severity::Medium)
    };
    Some(if left.is_negative() {
        Found::new(
            severity,
            format!("{what} expired at {when}. So {harm}."),
            fix,
        )
        .failing_calls()
    } else {
        Found::new(
            severity,
            format!(
                "{what} expires in {}, at {when}. From then on, {harm}.",
                span(left)
            ),
            fix,
        )
    })
}
