//! Webhooks that gate what they need in order to recover.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    case::Case,
    clues,
    words::{inferred, list, observed},
};
pub use crate::admission::matcher::selects;
use crate::admission::{
    exemption::{self, Patch},
    matcher::{Match, Matcher},
    recovery::{Need, Purpose, Recovery},
};
use crate::model::{Basis, Cause, Clue, Finding, Status, WebhookKind, WebhookSpec};

pub struct Deadlock<'a> {
    needs: Vec<Need>,
    /// Each webhook in the way, with the indices of the needs that it gates.
    gates: Vec<(&'a WebhookSpec, Vec<usize>)>,
}

fn needs(case: &Case) -> Vec<Need> {
    Recovery::of(case.facts, &case.evidence.cluster).map_or_else(Vec::new, |it| it.needs())
}

pub fn find<'a>(case: &Case<'a>) -> Option<Deadlock<'a>> {
    let needs = needs(case);
    let gates = case.facts.specs.iter().filter_map(|gate| {
        let matcher = Matcher::new([gate]);
        let is_gated = |&index: &usize| !matcher.passes(&needs[index].write).is_empty();
        let gated: Vec<_> = (0..needs.len()).filter(is_gated).collect();
        (!gated.is_empty()).then_some((gate, gated))
    });
    let gates: Vec<_> = gates.collect();
    (!gates.is_empty()).then_some(Deadlock { needs, gates })
}

pub fn blind_spot(case: &Case) -> Option<String> {
    let (needs, matcher) = (needs(case), Matcher::new(&case.facts.specs));
    let mut called = needs.iter().flat_map(|need| matcher.passes(&need.write));
    called.find_map(|(gate, matched)| match matched {
        Match::Yes => None,
        Match::Maybe(why) => Some(format!(
            "Whether {} gates its own recovery: {why}",
            gate.webhook.name
        )),
    })
}

impl Deadlock<'_> {
    /// `beneath` is why the webhook fails, if it does.
    pub fn finding(&self, case: &Case, status: &Status, beneath: Option<&Finding>) -> Finding {
        let mut by_purpose = BTreeMap::<_, Vec<_>>::new();
        for (gate, gated) in &self.gates {
            for need in gated.iter().map(|&index| &self.needs[index]) {
                by_purpose
                    .entry(need.purpose)
                    .or_default()
                    .push((*gate, need));
            }
        }
        let gated = list(by_purpose.keys().map(|purpose| match purpose {
            Purpose::NewPods | Purpose::Readiness => "its own pods",
            Purpose::Network => "the network plugin's pods",
            Purpose::Nodes => "nodes",
            Purpose::Leases => "leases",
            Purpose::Repair => "its repair",
        }));
        let blocks = self
            .gates
            .iter()
            .any(|(gate, _)| gate.webhook.failure_policy != "Ignore");
        let delay = self.delay();
        let effect = if blocks {
            "are rejected".to_owned()
        } else {
            format!("each wait up to {delay} s, even under failurePolicy Ignore")
        };
        let summary = if status.is_failing() {
            format!(
                "The failing webhook gates {gated}: the writes that it needs in order to recover \
                 {effect}."
            )
        } else {
            format!(
                "The webhook gates {gated}. If all its pods go down, as after a reboot, those \
                 writes {effect}."
            )
        };

        let mut evidence: Vec<_> = beneath
            .filter(|_| status.is_failing())
            .map(|cause| Clue {
                basis: cause.basis.clone(),
                text: format!("Calls fail because of {}, below", cause.cause),
            })
            .into_iter()
            .collect();
        evidence.extend(
            by_purpose
                .iter()
                .map(|(purpose, gated)| link(*purpose, gated)),
        );
        let is_certain = evidence
            .iter()
            .skip(usize::from(status.is_failing()))
            .any(|clue| clue.basis == Basis::Observed);
        Finding {
            cause: Cause::BootstrapDeadlock,
            basis: if is_certain {
                Basis::Observed
            } else {
                Basis::Inferred
            },
            summary,
            evidence: clues::pad(case, evidence),
            fix: self.fix(case),
            timeline: Vec::new(),
        }
    }

    /// Mutating webhooks are called one after the other, and validating ones side by side.
    fn delay(&self) -> u32 {
        let of = |kind| {
            let gates = self
                .gates
                .iter()
                .filter(move |(gate, _)| gate.webhook.kind == kind);
            gates.map(|(gate, _)| gate.timeout_seconds)
        };
        of(WebhookKind::Mutating).fold(
            of(WebhookKind::Validating).max().unwrap_or(0),
            u32::saturating_add,
        )
    }

    fn fix(&self, case: &Case) -> Vec<String> {
        let minor = case.evidence.cluster.minor_version();
        let is_old = minor.is_some_and(|minor| minor < exemption::CONDITIONS_SINCE);
        let mut by_configuration = BTreeMap::<_, Vec<_>>::new();
        for (gate, gated) in &self.gates {
            let needs: Vec<_> = gated.iter().map(|&index| &self.needs[index]).collect();
            let key = (&gate.webhook.kind, &gate.webhook.configuration);
            by_configuration.entry(key).or_default().extend(if is_old {
                exemption::by_namespace(gate, &needs)
            } else {
                Some(exemption::by_condition(gate, &needs))
            });
        }
        let commands = |pick: fn(&Patch) -> &serde_json::Value| {
            by_configuration.iter().map(move |((kind, name), patches)| {
                let body =
                    json!({"webhooks": patches.iter().map(pick).collect::<Vec<_>>()}).to_string();
                case.command(&[
                    "kubectl",
                    "patch",
                    &format!("{kind}webhookconfiguration"),
                    name,
                    "-p",
                    &body,
                ])
            })
        };
        let mut fix = vec![
            if is_old {
                "This API server has no matchConditions, so the patch exempts every write in the \
                 namespaces that it names, RoleBindings and Secrets included:"
            } else {
                "Exempt just those writes, which then go unchecked. No webhook is called for this \
                 patch:"
            }
            .to_owned(),
        ];
        fix.extend(commands(|patch| &patch.apply));
        fix.push(
            "Keep it, in the chart too, or an upgrade or an operator will revert it. To undo it:"
                .to_owned(),
        );
        fix.extend(commands(|patch| &patch.undo));
        fix
    }
}

/// One link of the cycle.
fn link(purpose: Purpose, gated: &[(&WebhookSpec, &Need)]) -> Clue {
    let webhooks = list(gated.iter().map(|(gate, _)| &gate.webhook.name));
    let resources = list(gated.iter().map(|(_, need)| &need.write.resource));
    let namespaces = list(
        gated
            .iter()
            .filter_map(|(_, need)| need.write.namespace.as_ref()),
    );
    let place = if namespaces.is_empty() {
        namespaces
    } else {
        format!(" in {namespaces}")
    };
    let is_assumed = gated.iter().all(|(_, need)| need.is_assumed);
    let consequence = match purpose {
        Purpose::NewPods | Purpose::Readiness => {
            "the webhook's pods cannot come back without the webhook"
        }
        Purpose::Network if is_assumed => {
            "the network plugin (CNI) that its pods need usually runs there"
        }
        Purpose::Network => "its pods need the network plugin (CNI), whose pods need the webhook",
        Purpose::Nodes => "its pods need a node, which needs the webhook to register",
        Purpose::Leases => {
            "without leases nodes turn NotReady and controllers stop, so nothing restarts it"
        }
        Purpose::Repair => "it cannot be repaired",
    };
    let text = format!("Writes of {resources}{place} must pass {webhooks}: {consequence}");
    if is_assumed {
        inferred(text)
    } else {
        observed(text)
    }
}
