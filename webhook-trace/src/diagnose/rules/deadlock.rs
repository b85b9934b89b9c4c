//! Webhooks that gate what they need in order to recover.

use std::collections::BTreeMap;

use super::{
    explanation::Explanation,
    rule::{Entry, Section, Specificity},
};
use crate::{
    admission::{
        duration, exemption,
        matcher::{Match, Matcher, Undecided},
        recovery::{Need, Purpose, Recovery, Repair, Which},
    },
    diagnose::{
        facts::{backend::Facts, pods},
        steps::Change,
        words::{inferred, list, observed, selector},
    },
    model::{Basis, Cause, Clue, WebhookSpec},
};

pub const ENTRY: Entry = Entry {
    cause: Cause("bootstrap_deadlock"),
    specificity: Specificity::Root,
    hop: None,
    section: Section::Objects,
    symptom: "After a reboot or an upgrade nothing comes back. Under `Ignore`, every write is slow.",
    known_by: "The webhook's rules, selectors and `matchConditions` cover a write that it needs: of \
               its own pods, the network plugin's, a new node, leases, or its repair. It is \
               `at_risk` while calls work. It is listed first only when the pods are down and such \
               a write is in the way.",
    fix: "Run the printed `kubectl patch`, which exempts just those writes by a `matchCondition`, \
          and put the change in the chart. The undo is printed too. Before Kubernetes 1.28 the \
          patch has to exempt whole namespaces, and says which.",
};

/// Why calls fail now, and what its fix has to write.
pub struct Outage {
    pub cause: Cause,
    pub basis: Basis,
    pub repairs: Vec<Repair>,
}

pub struct Deadlock<'a> {
    /// Each with a webhook that it must pass.
    gated: Vec<Gated<'a>>,
    outage: Option<Outage>,
    has_conditions: bool,
}

struct Gated<'a> {
    need: Need,
    spec: &'a WebhookSpec,
    is_certain: bool,
    urgency: Urgency,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// The pods are down, and cannot come back without it.
    Pending,
    /// The fix needs it.
    ForRepair,
    Someday,
}

fn recovery<'a>(facts: &Facts<'a>) -> Option<Recovery<'a>> {
    Recovery::of(facts.objects, facts.cluster)
}

/// A webhook of which it cannot be said whether it is in its own way.
pub fn undecided<'a>(facts: &Facts<'a>) -> Option<(&'a str, Undecided)> {
    let (needs, matcher) = (recovery(facts)?.needs(), Matcher::new(&facts.objects.specs));
    let mut called = needs.iter().flat_map(|need| matcher.passes(&need.write));
    called.find_map(|(spec, matched)| match matched {
        Match::Yes => None,
        Match::Maybe(why) => Some((spec.webhook.name.as_str(), why)),
    })
}

fn urgency(facts: &Facts, repairs: &[Repair], purpose: Purpose) -> Urgency {
    let are_down = pods::are_down(facts);
    let is_pending = match purpose {
        Purpose::NewPods => are_down && pods::has_live_pod(facts) != Some(true),
        Purpose::Readiness | Purpose::Nodes | Purpose::Leases => are_down,
        Purpose::Network => {
            repairs.contains(&Repair::RestartNetwork) || (are_down && pods::may_lack_network(facts))
        }
        Purpose::Dns | Purpose::Upgrade | Purpose::Repair => false,
    };
    let replaces_pods = |it: &Repair| matches!(it, Repair::RestartPods | Repair::EditWorkload);
    match purpose {
        _ if is_pending => Urgency::Pending,
        Purpose::Repair => Urgency::ForRepair,
        Purpose::NewPods | Purpose::Readiness if repairs.iter().any(replaces_pods) => {
            Urgency::ForRepair
        }
        _ => Urgency::Someday,
    }
}

impl<'a> Deadlock<'a> {
    pub fn detect(facts: &Facts<'a>, outage: Option<Outage>) -> Option<Self> {
        let (recovery, matcher) = (recovery(facts)?, Matcher::new(&facts.objects.specs));
        let repairs = outage.as_ref().map(|outage| &outage.repairs[..]);
        let mut needs = recovery.needs();
        needs.extend(
            repairs
                .into_iter()
                .flatten()
                .flat_map(|&it| recovery.needs_of(it)),
        );
        let mut gated = Vec::new();
        for need in needs {
            for (spec, matched) in matcher.passes(&need.write) {
                let urgency = match repairs.map(|repairs| urgency(facts, repairs, need.purpose)) {
                    // A repair that is merely delayed needs no exemption.
                    Some(Urgency::ForRepair) if spec.fails_open() => Urgency::Someday,
                    urgency => urgency.unwrap_or(Urgency::Someday),
                };
                let is_certain = matched == Match::Yes && !need.is_assumed;
                if (need.purpose, urgency) != (Purpose::Repair, Urgency::Someday) {
                    gated.push(Gated {
                        need: need.clone(),
                        spec,
                        is_certain,
                        urgency,
                    });
                }
            }
        }
        // What cannot be decided is a blind spot, and alone is no finding.
        let is_found = gated
            .iter()
            .any(|it| it.is_certain || it.need.is_assumed || it.urgency < Urgency::Someday);
        let minor = facts.cluster.minor_version();
        is_found.then(|| Self {
            gated,
            outage,
            has_conditions: minor.is_none_or(|minor| minor >= exemption::CONDITIONS_SINCE),
        })
    }

    fn urgency(&self) -> Urgency {
        let all = self.gated.iter().map(|it| it.urgency);
        all.min().unwrap_or(Urgency::Someday)
    }

    pub fn leads(&self) -> bool {
        (self.gated.iter()).any(|it| it.urgency == Urgency::Pending && it.is_certain)
    }

    pub fn is_in_the_way(&self) -> bool {
        self.urgency() < Urgency::Someday
    }

    pub fn basis(&self) -> Basis {
        let matters = |it: &&Gated| it.urgency < Urgency::Someday || !self.is_in_the_way();
        if self.gated.iter().filter(matters).any(|it| it.is_certain) {
            Basis::Observed
        } else {
            Basis::Inferred
        }
    }

    /// For the top of a fix that the webhook would block.
    pub fn warning(&self) -> Option<String> {
        let blocked = self.gated.iter().filter(|it| it.urgency < Urgency::Someday);
        let resources = list(blocked.map(|it| &it.need.write.resource));
        (self.is_in_the_way() && !self.leads()).then(|| {
            format!(
                "Take care: this webhook also gates writes of {resources} that the repair needs, \
                 so a pod that is removed may not come back. First exempt them, as {} below says.",
                ENTRY.cause
            )
        })
    }

    pub fn explain(&self) -> Explanation {
        let mut by_purpose = BTreeMap::<_, Vec<_>>::new();
        for gated in &self.gated {
            by_purpose
                .entry(gated.need.purpose)
                .or_default()
                .push(gated);
        }
        let gated = list(by_purpose.keys());
        let effect = if self.gated.iter().all(|it| it.spec.fails_open()) {
            format!(
                "each wait up to {} s, even under failurePolicy Ignore",
                self.delay()
            )
        } else {
            "are rejected".to_owned()
        };
        let mut explanation = Explanation::new(if self.is_in_the_way() {
            format!(
                "The failing webhook gates {gated}: the writes that it needs in order to recover {effect}."
            )
        } else {
            format!(
                "The webhook gates {gated}. If all its pods go down, as after a reboot, those writes {effect}."
            )
        });
        explanation
            .clues
            .extend(self.outage.as_ref().map(|outage| Clue {
                basis: outage.basis.clone(),
                text: format!("Calls fail because of {}", outage.cause),
            }));
        (explanation.clues).extend(
            by_purpose
                .iter()
                .map(|(purpose, gated)| link(*purpose, gated)),
        );
        let unplaced = self
            .gated
            .iter()
            .filter(|it| it.need.write.namespace.is_none());
        let unplaced = list(unplaced.map(|it| &it.need.write.resource));
        explanation.change(self.change()).advise_if((!self.has_conditions && !unplaced.is_empty()).then(|| {
            format!("No namespace holds {unplaced}. To let a new node join, take them out of the webhook's rules.")
        }))
    }

    fn delay(&self) -> f64 {
        let specs = self.gated.iter().map(|it| (&it.spec.webhook, it.spec));
        let specs = specs.collect::<BTreeMap<_, _>>().into_values();
        duration::of(specs.map(|spec| (spec, spec.timeout_seconds.into())))
    }

    fn change(&self) -> Change {
        let mut by_webhook = BTreeMap::<_, (_, Vec<_>)>::new();
        for Gated { need, spec, .. } in &self.gated {
            by_webhook
                .entry(&spec.webhook)
                .or_insert((spec, Vec::new()))
                .1
                .push(need);
        }
        let patches = by_webhook.into_values().filter_map(|(spec, needs)| {
            let patch = if self.has_conditions {
                Some(exemption::by_condition(spec, &needs))
            } else {
                exemption::by_namespace(spec, &needs)
            };
            Some((&spec.webhook, patch?))
        });
        let needs = || self.gated.iter().map(|it| &it.need);
        let (advice, effect) = if self.has_conditions {
            (
                format!(
                    "Exempt just these writes with a matchCondition: {}.",
                    describe(needs())
                ),
                "They then go unchecked, and nothing else does.".to_owned(),
            )
        } else {
            let namespaces = needs().filter_map(|need| need.write.namespace.as_deref());
            let namespaces =
                Vec::from_iter(namespaces.collect::<std::collections::BTreeSet<_>>()).join(", ");
            (
                format!(
                    "This API server has no matchConditions, so only whole namespaces can be \
                     exempted: {namespaces}. Every write there that the webhook checks today then \
                     goes unchecked, be it a RoleBinding, a Secret or anybody's pod."
                ),
                "Undo it once the webhook is back.".to_owned(),
            )
        };
        Change::of_webhooks(advice, &effect, patches)
    }
}

/// Every one of them, as nothing may go unchecked that was not named.
fn describe<'n>(needs: impl Iterator<Item = &'n Need>) -> String {
    let clauses = exemption::clauses(needs)
        .into_iter()
        .map(|((namespace, which), needs)| {
            let resources = needs.iter().map(|need| need.write.resource.to_string());
            let resources =
                Vec::from_iter(resources.collect::<std::collections::BTreeSet<_>>()).join(", ");
            let which = match which {
                Which::All => String::new(),
                Which::Labelled(labels) => format!(" labelled {}", selector(labels)),
                Which::NamesStartingWith(prefix) => format!(" named {prefix}…"),
                Which::OfDaemonSets => " of DaemonSets".to_owned(),
            };
            let place = namespace
                .map(|name| format!(" in {name}"))
                .unwrap_or_default();
            format!("{resources}{which}{place}")
        });
    clauses.collect::<Vec<_>>().join("; ")
}

/// One link of the cycle.
fn link(purpose: Purpose, gated: &[&Gated]) -> Clue {
    let webhooks = list(gated.iter().map(|it| &it.spec.webhook.name));
    let resources = list(gated.iter().map(|it| &it.need.write.resource));
    let place = match list(
        gated
            .iter()
            .filter_map(|it| it.need.write.namespace.as_ref()),
    ) {
        namespaces if namespaces.is_empty() => namespaces,
        namespaces => format!(" in {namespaces}"),
    };
    let consequence = match purpose {
        Purpose::NewPods => "the webhook's pods cannot be replaced without the webhook",
        Purpose::Readiness => "its pods cannot start or get calls without the webhook",
        Purpose::Network if gated.iter().all(|it| it.need.is_assumed) => {
            "the network plugin (CNI) that its pods need usually runs there"
        }
        Purpose::Network => "its pods need the network plugin (CNI), whose pods need the webhook",
        Purpose::Nodes => "its pods need a node, which needs the webhook to register",
        Purpose::Leases => {
            "without leases nodes turn NotReady and controllers stop, so nothing restarts it"
        }
        Purpose::Dns | Purpose::Upgrade | Purpose::Repair => "the fix has to write them",
    };
    let text = format!("Writes of {resources}{place} must pass {webhooks}: {consequence}");
    if gated.iter().any(|it| it.is_certain) {
        observed(text)
    } else {
        inferred(text)
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{SynTimeout, TlsCertRejected},
    };

    #[test]
    fn while_calls_work_it_is_a_risk_and_prints_no_patch() {
        Scene::new()
            .gates(&["pods"])
            .is("at_risk bootstrap_deadlock")
            .says("pods in shop");
        Scene::new().gates(&["secrets"]).is("idle");
    }

    #[test]
    fn it_leads_when_no_pod_can_be_created() {
        let scene = Scene::new().gates(&["*"]).no_pods();
        let [patch, undo] = &scene.changes("broken bootstrap_deadlock no_ready_endpoints")[..]
        else {
            panic!("expected a patch and its undo");
        };
        assert!(
            patch.contains("matchConditions") && patch.contains("csinodes"),
            "{patch}"
        );
        assert!(
            !patch.contains("namespaceSelector") && undo.contains("$patch"),
            "{patch}"
        );
    }

    #[test]
    fn an_expired_certificate_leads_and_warns_against_the_restart() {
        let scene = || {
            let rejected = Scene::new().gates(&["pods"]).on_both(TlsCertRejected);
            rejected.serves(|_| (), |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1))
        };
        assert_eq!(
            scene()
                .changes("broken cert_expired bootstrap_deadlock")
                .len(),
            2
        );
        scene()
            .answer()
            .says("a pod that is removed may not come back");
    }

    #[test]
    fn a_fix_that_writes_nothing_needs_no_exemption() {
        (Scene::new().gates(&["pods"]).at_caller(SynTimeout))
            .is("broken dropped_in_network? bootstrap_deadlock")
            .never("Take care");
    }

    #[test]
    fn a_pod_that_only_has_to_turn_ready_needs_no_new_pod() {
        let scene = Scene::new().gates(&["pods"]).unready();
        scene.changes("broken no_ready_endpoints bootstrap_deadlock");
    }

    #[test]
    fn an_old_api_server_is_told_what_else_goes_unchecked() {
        let scene = || {
            Scene::new()
                .gates(&["*"])
                .no_pods()
                .cluster(|it| it.version = Some("v1.26.3".into()))
        };
        let commands = scene().changes("broken bootstrap_deadlock no_ready_endpoints");
        assert!(commands[0].contains("NotIn") && !commands[0].contains("matchConditions"));
        (scene().answer())
            .says("kube-node-lease, kube-system, shop. Every write there")
            .says("No namespace holds nodes");
    }
}
