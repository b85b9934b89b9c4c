//! The Service leads nowhere.

use jiff::SignedDuration;

use super::{Account, Group, Rule, is, observed_if};
use crate::{
    diagnose::{
        case::{Case, shift},
        failure::{Failure, Source},
        words::{count, list, observed, selector},
    },
    model::{Basis, CaBundle, Cause, Clue, ServiceLookup, Side, Symptom, WebhookKind},
};

/// How long kube-proxy may take to route to a pod that turned ready.
const PROPAGATION: SignedDuration = SignedDuration::from_secs(10);

/// What makes every call fail, going by the objects alone.
pub fn impossible(case: &Case) -> Option<Symptom> {
    let gates = &case.facts.specs;
    if !gates.is_empty()
        && gates
            .iter()
            .all(|gate| gate.ca_bundle == CaBundle::Unreadable)
    {
        return Some(Symptom::UnreadableCaBundle);
    }
    let (.., port) = case.service_name()?;
    let service = match &case.facts.service {
        ServiceLookup::Unknown => return None,
        ServiceLookup::Missing => return Some(Symptom::ServiceMissing),
        ServiceLookup::Found(service) if service.external_name.is_some() => return None,
        ServiceLookup::Found(service) => service,
    };
    if !service.ports.iter().any(|&(served, _)| served == port) {
        return Some(Symptom::PortMissing);
    }
    (service.endpoints_known && case.routable().is_empty()).then_some(Symptom::NoEndpoints)
}

fn still(case: &Case, symptom: Symptom) -> Option<bool> {
    (case.facts.service != ServiceLookup::Unknown).then(|| impossible(case) == Some(symptom))
}

fn name(case: &Case) -> String {
    case.service_name().map_or_else(
        || case.backend.name.clone(),
        |(namespace, name, _)| format!("{namespace}/{name}"),
    )
}

pub static SERVICE_MISSING: Rule = Rule::new(
    Cause::ServiceMissing,
    |_, failure| is(failure, Symptom::ServiceMissing),
    |case, _| {
        let tense = if case.service().is_some() {
            "did not exist when it was called"
        } else {
            "does not exist"
        };
        let missing = case.facts.service == ServiceLookup::Missing;
        let leftovers = case.backend.webhooks.iter().map(|webhook| {
            let name = &webhook.configuration;
            match webhook.kind {
                WebhookKind::Conversion => format!(
                    "If it was uninstalled, set spec.conversion to `strategy: None` in the CRD \
                     {name}. Keep the CRD: all its objects would go with it."
                ),
                WebhookKind::ApiService => {
                    format!("If it was uninstalled, remove the APIService {name}.")
                }
                ref kind => {
                    format!(
                        "If it was uninstalled, remove the {kind} webhook configuration {name}."
                    )
                }
            }
        });
        let leftovers = std::collections::BTreeSet::from_iter(leftovers);
        Account::new(format!("The Service {} {tense}.", name(case)))
            .clues(
                missing.then(|| observed(format!("The API server has no Service {}", name(case)))),
            )
            .fix("If the webhook should be running, reinstall it, or correct clientConfig.service.")
            .then(leftovers)
    },
)
.present(|case, _| still(case, Symptom::ServiceMissing));

pub static PORT_MISSING: Rule = Rule::new(
    Cause::ServicePortMissing,
    |_, failure| is(failure, Symptom::PortMissing),
    |case, _| {
        let port = case.service_name().map_or(443, |(.., port)| port);
        let ports = case.service().map(|service| {
            list(
                service
                    .ports
                    .iter()
                    .map(|(port, target)| format!("{port} (to {target})")),
            )
        });
        Account::new(format!(
            "The configuration calls port {port}, which the Service {} lacks.",
            name(case)
        ))
        .clues(ports.map(|ports| {
            observed(format!(
                "The Service's TCP ports: {}",
                if ports.is_empty() { "none" } else { &ports }
            ))
        }))
        .fix(format!(
            "Set clientConfig.service.port to a port of the Service (not a targetPort), or add \
             port {port} to the Service."
        ))
    },
)
.present(|case, _| still(case, Symptom::PortMissing));

pub static NO_READY_ENDPOINTS: Rule =
    Rule::new(Cause::NoReadyEndpoints, claims_no_endpoints, no_endpoints).present(|case, _| {
        // Whether a terminating endpoint gets calls depends on who picks it.
        let is_clear = case.routable().iter().all(|endpoint| endpoint.ready);
        case.service()
            .filter(|service| service.endpoints_known && is_clear)
            .and(still(case, Symptom::NoEndpoints))
    });

fn claims_no_endpoints(case: &Case, failure: &Failure) -> Option<Basis> {
    let first_ready = case
        .routable()
        .iter()
        .map(|endpoint| case.pod(endpoint)?.ready_since)
        .min()
        .flatten();
    let none_ready = case.service_name().is_some()
        && !case.backend.endpoints.iter().any(|endpoint| endpoint.ready);
    match (&failure.source, failure.symptom) {
        (_, Symptom::NoEndpoints) => Some(Basis::Observed),
        // kube-proxy rejects the ClusterIP itself, so the dial never gets an endpoint.
        (Source::Wire(connection), Symptom::Unreachable)
            if failure.endpoint.is_none() && case.service_name().is_some() =>
        {
            let is_explained = none_ready
                || first_ready.is_none_or(|ready| connection.began() < shift(ready, PROPAGATION));
            let reached_node = connection.on(&Side::Webhook).is_some();
            let lacks_route = connection.main().detail.error.as_deref() == Some("ENETUNREACH");
            (is_explained && !reached_node && !lacks_route).then(|| observed_if(none_ready))
        }
        // An API server that picks endpoints itself passes over terminating ones.
        (Source::Counters, Symptom::FailedAtOnce) => {
            let calls = case.calls.as_ref()?;
            let came_later = first_ready.is_some_and(|ready| ready > calls.since)
                && calls.total.worked > 0
                && !calls.is_rising();
            let was_watched = case.routable().iter().all(|endpoint| {
                case.witness(endpoint, shift(calls.since, case.timeout()))
                    .is_ok()
            });
            let none_known = none_ready
                && case
                    .service()
                    .is_some_and(|service| service.endpoints_known);
            // kube-proxy does send calls to a terminating pod, so its node must have seen none.
            ((none_known || came_later) && was_watched).then_some(Basis::Inferred)
        }
        _ => None,
    }
}

fn no_endpoints(case: &Case, _: &Group) -> Account {
    let ready = case.pods().iter().filter_map(|pod| pod.ready_since).min();
    if case.backend.endpoints.iter().any(|endpoint| endpoint.ready) {
        return Account::new(format!(
            "The Service {} had no ready endpoint when it was called. It has now.",
            name(case)
        ))
        .clues(
            ready.map(|ready| observed(format!("Its first pod turned Ready {}", case.ago(ready)))),
        )
        .fix(
            "Run two replicas with a PodDisruptionBudget, and hold an install until the webhook \
             serves:",
        )
        .fix(case.command(&["webhook-trace", "wait", &case.backend.name]));
    }
    let selects = case.service().map(|service| selector(&service.selector));
    let account = Account::new(format!("The Service {} has no ready endpoint.", name(case)))
        .clues(pods(case));
    match (&case.facts.pods, selects) {
        (Some(_), Some(selects)) if selects.is_empty() => {
            account.fix("The Service has no selector: give it one, or write its EndpointSlices.")
        }
        (Some(pods), Some(selects)) if pods.is_empty() => account
            .clues([observed(format!("No pod matches its selector {selects}"))])
            .fix(
                "Scale the webhook's workload up, see why it creates no pods, or correct the \
                 Service's selector:",
            )
            .then(case.kubectl(&[
                "get",
                "deployments,replicasets,daemonsets,pods",
                "--show-labels",
            ])),
        _ if !case.routable().is_empty() => account.fix(
            "Its only pods are terminating. Run two replicas, with a PodDisruptionBudget and \
             maxUnavailable: 0.",
        ),
        (Some(_), _) if ready.is_some() => {
            let port = case.service_name().map(|(.., port)| port);
            let target = case.service().and_then(|service| {
                service
                    .ports
                    .iter()
                    .find(|(served, _)| Some(*served) == port)
            });
            account.fix(format!(
                "A pod is Ready and is no endpoint. Check that it has a container port for the \
                 targetPort {}, and that the EndpointSlice controller runs.",
                target.map_or("", |(_, target)| target)
            ))
        }
        (Some(pods), _) if !pods.is_empty() => account
            .fix("See why its pods are not ready:")
            .then(case.kubectl(&["describe", "pod", &pods[0].name])),
        _ => account
            .fix("See whether its pods exist and are ready:")
            .then(case.kubectl(&["get", "pods", "-o", "wide"])),
    }
}

fn pods(case: &Case) -> Vec<Clue> {
    let unready = case.pods().iter().filter(|pod| pod.ready_since.is_none());
    let clues = unready.take(3).map(|pod| {
        let trouble = pod
            .trouble
            .as_deref()
            .unwrap_or("its readiness probe has not passed");
        let restarts = match (pod.restarts, &pod.last_exit) {
            (0, _) => String::new(),
            (restarts, exit) => format!(
                " ({}, the last after {})",
                count(restarts, "restart"),
                exit.as_deref().unwrap_or("an exit")
            ),
        };
        observed(format!(
            "Pod {} is not ready: {trouble}{restarts}",
            pod.name
        ))
    });
    clues.collect()
}
