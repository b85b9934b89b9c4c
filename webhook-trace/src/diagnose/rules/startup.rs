//! The pod was given calls before it listened.

use jiff::{SignedDuration, Timestamp};

use super::{Account, Group, Rule, observed_if, refusal};
use crate::{
    diagnose::{
        case::{Case, is_same, shift},
        connection::Connection,
        failure::{Failure, Source},
        wire::accepts,
        words::{date, inferred, list, observed, span},
    },
    model::{Basis, Cause, ChangeKind, Endpoint, Moment, Side, Symptom, WebhookKind},
};

const STARTING: SignedDuration = SignedDuration::from_mins(1);
/// The API keeps whole seconds, and the agent hears a little later.
const ROUNDING: SignedDuration = SignedDuration::from_secs(2);

fn failed_at(case: &Case, failure: &Failure) -> Timestamp {
    failure.connection().map_or(case.now(), Connection::ended)
}

/// When the endpoint last turned ready before `before`. The agent's record outlives the pod.
fn turned_ready(case: &Case, endpoint: &Endpoint, before: Timestamp) -> Option<Timestamp> {
    let before = shift(before, ROUNDING);
    let changes = case.wire.changes.iter().filter(|change| {
        change.kind == ChangeKind::Ready
            && change.endpoint == endpoint.address
            && change.pod == endpoint.pod
            && change.time <= before
    });
    let recorded = changes.map(|change| change.time).max();
    match case
        .pod(endpoint)
        .and_then(|pod| pod.ready_since)
        .filter(|&ready| ready <= before)
    {
        Some(ready) => Some(
            recorded
                .filter(|&time| (ready..shift(ready, ROUNDING)).contains(&time))
                .unwrap_or(ready),
        ),
        None => recorded,
    }
}

pub(super) fn was_just_ready(case: &Case, failure: &Failure, endpoint: &Endpoint) -> bool {
    let failed = failed_at(case, failure);
    turned_ready(case, endpoint, failed)
        .is_some_and(|ready| failed.duration_since(ready) < STARTING)
}

/// When a listener for the endpoint first appeared after `after`.
fn began_listening(case: &Case, endpoint: &Endpoint, after: Timestamp) -> Option<Timestamp> {
    let changes = case
        .wire
        .changes
        .iter()
        .filter(|change| change.endpoint == endpoint.address && change.pod == endpoint.pod);
    let recorded = changes.flat_map(|change| &change.listeners);
    let current = case
        .wire
        .listeners(endpoint.address)
        .filter(|_| !case.is_gone(endpoint));
    let listeners = recorded
        .chain(current.into_iter().flatten())
        .filter(|listener| accepts(listener, endpoint.address));
    listeners
        .filter_map(|listener| listener.since)
        .filter(|&since| since > after)
        .min()
}

pub(super) fn listened_later(case: &Case, failure: &Failure, endpoint: &Endpoint) -> bool {
    match &failure.source {
        Source::Wire(connection) => {
            let connected = case.wire.established(Some(endpoint.address)).any(|event| {
                event.time > connection.ended()
                    && event
                        .endpoint
                        .as_ref()
                        .is_some_and(|at| at.pod == endpoint.pod)
            });
            let listens = connection.on(&Side::Webhook).is_some()
                && refusal::listens(case, endpoint) == Some(true);
            connected || listens || began_listening(case, endpoint, connection.ended()).is_some()
        }
        // An error has no time: it will do that the pod was ready and deaf within the window.
        Source::Pasted(_) => turned_ready(case, endpoint, case.now()).is_some_and(|ready| {
            began_listening(case, endpoint, shift(ready, ROUNDING).max(case.start())).is_some()
        }),
        _ => false,
    }
}

fn claims(case: &Case, failure: &Failure) -> Option<Basis> {
    if failure.symptom != Symptom::Refused {
        return None;
    }
    let was_seen = failure
        .connection()
        .is_some_and(|connection| connection.on(&Side::Webhook).is_some());
    failure
        .suspects(case)
        .into_iter()
        .filter(|endpoint| endpoint.pod.is_some())
        .find_map(|endpoint| {
            if listened_later(case, failure, endpoint) {
                return Some(observed_if(was_seen));
            }
            let is_starting = was_just_ready(case, failure, endpoint)
                && refusal::listens(case, endpoint) != Some(true);
            is_starting.then(|| observed_if(was_seen || refusal::is_deaf(case, endpoint)))
        })
}

pub static READY_TOO_EARLY: Rule =
    Rule::new(Cause::ReadyBeforeListening, claims, explain).present(refusal::present);

/// The moments of one pod's start.
struct Start {
    ready: Option<Timestamp>,
    refusals: Vec<Timestamp>,
    listening: Option<Timestamp>,
    answered: Option<Timestamp>,
}

impl Start {
    fn of(case: &Case, group: &Group, endpoint: &Endpoint) -> Self {
        let at = Some(endpoint.address);
        let is_here = |connection: &&Connection| {
            connection
                .endpoint()
                .is_none_or(|there| is_same(&there, endpoint))
        };
        let mut refusals: Vec<_> = group
            .connections()
            .filter(is_here)
            .map(Connection::ended)
            .collect();
        refusals.sort();
        let ready = turned_ready(case, endpoint, *refusals.first().unwrap_or(&case.now()));
        let after = refusals.last().copied().or(ready).unwrap_or(case.now());
        let answers = case.wire.answers(at).map(|answers| answers.first);
        let handshakes = case.wire.established(at).map(|event| event.time);
        let is_later = |time: &Timestamp| *time > after;
        Self {
            ready,
            refusals,
            listening: began_listening(case, endpoint, after),
            answered: answers
                .filter(is_later)
                .min()
                .or(handshakes.filter(is_later).min()),
        }
    }

    fn summary(&self, case: &Case, pod: &str, port: u16) -> String {
        match (self.ready, self.listening.or(self.answered)) {
            (Some(ready), Some(served)) if served.duration_since(ready) < STARTING * 10 => {
                let about = if self.listening.is_some() {
                    ""
                } else {
                    "up to "
                };
                let early = span(served.duration_since(ready));
                format!(
                    "Pod {pod} was Ready for {about}{early} before it listened on port {port}, \
                     and refused calls meanwhile."
                )
            }
            (None, Some(_))
                if let (Some(first), Some(listening)) = (self.refusals.first(), self.listening) =>
            {
                let early = span(listening.duration_since(*first));
                format!(
                    "Pod {pod} was Ready for at least {early} before it listened on port {port}, \
                     and refused calls meanwhile."
                )
            }
            (_, Some(_)) => format!(
                "Pod {pod} counted as Ready while it did not listen on port {port}, and refused \
                 calls until it did."
            ),
            (Some(ready), None) => format!(
                "Pod {pod} turned Ready {}, and was not listening on port {port} when it was \
                 called.",
                case.ago(ready)
            ),
            (None, None) => format!("Pod {pod} was Ready before it listened on port {port}."),
        }
    }

    fn timeline(&self, case: &Case, endpoint: &Endpoint) -> Vec<Moment> {
        let refusals = self.refusals.len();
        let last = self.refusals.last().copied().filter(|_| refusals > 1);
        let moments = [
            (installed(case), "configuration created".to_owned()),
            (self.ready, format!("endpoint {} ready", endpoint.address)),
            (self.refusals.first().copied(), "first refusal".to_owned()),
            (last, format!("last of {refusals} refusals")),
            (self.listening, "began to listen".to_owned()),
            (self.answered, "first answer".to_owned()),
        ];
        let moments = moments
            .into_iter()
            .filter_map(|(time, text)| Some(Moment { time: time?, text }));
        let mut timeline: Vec<_> = moments.collect();
        timeline.sort_by_key(|moment| moment.time);
        timeline
    }
}

fn explain(case: &Case, group: &Group) -> Account {
    let mut suspects = group.best().suspects(case).into_iter();
    let found = suspects.find_map(|endpoint| Some((endpoint, endpoint.pod.as_deref()?)));
    let (endpoint, pod) = found.expect("this rule claims only failures at pods");
    let (start, port) = (Start::of(case, group, endpoint), endpoint.address.port());
    let probes = case
        .pod(endpoint)
        .map(|pod| match &pod.readiness_ports[..] {
            [] => format!(
                "The pod has no readiness probe on port {port}, so Ready says nothing of the \
                 webhook"
            ),
            ports if ports.contains(&port) => {
                format!("The pod has a readiness probe on port {port}, which had not yet noticed")
            }
            ports => format!(
                "The pod's readiness probe checks port {}, not {port}",
                list(ports)
            ),
        });
    let is_unseen = case.wire.beside(endpoint.address).is_none() && !case.is_gone(endpoint);
    let webhook = case.backend.webhooks.first();
    let name = webhook.map_or(&case.backend.name, |webhook| &webhook.configuration);
    let account = Account::new(start.summary(case, pod, port))
        .clues(probes.map(observed))
        .clues(is_unseen.then(|| inferred(refusal::LOOKALIKES)))
        .fix(format!(
            "Add a readiness probe on port {port}. A longer timeout cannot cure a refusal, which \
             comes at once."
        ))
        .fix("Hold the rest of an install until the webhook really serves:")
        .fix(case.command(&["webhook-trace", "wait", name]))
        .then(missed_objects(case));
    Account {
        timeline: start.timeline(case, endpoint),
        ..account
    }
}

/// When the configuration was created, if that is part of this story.
fn installed(case: &Case) -> Option<Timestamp> {
    case.created()
        .filter(|&created| created >= case.evidence.window_start())
}

/// During an install, objects also race the configuration itself.
fn missed_objects(case: &Case) -> Option<String> {
    let created = installed(case)?;
    let mutates = case
        .backend
        .webhooks
        .iter()
        .any(|webhook| webhook.kind == WebhookKind::Mutating);
    let fate = if mutates {
        "never mutated: create them again"
    } else {
        "never validated"
    };
    Some(format!(
        "Objects admitted before the configuration existed ({}) were {fate}.",
        date(created)
    ))
}
