//! The webhooks of one write together take longer than the API server lets a write take.

use super::{
    explanation::Explanation,
    rule::{Entry, Section, Specificity},
};
use crate::{
    admission::{
        duration::{self, WRITE_LIMIT},
        matcher::{Match, Matcher},
        samples,
        write::Write,
    },
    diagnose::words::{all, seconds, selector},
    model::{Basis, Cause, ClusterFacts, Webhook, WebhookSpec},
};

pub const ENTRY: Entry = Entry {
    cause: Cause("timeouts_add_up"),
    specificity: Specificity::General,
    hop: None,
    section: Section::Handler,
    symptom: "`Timeout: request did not complete within requested timeout`, or `context deadline \
              exceeded` with no webhook named.",
    known_by: "Several webhooks that hang or are slow are called for one write. Mutating webhooks \
               are called one after the other, and the API server gives a whole write 34 s. So the \
               write fails, although each has `failurePolicy: Ignore`.",
    fix: "Mend the webhooks that hang, and lower their `timeoutSeconds`.",
};

/// How long a webhook keeps each write waiting, before the write goes on.
#[derive(Clone, Copy)]
pub struct Delay<'a> {
    pub spec: &'a WebhookSpec,
    pub seconds: f64,
    pub kind: DelayKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DelayKind {
    Answers,
    Hangs,
    /// It was not asked about, and only the API server's counters tell of it.
    SeemsToHang,
}

pub struct AddUp<'a> {
    pub write: Write,
    pub delays: Vec<Delay<'a>>,
    is_certain: bool,
}

impl<'a> AddUp<'a> {
    /// As few as name every webhook that has a part in one.
    pub fn detect(delays: &[Delay<'a>], cluster: &ClusterFacts) -> Vec<Self> {
        let total = |delays: &[Delay]| duration::of(delays.iter().map(|it| (it.spec, it.seconds)));
        // What answers at once is not worth naming.
        let delays: Vec<_> = delays
            .iter()
            .copied()
            .filter(|it| it.seconds >= 1.0)
            .collect();
        if total(&delays) < WRITE_LIMIT {
            return Vec::new();
        }
        let specs: Vec<_> = delays.iter().map(|it| it.spec).collect();
        let (matcher, mut found) = (Matcher::new(specs.iter().copied()), Vec::<Self>::new());
        for write in samples::writes(&specs, &cluster.namespaces) {
            let called = matcher.passes(&write);
            let own = called
                .iter()
                .filter_map(|(spec, _)| delays.iter().find(|it| it.spec.webhook == spec.webhook));
            let mut own: Vec<_> = own.copied().collect();
            // Hearsay is named only where the sum needs it.
            for index in (0..own.len()).rev() {
                let rest = || [&own[..index], &own[index + 1..]].concat();
                if own[index].kind == DelayKind::SeemsToHang && total(&rest()) >= WRITE_LIMIT {
                    own.remove(index);
                }
            }
            let is_new = |it: &Delay| !found.iter().any(|known| known.has(&it.spec.webhook));
            if total(&own) >= WRITE_LIMIT && own.iter().any(is_new) {
                found.push(Self {
                    is_certain: called.iter().all(|it| it.1 == Match::Yes)
                        && own.iter().all(|it| it.kind != DelayKind::SeemsToHang),
                    write,
                    delays: own,
                });
            }
        }
        found
    }

    pub fn has(&self, webhook: &Webhook) -> bool {
        self.delays.iter().any(|it| it.spec.webhook == *webhook)
    }

    pub fn resource(&self) -> String {
        self.write.resource.to_string()
    }

    pub fn basis(&self) -> Basis {
        if self.is_certain {
            Basis::Observed
        } else {
            Basis::Inferred
        }
    }

    pub fn explain(&self) -> Explanation {
        let write = &self.write;
        let specs: Vec<_> = self.delays.iter().map(|it| it.spec).collect();
        let labels = Some(samples::opt_ins(&specs)).filter(|it| !it.is_empty());
        let request = format!(
            "{} of {}{}{}",
            write.operation,
            write.resource,
            labels
                .map(|it| format!(" labelled {}", selector(&it)))
                .unwrap_or_default(),
            write
                .namespace
                .as_ref()
                .map(|it| format!(", as in {it},"))
                .unwrap_or_default()
        );
        let total = seconds(duration::of(
            self.delays.iter().map(|it| (it.spec, it.seconds)),
        ));
        let names = all(self.delays.iter().map(|it| &it.spec.webhook.name));
        let waits = self.delays.iter().map(|it| {
            let (Webhook { name, kind, .. }, took) = (&it.spec.webhook, seconds(it.seconds));
            match it.kind {
                DelayKind::Answers => format!("{name} ({kind}) typically takes {took}"),
                DelayKind::Hangs => format!("{name} ({kind}) hangs for {took}"),
                DelayKind::SeemsToHang => {
                    format!("{name} ({kind}) is counted as timing out after {took}")
                }
            }
        });
        let summary = format!(
            "{request} fails, even under failurePolicy Ignore. It waits {total} for its webhooks, and \
             the API server gives a write {WRITE_LIMIT} s."
        );
        Explanation::new(summary.clone())
            .observed([all(waits)])
            .inferred(["Mutating webhooks are called one after the other, and the error names none of them"])
            .advise(format!(
                "Mend {names}. Keep the sum of their timeoutSeconds well under {WRITE_LIMIT}."
            ))
            .shared(request, summary)
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::{diagnose, tests::scene::Scene},
        model::{Outcome::SynTimeout, WebhookKind},
    };

    fn hanging(kind: &WebhookKind, seconds: u32, resource: &str) -> Scene {
        let scene = Scene::new()
            .kind(kind)
            .gates(&[resource])
            .ago(40)
            .at_caller(SynTimeout);
        scene.objects(|it| {
            it.specs[0].webhook.failure_policy = "Ignore".into();
            it.specs[0].timeout_seconds = seconds;
        })
    }

    #[test]
    fn two_that_hang_fail_a_write_that_each_would_let_through() {
        use WebhookKind::{Mutating, Validating};
        for (first, second, resource, adds_up) in [
            ((Mutating, 30), (Mutating, 10), "secrets", true),
            ((Mutating, 30), (Validating, 10), "secrets", true),
            ((Validating, 30), (Validating, 10), "secrets", false),
            ((Mutating, 20), (Mutating, 10), "secrets", false),
            ((Mutating, 30), (Mutating, 10), "configmaps", false),
        ] {
            let scene = hanging(&first.0, first.1, "secrets")
                .beside("web", hanging(&second.0, second.1, resource));
            let diagnosis = diagnose(&scene.evidence);
            let mut shared = diagnosis.shared_causes.iter();
            assert_eq!(
                shared.any(|it| it.cause.as_str() == "timeouts_add_up"),
                adds_up
            );
            for backend in diagnosis.backends {
                assert_eq!(backend.blocks.is_empty(), !adds_up);
                assert_eq!(backend.impact[0].contains("lets it through"), !adds_up);
            }
        }
    }

    #[test]
    fn asked_by_name_the_other_is_known_from_the_counters() {
        let mut scene = hanging(&WebhookKind::Mutating, 30, "secrets");
        let mut other = scene.evidence.backends[0].specs[0].clone();
        other.webhook.name = "b.io".into();
        scene.evidence.others_timing_out.push(other);
        let mut needless = scene.evidence.others_timing_out[0].clone();
        (needless.webhook.name, needless.timeout_seconds) = ("c.io".into(), 1);
        scene.evidence.others_timing_out.push(needless);
        let told = &diagnose(&scene.evidence).backends[0].findings[1];
        assert!(told.summary.contains("waits 60 s"), "{told:?}");
        let way_out = scene.way_out("broken dropped_in_network? timeouts_add_up?");
        assert!(way_out[0].contains(r#""timeoutSeconds":1"#), "{way_out:?}");
    }
}
