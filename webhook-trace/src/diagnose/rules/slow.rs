//! Calls work, and take long.

use super::{
    explanation::Explanation,
    rule::{Entry, Section, Specificity},
    scope::Scope,
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            latency::{self, Measured, Source},
        },
        words::{count, seconds},
    },
    model::{Cause, Hop},
};

pub const ENTRY: Entry = Entry {
    cause: Cause("slow_responses"),
    specificity: Specificity::General,
    hop: Some(Hop::Pod),
    section: Section::Handler,
    symptom: "No error, and writes take seconds.",
    known_by: "Calls work, and typically take over a quarter of their timeout or over 5 s. The \
               agents measure the last five minutes. Without them the API server's histogram is \
               used, which counts since it started. The backend is `at_risk`.",
    fix: "See what the handler waits for: CPU throttling, a call back to the API server, an outside \
          service. Narrow its rules, so that fewer writes wait.",
};

pub struct Slow {
    /// Unset where the wire cannot tell the backend's webhooks apart.
    webhook: Option<String>,
    measured: Measured,
    timeout_seconds: u32,
}

impl Slow {
    pub fn detect(facts: &Facts) -> Option<Self> {
        let specs = &facts.objects.specs;
        let on_wire = latency::of_backend(facts).filter(Measured::is_of_wire);
        let is_enough = on_wire.is_some() && specs.len() <= 1;
        let timeouts = specs.iter().map(|it| it.timeout_seconds);
        let of_backend = on_wire.map(|measured| Self {
            webhook: None,
            measured,
            timeout_seconds: timeouts.max().unwrap_or(facts.backend.timeout_seconds),
        });
        let of_webhooks = specs.iter().filter(|_| !is_enough).filter_map(|spec| {
            Some(Self {
                webhook: Some(spec.webhook.name.clone()),
                measured: latency::of_webhooks(facts, std::slice::from_ref(spec))?,
                timeout_seconds: spec.timeout_seconds,
            })
        });
        let mut all = of_backend.into_iter().chain(of_webhooks);
        all.find(|it| {
            it.measured.latency.typical() > (f64::from(it.timeout_seconds) / 4.0).min(5.0)
        })
    }

    pub fn summary(&self) -> String {
        let to = self.webhook.as_ref().map(|name| format!(" to {name}"));
        format!(
            "Calls{} typically take {}, of a timeout of {} s. Each write that the webhook checks \
             waits that long.",
            to.unwrap_or_default(),
            seconds(self.measured.latency.typical()),
            self.timeout_seconds
        )
    }

    pub fn explain(&self, scope: &Scope) -> Explanation {
        let Measured { latency, source } = &self.measured;
        let calls = count(latency.count, "call");
        Explanation::new(self.summary())
            .observed([match source {
                Source::WireLately => format!("The agents timed {calls} in the last five minutes"),
                Source::Wire => format!("The agents timed {calls} since they began to watch"),
                Source::CountersLately => format!("The API server timed {calls} just now"),
                Source::Counters => format!("The API server timed {calls} since it started"),
            }])
            .inspect(
                "See what the handler waits for: CPU throttling, a call back to the API server, an \
             outside service",
                scope.logs(),
            )
            .advise("Narrow its rules and selectors, so that fewer writes wait for it.")
    }
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::tests::scene::Scene, model::latency::tests::of};

    #[test]
    fn slow_is_over_a_quarter_of_the_timeout_or_five_seconds() {
        for (timeout, took, expected) in [
            (10, 2.4, "healthy"),
            (10, 2.6, "at_risk slow_responses"),
            (30, 4.9, "healthy"),
            (30, 5.1, "at_risk slow_responses"),
        ] {
            let scene = || {
                let scene = Scene::new().objects(|it| it.specs[0].timeout_seconds = timeout);
                scene.counted(2, &[]).answers()
            };
            scene().answers_take(&[took; 2]).is(expected);
            (scene()
                .no_agents()
                .counts(|it| it.latency = Some(of(&[took; 2]))))
            .is(expected);
        }
    }

    #[test]
    fn what_the_wire_shows_now_overrules_the_counters_past() {
        let scene = Scene::new()
            .counted(3, &[])
            .counts(|it| it.latency = Some(of(&[8.0, 8.0, 0.01])));
        scene.answers().answers_take(&[0.01]).is("healthy");
    }
}
