//! The Service has no ready endpoint.

use jiff::Timestamp;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
    shared::restarts,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts, coverage::sees_arrivals, pods::first_ready, route::PROPAGATION,
            timeline::shift,
        },
        failures::failure::{Failure, Source},
        words::selector,
    },
    model::{Cause, Hop, PodFacts, Symptom},
};

pub enum NoReadyEndpoints {
    /// With when its first pod turned ready.
    HasSomeNow(Option<Timestamp>),
    NoSelector,
    NoPods {
        selector: String,
    },
    Terminating,
    /// A pod is ready, and is no endpoint.
    LeftOut {
        target_port: String,
    },
    Unready(Vec<PodFacts>),
    PodsUnread,
}

impl Rule for NoReadyEndpoints {
    const ENTRY: &Entry = &Entry {
        cause: Cause("no_ready_endpoints"),
        specificity: Specificity::Broad,
        hop: Some(Hop::Caller),
        section: Section::Objects,
        symptom: "`no endpoints available for service`, or `connection refused` through kube-proxy.",
        known_by: "The EndpointSlices have nothing ready. The evidence says why each pod is not.",
        fix: "Repair or scale the pods, or correct the selector. During an install, use \
              [`wait`](wait.md).",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let is_observed = fits(facts, failure)?;
        let are_known = facts.service().is_some_and(|it| it.endpoints_known);
        // Whether a terminating endpoint gets calls depends on who picks it.
        let presence = match &facts.routable[..] {
            [] if are_known => Presence::Still,
            [first, ..] if are_known && first.ready => Presence::Gone,
            _ => Presence::Unknown,
        };
        Some(Claim::new(Self::of(facts), is_observed).presence(presence))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let name = scope.service_name();
        let none = Explanation::new(format!("{} has no ready endpoint.", scope.the_service()));
        match self {
            Self::HasSomeNow(ready) => Explanation::new(format!(
                "The Service {name} had no ready endpoint when it was called. It has now."
            ))
            .observed(ready.map(|ready| format!("Its first pod turned Ready {}", scope.ago(ready))))
            .inspect(
                "Run two replicas with a PodDisruptionBudget, and hold an install until the \
                 webhook serves",
                scope.wait(),
            ),
            Self::NoSelector => none
                .advise("The Service has no selector: give it one, or write its EndpointSlices.")
                .needs(&[Repair::EditService]),
            Self::NoPods { selector } => none
                .observed([format!("No pod matches its selector {selector}")])
                .inspect(
                    "Scale the webhook's workload up, see why it creates no pods, or correct the \
                     Service's selector",
                    scope.kubectl(&[
                        "get",
                        "deployments,replicasets,daemonsets,pods",
                        "--show-labels",
                    ]),
                )
                .needs(&[Repair::EditWorkload]),
            Self::Terminating => none.advise(
                "Its only pods are terminating. Run two replicas, with a PodDisruptionBudget and \
                 maxUnavailable: 0.",
            ),
            Self::LeftOut { target_port } => none.advise(format!(
                "A pod is Ready and is no endpoint. Check that it has a container port for the \
                 targetPort {target_port}, and that the EndpointSlice controller runs."
            )),
            Self::Unready(pods) => unready(none, pods, scope).needs(&[Repair::EditWorkload]),
            Self::PodsUnread => none.inspect(
                "See whether its pods exist and are ready",
                scope.kubectl(&["get", "pods", "-o", "wide"]),
            ),
        }
    }
}

/// Whether it was observed, if it fits at all.
fn fits(facts: &Facts, failure: &Failure) -> Option<bool> {
    let first_ready = first_ready(facts);
    let none_ready =
        facts.service_name().is_some() && !facts.backend.endpoints.iter().any(|at| at.ready);
    match (&failure.source, failure.symptom) {
        (_, Symptom::NoEndpoints) => Some(true),
        // kube-proxy rejects the ClusterIP itself, so the dial never gets an endpoint.
        (Source::Wire(_), Symptom::Unreachable)
            if failure.endpoint.is_none() && facts.service_name().is_some() =>
        {
            let dial = failure.connection()?;
            let was_early = first_ready.is_none_or(|it| dial.began() < shift(it, PROPAGATION));
            let lacks_route = dial.main().detail.error.as_deref() == Some("ENETUNREACH");
            ((none_ready || was_early) && !failure.has_arrived() && !lacks_route)
                .then_some(none_ready)
        }
        // An API server that picks endpoints itself passes over terminating ones.
        (Source::Counters(_), Symptom::FailedAtOnce) => {
            let counts = facts.counts.as_ref()?;
            let came_later =
                first_ready > Some(counts.since) && counts.total.worked > 0 && !counts.is_rising();
            let none_known = none_ready && facts.service().is_some_and(|it| it.endpoints_known);
            // kube-proxy does send calls to a terminating pod, so its node must have seen none.
            let was_watched = facts.routable.is_empty()
                || sees_arrivals(facts, shift(counts.since, facts.timeout()));
            ((none_known || came_later) && was_watched).then_some(false)
        }
        _ => None,
    }
}

impl NoReadyEndpoints {
    fn of(facts: &Facts) -> Self {
        let ready = facts.pods().iter().filter_map(|pod| pod.ready_since).min();
        if facts
            .backend
            .endpoints
            .iter()
            .any(|endpoint| endpoint.ready)
        {
            return Self::HasSomeNow(ready);
        }
        let (Some(pods), Some(service)) = (&facts.objects.pods, facts.service()) else {
            return Self::PodsUnread;
        };
        if service.selector.is_empty() {
            Self::NoSelector
        } else if pods.is_empty() {
            let selector = selector(&service.selector);
            Self::NoPods { selector }
        } else if !facts.routable.is_empty() {
            Self::Terminating
        } else if ready.is_some() {
            let port = facts.service_name().map(|(.., port)| port);
            let target = service.ports.iter().find(|it| Some(it.0) == port);
            let target_port = target.map(|it| it.1.clone()).unwrap_or_default();
            Self::LeftOut { target_port }
        } else {
            Self::Unready(pods.iter().take(3).cloned().collect())
        }
    }
}

fn unready(explanation: Explanation, pods: &[PodFacts], scope: &Scope) -> Explanation {
    let clues = pods.iter().map(|pod| {
        let trouble = pod.trouble.as_deref();
        let trouble = trouble.unwrap_or("its readiness probe has not passed");
        let restarts = restarts::describe(pod).map(|it| format!(" ({it})"));
        format!(
            "Pod {} is not ready: {trouble}{}",
            pod.name,
            restarts.unwrap_or_default()
        )
    });
    let (explanation, pod) = (explanation.observed(clues), &pods[0]);
    let name = format!("pod/{}", pod.name);
    let describe = scope.kubectl(&["describe", &name]);
    match (pod.restarts, pod.last_exit.as_deref()) {
        (1.., Some("OOMKilled")) => explanation.inspect(
            "Its container is killed for memory. Raise the limit",
            describe,
        ),
        (1.., _) => explanation.inspect(
            "Its container keeps ending. The log of the last run should say why",
            scope.kubectl(&["logs", &name, "--all-containers", "--previous", "--tail=50"]),
        ),
        _ => explanation.inspect("See why its pods are not ready", describe),
    }
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::tests::scene::Scene, model::Outcome::Unreachable};

    #[test]
    fn says_why_no_pod_is_ready() {
        Scene::new()
            .unready()
            .is("broken no_ready_endpoints")
            .says("readiness probe has not passed");
        (Scene::new()
            .unready()
            .killed("OOMKilled")
            .is("broken no_ready_endpoints"))
        .says("Raise the limit");
        (Scene::new()
            .unready()
            .killed("Error")
            .is("broken no_ready_endpoints"))
        .says("--previous");
        Scene::new()
            .no_pods()
            .is("broken no_ready_endpoints")
            .says("No pod matches");
    }

    #[test]
    fn kube_proxys_rejection_is_put_down_to_a_pod_that_was_not_yet_ready() {
        (Scene::new()
            .ago(30)
            .untranslated(Unreachable)
            .ago(20)
            .turns_ready())
        .is("recovered no_ready_endpoints?")
        .says("It has now");
    }
}
