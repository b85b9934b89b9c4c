//! The pod's own kernel refuses, because nothing listens where the Service points.

use super::{Account, Group, Rule, observed_if, startup};
use crate::{
    diagnose::{
        case::Case,
        connection::Connection,
        failure::{Failure, Source},
        wire::accepts,
        words::{inferred, list, observed, place},
    },
    model::{Basis, Cause, ChangeKind, Clue, Endpoint, Listener, Side, Symptom},
};

/// Where controllers and service meshes serve metrics, health and profiles by default.
const AUXILIARY_PORTS: [u16; 9] = [4143, 4191, 6060, 8080, 8081, 8888, 9090, 9402, 10254];
const MESH_PORTS: std::ops::RangeInclusive<u16> = 15000..=15090;

pub(super) const LOOKALIKES: &str = "A listener on loopback or on another port, or a firewall \
                                     that rejects, would look the same from here";

/// Whether the agent sees that nothing in the pod would take a call.
pub(super) fn is_deaf(case: &Case, endpoint: &Endpoint) -> bool {
    let listeners = case.wire.listeners(endpoint.address);
    // A mesh redirects what arrives to its proxy, and a sandbox has a network stack of its own.
    endpoint.pod.is_some()
        && !case.pod(endpoint).is_some_and(|pod| pod.sandboxed)
        && listeners.is_some_and(|listeners| {
            !listeners.iter().any(|listener| {
                accepts(listener, endpoint.address)
                    || matches!(listener.address.port(), 4143 | 15006)
            })
        })
}

/// Whether a listener that would take a call is there now.
pub(super) fn listens(case: &Case, endpoint: &Endpoint) -> Option<bool> {
    let listeners = case
        .wire
        .listeners(endpoint.address)
        .filter(|_| !case.is_gone(endpoint))?;
    Some(
        listeners
            .iter()
            .any(|listener| accepts(listener, endpoint.address)),
    )
}

/// Over once a listener is there, whether or not anybody has called since.
pub(super) fn present(case: &Case, failure: &Failure) -> Option<bool> {
    let is_seen = matches!(failure.source, Source::Pasted(_))
        || failure
            .connection()
            .is_some_and(|connection| connection.on(&Side::Webhook).is_some());
    let suspects = failure.suspects(case);
    (is_seen
        && !suspects.is_empty()
        && suspects
            .iter()
            .all(|endpoint| listens(case, endpoint) == Some(true)))
    .then_some(false)
}

/// What listened in the pod when the failure happened, or else now.
fn listeners<'a>(
    case: &Case<'a>,
    failure: &Failure,
    endpoint: &Endpoint,
) -> Option<&'a [Listener]> {
    let then = failure.connection().map_or(case.now(), Connection::ended);
    let changes = case.wire.changes.iter().filter(|change| {
        change.kind == ChangeKind::Listeners
            && change.endpoint == endpoint.address
            && change.pod == endpoint.pod
            && change.time <= then
    });
    let recorded = changes
        .max_by_key(|change| change.time)
        .map(|change| &change.listeners[..]);
    let current = case
        .wire
        .listeners(endpoint.address)
        .filter(|_| !case.is_gone(endpoint));
    if listens(case, endpoint) == Some(false) {
        current
    } else {
        recorded.or(current)
    }
}

fn refusing<'a>(case: &Case<'a>, failure: &'a Failure) -> Vec<&'a Endpoint> {
    if failure.symptom == Symptom::Refused {
        failure.suspects(case)
    } else {
        Vec::new()
    }
}

fn listening_clues(case: &Case, group: &Group) -> Vec<Clue> {
    let clues = group.endpoints.iter().filter_map(|endpoint| {
        let listeners = listeners(case, group.best(), endpoint)?;
        let is_host = case.pod(endpoint).is_some_and(|pod| pod.host_network);
        let relevant = listeners
            .iter()
            .filter(|listener| !is_host || listener.address.port() == endpoint.address.port());
        let addresses = list(relevant.map(|listener| listener.address));
        Some(observed(match (addresses.is_empty(), is_host) {
            (true, true) => format!(
                "Nothing on the host network of {} listens on that port",
                place(endpoint)
            ),
            (true, false) => format!("Nothing at all listens in {}", place(endpoint)),
            (false, _) => format!("In {}, only {addresses} listens", place(endpoint)),
        }))
    });
    clues.take(2).collect()
}

pub static LOOPBACK: Rule = Rule::new(
    Cause::ListeningOnLoopback,
    |case, failure| {
        let is_on_loopback = |endpoint: &&Endpoint| {
            listeners(case, failure, endpoint).is_some_and(|listeners| {
                !listeners
                    .iter()
                    .any(|listener| accepts(listener, endpoint.address))
                    && listeners.iter().any(|listener| {
                        listener.address.port() == endpoint.address.port()
                            && listener.address.ip().to_canonical().is_loopback()
                    })
            })
        };
        refusing(case, failure)
            .iter()
            .any(is_on_loopback)
            .then_some(Basis::Observed)
    },
    |case, group| {
        Account::new(format!(
            "The server in {} listens on loopback only, which nothing outside the pod can reach.",
            group.places()
        ))
        .clues(listening_clues(case, group))
        .fix(format!(
            "Make it listen on all addresses (0.0.0.0 or ::), {}. A port-forward works as it is, \
             and proves nothing.",
            group.ports()
        ))
    },
)
.present(present);

/// Ports on which the webhook may be serving instead, and whether an agent saw them listen.
fn other_ports(case: &Case, failure: &Failure, endpoint: &Endpoint) -> (Vec<u16>, bool) {
    let pod = case.pod(endpoint);
    let target = endpoint.address.port();
    let declared = pod.map_or(&[][..], |pod| &pod.ports);
    let name_of = |port| {
        declared
            .iter()
            .find(|(number, _)| *number == port)
            .map(|(_, name)| name.as_str())
    };
    let is_candidate = |&port: &u16| {
        let is_auxiliary = match name_of(port) {
            Some(name) if name.contains("webhook") => false,
            // Where the target is declared, every other declared port has a job of its own.
            Some(name) => {
                name_of(target).is_some()
                    || ["metric", "health", "probe", "prof", "prom"]
                        .iter()
                        .any(|word| name.contains(word))
                    || AUXILIARY_PORTS.contains(&port)
            }
            None => {
                AUXILIARY_PORTS.contains(&port)
                    || MESH_PORTS.contains(&port)
                    || pod.is_none_or(|pod| pod.host_network)
            }
        };
        port != target && !is_auxiliary && !pod.is_some_and(|pod| pod.plain_ports.contains(&port))
    };
    match listeners(case, failure, endpoint) {
        Some(listeners) => {
            let reachable = listeners
                .iter()
                .filter(|listener| !listener.address.ip().to_canonical().is_loopback());
            (
                reachable
                    .map(|listener| listener.address.port())
                    .filter(is_candidate)
                    .collect(),
                true,
            )
        }
        None if name_of(target).is_some() => (Vec::new(), false),
        None => (
            declared
                .iter()
                .map(|&(port, _)| port)
                .filter(is_candidate)
                .collect(),
            false,
        ),
    }
}

fn claims_wrong_port(case: &Case, failure: &Failure) -> Option<Basis> {
    refusing(case, failure).into_iter().find_map(|endpoint| {
        // A port that has ever worked is the right one.
        let is_right = case.wire.last_success(Some(endpoint.address)).is_some()
            || startup::listened_later(case, failure, endpoint);
        let (ports, seen) = other_ports(case, failure, endpoint);
        (!is_right && !ports.is_empty())
            .then(|| observed_if(seen && !startup::was_just_ready(case, failure, endpoint)))
    })
}

pub static WRONG_PORT: Rule =
    Rule::new(Cause::WrongTargetPort, claims_wrong_port, |case, group| {
        let found: Vec<_> = group
            .endpoints
            .iter()
            .map(|endpoint| other_ports(case, group.best(), endpoint))
            .collect();
        let others = list(found.iter().flat_map(|(ports, _)| ports));
        let seen = found.iter().any(|&(_, seen)| seen);
        let verb = if seen { "listens on" } else { "declares" };
        Account::new(format!(
            "The Service sends calls to {}, and {} {verb} {others} instead.",
            group.ports(),
            group.places()
        ))
        .clues(listening_clues(case, group))
        .clues(
            (!seen).then(|| {
                inferred("Declared ports need not be those that listen: an agent would show")
            }),
        )
        .fix(format!(
            "Set the Service's targetPort to {others}, or make the server listen on {}.",
            group.ports()
        ))
    })
    .present(present);

fn claims_not_listening(case: &Case, failure: &Failure) -> Option<Basis> {
    if failure.symptom != Symptom::Refused {
        return None;
    }
    let suspects = failure.suspects(case);
    let was_seen = failure
        .connection()
        .is_some_and(|connection| connection.on(&Side::Webhook).is_some());
    if was_seen || suspects.iter().any(|endpoint| is_deaf(case, endpoint)) {
        return Some(Basis::Observed);
    }
    let all_listen = !suspects.is_empty()
        && suspects
            .iter()
            .all(|endpoint| listens(case, endpoint) == Some(true));
    (!all_listen).then_some(Basis::Inferred)
}

pub static NOT_LISTENING: Rule =
    Rule::new(Cause::NotListening, claims_not_listening, |case, group| {
        let is_seen = group
            .failures
            .iter()
            .any(|failure| claims_not_listening(case, failure) == Some(Basis::Observed));
        let pods: Vec<_> = group
            .endpoints
            .iter()
            .filter_map(|endpoint| case.pod(endpoint))
            .collect();
        let crashed = pods.iter().find(|pod| pod.restarts > 0);
        let is_leaving = group.endpoints.iter().all(|endpoint| {
            case.is_gone(endpoint)
                || case
                    .routable()
                    .iter()
                    .any(|routable| routable.terminating && routable.address == endpoint.address)
        });
        let summary = if is_seen {
            format!(
                "Nothing listens on {} in {}.",
                group.ports(),
                group.places()
            )
        } else {
            format!(
                "Connections to {} are refused, most likely because nothing listens on {}.",
                group.places(),
                group.ports()
            )
        };
        let account = Account::new(summary)
            .clues(listening_clues(case, group))
            .clues((!is_seen).then(|| inferred(LOOKALIKES)))
            .clues(crashed.map(|pod| {
                observed(format!(
                    "Pod {} has restarted {} times, the last after {}",
                    pod.name,
                    pod.restarts,
                    pod.last_exit.as_deref().unwrap_or("an exit")
                ))
            }));
        if is_leaving && !group.endpoints.is_empty() {
            return account.fix(
                "The pod stopped listening while calls were still routed to it. Give it a preStop \
                 sleep of a few seconds.",
            );
        }
        account
            .fix(format!(
                "Give the pod a readiness probe on {}, so that it gets no calls while it does not \
                 listen. Its log should say why it does not:",
                group.ports()
            ))
            .then(case.logs(&group.endpoints, &["--tail=50"]))
    })
    .present(present);
