//! One backend with its verdicts, and what those mean for writes.

use super::{
    facts::{backend::Facts, latency},
    failures::{failure::Source, state::FailureState},
    requests,
    rules::add_up::{AddUp, Delay, DelayKind},
    verdict::Verdict,
};
use crate::{
    admission::matcher::rules_overlap,
    model::{Basis, Status, Subject, Symptom, WebhookSpec},
};

pub struct Case<'a> {
    pub facts: &'a Facts<'a>,
    pub verdicts: Vec<Verdict<'a>>,
    pub status: Status,
    /// The write whose timeouts add up, of which one is this backend's.
    pub add_up: Option<&'a AddUp<'a>>,
}

impl<'a> Case<'a> {
    /// What goes wrong now.
    pub fn lead(&self) -> Option<&Verdict<'a>> {
        let first = self.verdicts.first();
        first.filter(|it| self.status.is_failing() && it.state().is_current())
    }

    /// Whether failing calls last until their timeout.
    pub fn hangs(&self) -> bool {
        let mut failures = self.lead().into_iter().flat_map(Verdict::failures);
        failures.any(|it| it.symptom.is_timeout() || it.symptom == Symptom::Discarded)
    }

    /// Whether calls were seen to fail, or are certain to, whatever the cause.
    pub fn is_failure_observed(&self) -> bool {
        let (facts, Some(lead)) = (self.facts, self.lead()) else {
            return false;
        };
        // A dial that hangs, or a call that its client gave up, need not be a failed call.
        let has_only_worked =
            facts.counts.as_ref().is_some_and(|it| it.complete) && facts.has_only_worked();
        lead.failures().iter().any(|failure| match failure.source {
            Source::Objects => true,
            Source::Foreseen => lead.best().winner.basis == Basis::Observed,
            Source::Wire(_) | Source::Probe(_) => {
                failure.is_of_this_moment(facts) || !has_only_worked
            }
            Source::Counters(_) => lead.state() == FailureState::Failing,
            Source::Reported(_) => failure.is_of_this_moment(facts),
        })
    }

    /// The webhooks that are known to fail, and those that the same write would meet next. All, if
    /// nothing tells them apart.
    pub fn failing_webhooks(&self) -> Vec<&'a WebhookSpec> {
        let (objects, counts) = (self.facts.objects, self.facts.counts.as_ref());
        let has_failed = |spec: &&WebhookSpec| {
            let name = &spec.webhook.name;
            let is_named =
                |it: &Subject| matches!(it, Subject::Admission { webhook } if webhook == name);
            counts.is_some_and(|it| it.failing.contains_key(name))
                || objects.errors.iter().any(|it| is_named(&it.subject))
        };
        let in_use = objects.specs.iter();
        let in_use =
            in_use.filter(|it| it.is_admission() && requests::is_in_use(it, self.facts.cluster));
        let mut all: Vec<_> = in_use.collect();
        let known: Vec<_> = all.iter().copied().filter(has_failed).collect();
        // One that fails open has stopped nobody, and so points to no other.
        let blocking = || known.iter().filter(|it| !it.fails_open());
        all.retain(|spec| {
            blocking().next().is_none()
                || known.contains(spec)
                || blocking().any(|it| rules_overlap(it, spec))
        });
        all
    }

    /// Whether a write that this webhook is called for fails now.
    pub fn blocks(&self, spec: &WebhookSpec) -> bool {
        let is_called = !spec.is_admission() || requests::is_in_use(spec, self.facts.cluster);
        let adds_up = self.add_up.is_some_and(|it| it.has(&spec.webhook));
        adds_up || (self.status.is_failing() && is_called && !spec.fails_open())
    }

    pub fn delays(&self) -> Vec<Delay<'a>> {
        let specs = self.facts.objects.specs.iter();
        let delays = specs.filter(|it| it.is_admission()).filter_map(|spec| {
            let (seconds, kind) = match self.lead() {
                Some(_) if spec.fails_open() && self.hangs() => {
                    (spec.timeout_seconds.into(), DelayKind::Hangs)
                }
                Some(_) => return None,
                None => {
                    let own = latency::of_webhooks(self.facts, std::slice::from_ref(spec));
                    (own?.latency.typical(), DelayKind::Answers)
                }
            };
            Some(Delay {
                spec,
                seconds,
                kind,
            })
        });
        delays.collect()
    }
}
