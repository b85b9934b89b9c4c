//! Calls go to an address at which the pod no longer is.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            connections::DropKind,
            pods::{Absence, absence},
            route,
        },
        failures::failure::Failure,
        words::list,
    },
    model::{Cause, Endpoint, Hop, Side, Symptom},
};

pub struct StaleEndpoint {
    absent: Vec<(Endpoint, Absence)>,
    /// The reason for which the webhook's node had nowhere to send the packet.
    dead_end: Option<String>,
    /// The EndpointSlices have long been right, and the caller's node has not followed.
    is_routed_late: bool,
}

impl Rule for StaleEndpoint {
    const ENTRY: &Entry = &Entry {
        cause: Cause("stale_endpoint"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Objects,
        symptom: "`no route to host` after 3 s, or `context deadline exceeded`.",
        known_by: "The pod is gone or has another address, no process has its address, its node \
                   found nowhere to deliver the SYN, or kube-proxy still uses an endpoint that was \
                   removed.",
        fix: "Check the kubelet and the network plugin on that node. If the objects show that the \
              pod has gone, see why kube-controller-manager or kube-proxy has not followed.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let discard = failure.discard();
        let kind = discard.map(DropKind::of);
        let dead_end =
            discard.filter(|it| it.side == Side::Webhook && kind == Some(DropKind::DeadEnd));
        let is_silence = match kind {
            Some(kind) => matches!(kind, DropKind::DeadEnd | DropKind::Unspecified),
            None => {
                !failure.has_arrived()
                    && matches!(
                        failure.symptom,
                        Symptom::Unreachable
                            | Symptom::DialTimeout
                            | Symptom::RequestUnacked
                            | Symptom::Timeout
                    )
            }
        };
        let suspects = failure.suspects(facts).into_iter().filter(|_| is_silence);
        let absent = suspects.filter_map(|at| Some((at.clone(), absence(facts, at)?)));
        let is_routed_late =
            (failure.endpoint.as_ref().zip(failure.connection())).is_some_and(|(at, dial)| {
                dial.symptom().is_dial()
                    && route::is_cluster_ip(facts, dial.main().dialed)
                    && route::was_routed_late(facts, at, dial.began())
            });
        let found = Self {
            absent: absent.collect(),
            dead_end: dead_end.and_then(|it| it.drop_reason.clone()),
            is_routed_late,
        };
        let is_in_objects = found.absent.iter().any(|(_, it)| *it != Absence::NoProcess);
        let is_observed = is_in_objects || found.dead_end.is_some() || is_routed_late;
        let places: Vec<_> = found.absent.iter().map(|(at, _)| at.clone()).collect();
        let presence = if places.is_empty() {
            Presence::Unknown
        } else {
            Presence::Still
        };
        (is_observed || !places.is_empty()).then(|| {
            Claim::new(found, is_observed)
                .at(&places)
                .presence(presence)
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (places, nodes) = (scope.places(), scope.nodes());
        let dead_end = (self.dead_end.as_ref())
            .map(|reason| format!("{nodes} found nowhere to deliver the packets ({reason})"));
        let absences = self.absent.iter().map(|(at, absence)| {
            let (pod, ip) = (at.pod.as_deref().unwrap_or_default(), at.address.ip());
            match absence {
                Absence::Deleted => {
                    format!("The pod {pod} no longer exists, and is still an endpoint")
                }
                Absence::Moved(to) => {
                    format!("The pod {pod} has the address {}, not {ip}", list(to))
                }
                Absence::NoProcess => format!("No process on {nodes} has the address {ip}"),
            }
        });
        let summary = if scope.is_current {
            format!("Calls go to {places}, and nothing is at that address any more.")
        } else {
            format!("Calls went to {places} when nothing was at that address.")
        };
        let explanation = Explanation::new(summary)
            .observed(dead_end)
            .observed(absences);
        match self.absent.first() {
            _ if self.is_routed_late => explanation
                .observed(["That address had been removed from the EndpointSlices well before"])
                .advise(format!(
                    "Check that kube-proxy, or what replaces it, runs on {} and reaches the API \
                     server.",
                    scope.callers()
                )),
            _ if !scope.is_current => explanation.advise(
                "Calls no longer fail there. A second replica on another node shortens such a gap.",
            ),
            Some((_, Absence::Deleted | Absence::Moved(_))) => explanation.advise(
                "The EndpointSlice is behind, and the pod is not at fault. Check that \
                 kube-controller-manager runs, and that no webhook blocks its writes.",
            ),
            _ => explanation
                .inspect(
                    format!(
                        "Check the kubelet and the network plugin on {nodes}, and the pod's events"
                    ),
                    scope.on_pod("describe", &[]),
                )
                .needs(&[Repair::RestartPods]),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{SynDropped, SynTimeout},
    };

    #[test]
    fn the_objects_alone_show_a_pod_that_has_gone() {
        let gone = || {
            Scene::new()
                .no_agents()
                .objects(|it| it.pods = Some(Vec::new()))
        };
        gone()
            .is("broken stale_endpoint")
            .says("kube-controller-manager");
        gone().timed_out(3).is("broken stale_endpoint");
        gone()
            .pasted("context deadline exceeded")
            .is("broken stale_endpoint");
    }

    #[test]
    fn a_pod_with_a_new_address_is_left_alone() {
        (Scene::new()
            .pod(|it| it.addresses = vec![[10, 1, 0, 9].into()])
            .at_caller(SynTimeout))
        .is("broken stale_endpoint")
        .says("the pod is not at fault");
    }

    #[test]
    fn a_dead_end_is_not_a_firewall() {
        let dropped = |reason| Scene::new().fails(SynTimeout, SynDropped).reason(reason);
        dropped("NEIGH_FAILED")
            .is("broken stale_endpoint")
            .says("describe pod/webhook-a");
        dropped("NETFILTER_DROP").is("broken dropped_on_webhook_node");
    }

    #[test]
    fn kube_proxy_is_blamed_for_an_endpoint_that_was_removed_long_ago() {
        (Scene::new()
            .add_pod("webhook-b")
            .ago(300)
            .removed()
            .ago(5)
            .at_caller(SynTimeout))
        .is("broken stale_endpoint")
        .says("kube-proxy");
    }
}
