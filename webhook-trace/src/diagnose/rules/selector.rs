//! The Service also selects pods that are not the webhook.

use serde_json::{Value, json};

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            applications::{Applications, Member},
            backend::Facts,
            listeners,
        },
        failures::failure::Failure,
        steps::Change,
        words::{list, selector},
    },
    model::{Cause, Hop, Labels, Symptom},
};

pub struct TooBroad {
    selector: String,
    /// Pods with their workloads. The webhook's are none if nothing tells which they are.
    webhook: Vec<(String, String)>,
    others: Vec<(String, String)>,
    is_proven: bool,
    /// What only the webhook's pods have.
    labels: Option<Labels>,
}

impl Rule for TooBroad {
    const ENTRY: &Entry = &Entry {
        cause: Cause("selector_too_broad"),
        specificity: Specificity::Root,
        hop: Some(Hop::Pod),
        section: Section::Objects,
        symptom: "A steady share of calls is refused, and a retry often passes.",
        known_by: "The Service selects pods of several workloads, and those that fail are not the \
                   webhook's.",
        fix: "Add a label that only the webhook's pods have to the selector, in the chart too. A \
              patch is printed only if those pods were seen to serve the webhook.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        // Another operator may have a server of its own on that port.
        let is_wrong_server = matches!(failure.symptom, Symptom::Refused | Symptom::NotTls)
            || failure.symptom.is_certificate();
        if !is_wrong_server || failure.discard().is_some() {
            return None;
        }
        let all = Applications::of(facts)?;
        let mut foreign = failure.suspects(facts);
        foreign.retain(|at| {
            let would_not_refuse = failure.endpoint.is_none()
                && failure.symptom == Symptom::Refused
                && listeners::listens(facts, at) == Some(true);
            all.is_foreign(at) && !would_not_refuse
        });
        let first = foreign.first()?;
        let was_seen = failure.endpoint.is_some()
            && (!failure.is_foreseen() || listeners::current(facts, first).is_some());
        let named = |members: &[Member]| {
            let pods = members.iter().map(|(_, pod)| {
                let workload = pod.workload.clone();
                (
                    pod.name.clone(),
                    workload.unwrap_or_else(|| format!("pod/{}", pod.name)),
                )
            });
            pods.collect()
        };
        let found = Self {
            selector: selector(&facts.service()?.selector),
            webhook: named(&all.webhook),
            others: named(&all.others),
            is_proven: all.is_proven,
            labels: all.distinguishing(facts),
        };
        let is_still = all.is_proven && !facts.is_gone(first);
        let claim = Claim::new(found, all.is_proven && was_seen).at(foreign);
        Some(claim.presence(if is_still {
            Presence::Still
        } else {
            Presence::Unknown
        }))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let workloads = |pods: &[(String, String)]| list(pods.iter().map(|it| &it.1));
        let (selects, webhook, others) = (
            &self.selector,
            workloads(&self.webhook),
            workloads(&self.others),
        );
        let show = scope.kubectl(&[
            "get",
            "pods",
            &format!("--selector={selects}"),
            "--show-labels",
        ]);
        if self.webhook.is_empty() {
            return Explanation::new(format!(
                "The Service's selector {selects} matches several workloads: {others}. Calls to \
                 those that are not the webhook fail."
            ))
            .inspect(
                "Add a label to the selector that only the webhook's pods have",
                show,
            )
            .needs(&[Repair::EditService]);
        }
        let role = if self.is_proven {
            format!("Only {webhook} serves the webhook")
        } else {
            format!("The webhook seems to be {webhook}, which was not seen to serve")
        };
        let clues = self.others.iter().take(3);
        let explanation = Explanation::new(format!(
            "The Service's selector {selects} also matches {others}, so {} of {} endpoints are not \
             the webhook. {role}.",
            self.others.len(),
            self.others.len() + self.webhook.len(),
        ))
        .observed(clues.map(|(pod, workload)| format!("{workload} is selected too, with {pod}")))
        .needs(&[Repair::EditService]);
        let Some((labels, (_, name, _))) = self.labels.as_ref().zip(scope.service()) else {
            return explanation.inspect(
                format!(
                    "Give the pods of {webhook} a label of their own, and add it to the selector"
                ),
                show,
            );
        };
        let patch = |labels: Value| {
            let body = json!({"spec": {"selector": labels}}).to_string();
            Vec::from_iter(scope.kubectl(&["patch", &format!("service/{name}"), "-p", &body]))
        };
        explanation.change(Change {
            advice: format!(
                "Add {} to the Service's selector, which then matches only {webhook}.",
                selector(labels)
            ),
            effect: format!("No port of the Service leads to {others} afterwards:"),
            commands: patch(json!(labels)),
            undo: patch(labels.keys().map(|key| (key, Value::Null)).collect()),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::tests::scene::Scene, model::Outcome::Refused};

    fn with_another_operator() -> Scene {
        Scene::new().add_pod("other-a")
    }

    #[test]
    fn the_patch_keeps_the_pods_that_were_seen_to_serve() {
        let scene = with_another_operator()
            .answers()
            .to("other-a")
            .listens(&[])
            .on_both(Refused);
        let patch = r#"kubectl -n shop patch service/webhook -p '{"spec":{"selector":{"app":"#;
        assert_eq!(
            scene.changes("degraded selector_too_broad"),
            [r#""webhook""#, "null"].map(|value| format!("{patch}{value}}}}}}}' --context=lab"))
        );
    }

    #[test]
    fn another_operator_on_the_same_port_is_not_taken_for_a_webhook_that_is_down() {
        (with_another_operator()
            .listens(&[])
            .on_both(Refused)
            .to("other-a")
            .probe_passes())
        .is("degraded not_listening")
        .never("deployment/other serves");
    }

    #[test]
    fn a_guess_from_names_prints_no_patch() {
        (with_another_operator()
            .no_agents()
            .pasted("dial tcp 10.96.0.9:443: connect: connection refused"))
        .is("broken selector_too_broad?")
        .says("seems to be deployment/webhook");
    }

    #[test]
    fn a_second_replica_is_not_another_program() {
        (Scene::new()
            .add_pod("webhook-b")
            .answers()
            .to("webhook-b")
            .listens(&[])
            .on_both(Refused))
        .is("degraded not_listening");
    }
}
