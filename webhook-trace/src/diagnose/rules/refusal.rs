//! The pod's own kernel refuses, because nothing listens where the Service points.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
    shared::{
        listening::{LOOKALIKES, Listening, other_ports, presence, refusing},
        restarts,
    },
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            listeners::{
                self, METRICS_OR_WEBHOOK, accepts, declares, has_no_listener, is_loopback,
            },
            pods::was_just_ready,
            reports::Report,
        },
        failures::failure::Failure,
        words::list,
    },
    model::{Cause, Destination, Endpoint, Hop, PodFacts},
};

pub struct Loopback(Option<Listening>);

impl Rule for Loopback {
    const ENTRY: &Entry = &Entry {
        cause: Cause("listening_on_loopback"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Listener,
        symptom: "`connection refused`, while `kubectl port-forward` works.",
        known_by: "The agent sees the port bound to 127.0.0.1 or ::1 only.",
        fix: "Listen on 0.0.0.0 or `::`.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let is_on_loopback = |at: &&Endpoint| {
            let all = listeners::at(facts, at, failure.time(facts)).unwrap_or_default();
            !all.iter().any(|it| accepts(it, at.address))
                && (all.iter()).any(|it| it.address.port() == at.address.port() && is_loopback(it))
        };
        let at = refusing(facts, failure)?.into_iter().find(is_on_loopback)?;
        Some(
            Claim::observed(Self(Listening::of(facts, failure, at)))
                .presence(presence(facts, failure)),
        )
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        Explanation::new(format!(
            "{} listens on loopback only, which nothing outside the pod can reach.",
            scope.the_server()
        ))
        .observed(self.0.as_ref().map(Listening::clue))
        .advise(format!(
            "Make it listen on all addresses (0.0.0.0 or ::), {}. A port-forward works as it is, \
             and proves nothing.",
            scope.ports()
        ))
        .needs(&[Repair::EditWorkload])
    }
}

pub struct WrongPort {
    ports: Vec<u16>,
    /// Unset if the ports are only declared.
    listening: Option<Listening>,
}

impl Rule for WrongPort {
    const ENTRY: &Entry = &Entry {
        cause: Cause("wrong_target_port"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Listener,
        symptom: "`connection refused`, always.",
        known_by: "The pod listens on another port, which is not one for metrics or health. It is \
                   `inferred` without an agent, and where the pod declares the target port.",
        fix: "Make the Service's `targetPort` and the server's port agree.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        refusing(facts, failure)?.into_iter().find_map(|at| {
            let (listening, mut ports) = (
                Listening::of(facts, failure, at),
                other_ports(facts, failure, at),
            );
            // Too likely to be for metrics to stand against `not_listening`, but worth a mention.
            let has_8443 = (listening.as_ref()).is_some_and(|it| it.has_port(METRICS_OR_WEBHOOK));
            let is_likely = !ports.is_empty();
            if !is_likely
                && has_8443
                && !facts.has_ever_worked()
                && at.address.port() != METRICS_OR_WEBHOOK
            {
                ports.push(METRICS_OR_WEBHOOK);
            }
            let found = (!ports.is_empty()).then_some(Self { ports, listening })?;
            let is_observed = is_likely
                && found.listening.is_some()
                && !was_just_ready(facts, at, facts.now())
                && !facts
                    .pod(at)
                    .is_some_and(|pod| declares(pod, at.address.port()))
                && !failure.may_be_foreign(facts);
            Some(Claim::new(found, is_observed).presence(presence(facts, failure)))
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (target, others) = (scope.ports(), list(&self.ports));
        let verb = self.listening.as_ref().map_or("declares", |_| "listens on");
        let caveat = "Declared ports need not be those that listen: an agent would show";
        let explanation = Explanation::new(format!(
            "The Service sends calls to {target}, and {} {verb} {others} instead.",
            scope.places()
        ))
        .observed(self.listening.as_ref().map(Listening::clue))
        .inferred(self.listening.is_none().then_some(caveat))
        .needs(&[Repair::EditService]);
        if scope.is_observed {
            return explanation.advise(format!(
                "Set the Service's targetPort to {others}, or make the server listen on {target}."
            ));
        }
        explanation.inspect(
            format!(
                "If {others} is the webhook's port, make it the Service's targetPort. If not, the \
                 webhook's server has not started. Its log should say which"
            ),
            scope.logs(),
        )
    }
}

pub struct NotListening {
    listening: Option<Listening>,
    pod: Option<PodFacts>,
    was_seen: bool,
    is_leaving: bool,
}

impl Rule for NotListening {
    const ENTRY: &Entry = &Entry {
        cause: Cause("not_listening"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Listener,
        symptom: "`connection refused`.",
        known_by: "The pod's own kernel refused, or the agent sees no listener, and no other cause \
                   of this section applies. Without an agent on its node it is `inferred`.",
        fix: "Read the pod's log, and add a readiness probe on the webhook's port.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let suspects = refusing(facts, failure)?;
        let silent = suspects.iter().find(|at| has_no_listener(facts, at));
        let was_seen = failure.has_arrived() || silent.is_some();
        let listens = |at: &&Endpoint| listeners::listens(facts, at) == Some(true);
        if !was_seen && !suspects.is_empty() && suspects.iter().all(listens) {
            return None;
        }
        // kube-proxy refuses in the same words for a Service that has no endpoint.
        let is_pods = |it: Report| it.pod_address(facts.backend).is_some();
        let is_url = matches!(facts.backend.destination, Destination::Url { .. });
        if suspects.is_empty()
            && failure.is_hearsay()
            && !is_url
            && !failure.report(facts).is_some_and(is_pods)
        {
            return None;
        }
        let at = silent.or(suspects.first());
        let is_leaving = |at: &&Endpoint| {
            facts.is_gone(at)
                || facts
                    .routable
                    .iter()
                    .any(|it| it.terminating && it.is_same(at))
        };
        let found = Self {
            listening: at.and_then(|at| Listening::of(facts, failure, at)),
            pod: at.and_then(|at| facts.pod(at)).cloned(),
            was_seen,
            is_leaving: !suspects.is_empty() && suspects.iter().all(is_leaving),
        };
        // That nothing listens is only the symptom where the call is at the wrong port or pod.
        let is_misdirected = failure.may_be_foreign(facts)
            || at.is_some_and(|at| !other_ports(facts, failure, at).is_empty());
        Some(Claim::new(found, was_seen && !is_misdirected).presence(presence(facts, failure)))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (ports, places) = (scope.ports(), scope.places());
        let summary = match (self.was_seen, scope.is_current) {
            (true, true) => format!("Nothing listens on {ports} in {places}."),
            (true, false) => format!("Calls found nothing listening on {ports} in {places}."),
            (false, _) => format!(
                "Connections to {places} are refused, most likely because nothing listens on {ports}."
            ),
        };
        let restarts = (self.pod.as_ref()).and_then(|pod| {
            Some(format!(
                "Pod {} has had {}",
                pod.name,
                restarts::describe(pod)?
            ))
        });
        let explanation = Explanation::new(summary)
            .observed(self.listening.as_ref().map(Listening::clue))
            .inferred((!self.was_seen).then_some(LOOKALIKES))
            .observed(restarts);
        if self.is_leaving {
            return explanation.advise(
                "The pod stopped listening while calls were still routed to it. Give it a preStop \
                 sleep of a few seconds.",
            );
        }
        let is_probed = |pod: &PodFacts| {
            (scope.endpoints.iter()).any(|at| pod.readiness_ports.contains(&at.address.port()))
        };
        let probe = self.pod.as_ref().filter(|pod| !is_probed(pod)).map(|_| {
            format!("Give the pod a readiness probe on {ports}, so that it gets no calls while it does not listen.")
        });
        explanation
            .inspect(
                format!("The server's log should say why it does not listen on {ports}"),
                scope.logs(),
            )
            .advise_if(probe)
            .needs(&[Repair::EditWorkload])
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{Refused, SynDropped},
    };

    fn refused_with(listeners: &[&str]) -> Scene {
        Scene::new().listens(listeners).on_both(Refused)
    }

    #[test]
    fn loopback_counts_only_on_the_target_port() {
        refused_with(&["127.0.0.1:9443"])
            .is("broken listening_on_loopback")
            .says("0.0.0.0");
        refused_with(&["127.0.0.1:6060"]).is("broken not_listening");
    }

    #[test]
    fn another_port_is_the_webhooks_only_where_the_target_is_not_declared() {
        (refused_with(&["[::]:10443"]).pod(|it| it.ports.clear()))
            .is("broken wrong_target_port")
            .says("targetPort to 10443");
        refused_with(&["[::]:10443"])
            .is("broken wrong_target_port?")
            .or_else("not_listening");
    }

    #[test]
    fn a_port_for_metrics_is_never_made_the_target() {
        for listener in ["[::]:8443", "[::]:8080"] {
            refused_with(&[listener])
                .is("broken not_listening")
                .never("targetPort");
        }
        refused_with(&["[::]:8443"])
            .answer()
            .or_else("wrong_target_port");
    }

    #[test]
    fn the_only_pod_is_broken_before_anybody_calls() {
        Scene::new().listens(&[]).is("broken not_listening");
        Scene::new()
            .listens(&[])
            .add_pod("webhook-b")
            .is("at_risk not_listening");
    }

    #[test]
    fn a_listener_that_is_out_of_sight_is_not_missing() {
        Scene::new().listens(&["0.0.0.0:15006"]).is("idle");
        Scene::new()
            .ago(600)
            .listens(&[])
            .ago(300)
            .answers()
            .counted(9, &[])
            .is("healthy");
    }

    #[test]
    fn a_firewalls_refusal_is_not_the_pods() {
        (Scene::new()
            .fails(Refused, SynDropped)
            .reason("NETFILTER_DROP"))
        .is("broken dropped_on_webhook_node");
    }
}
