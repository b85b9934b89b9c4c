//! Lists every sign of failure, each from the source that saw it best.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::{
    case::{Case, is_same, shift},
    connection::{self, Connection},
    rules,
};
use crate::model::{CallerKind, Endpoint, PastedError, SETTLING, Side, Stage, Symptom};

/// The agents are read within this long of a probe's start.
const PROBING: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Failure<'a> {
    pub symptom: Symptom,
    pub endpoint: Option<Endpoint>,
    pub source: Source<'a>,
}

#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// They make a call impossible.
    Objects,
    Wire(Connection<'a>),
    Probe,
    /// No call was seen to fail, and the present state says that one would.
    Foreseen,
    Pasted(&'a PastedError),
    Counters,
}

impl<'a> Failure<'a> {
    pub fn connection(&self) -> Option<&Connection<'a>> {
        match &self.source {
            Source::Wire(connection) => Some(connection),
            _ => None,
        }
    }

    /// The endpoints where it may have happened.
    pub fn suspects<'s>(&'s self, case: &Case<'s>) -> Vec<&'s Endpoint> {
        self.endpoint
            .as_ref()
            .map_or_else(|| case.routable(), |endpoint| vec![endpoint])
    }

    /// An agent that has watched since then has seen it, if it arrived.
    pub fn visible_from(&self, case: &Case) -> Timestamp {
        // A call that timed out lasted that long, and so reaches into a watch that began late.
        let slack = if self.symptom.is_timeout() {
            case.timeout()
        } else {
            SignedDuration::ZERO
        };
        match (&self.source, &case.calls) {
            (Source::Wire(connection), _) => shift(connection.began(), SETTLING),
            (Source::Probe, _) => shift(case.now(), -SETTLING),
            (_, Some(calls)) if calls.is_rising() => {
                shift(calls.recent_since.unwrap_or(case.now()), -slack)
            }
            (Source::Counters, Some(calls)) => shift(calls.since, slack),
            _ => shift(case.start(), slack),
        }
    }
}

pub struct Failures<'a> {
    pub all: Vec<Failure<'a>>,
    /// Failed connections that were put down to clients other than the API server.
    pub strangers: usize,
}

/// A source adds only what the better ones before it do not account for.
pub fn collect<'a>(case: &Case<'a>) -> Failures<'a> {
    let mut all = Vec::new();
    let impossible = rules::objects::impossible(case);
    all.extend(impossible.map(|symptom| Failure {
        symptom,
        endpoint: None,
        source: Source::Objects,
    }));

    let connections = connection::join(&case.wire.events).into_iter();
    let (ours, strangers): (Vec<_>, Vec<_>) =
        connections.partition(|connection| is_api_servers(case, connection));
    let (fresh, settled): (Vec<_>, Vec<_>) = ours
        .into_iter()
        .partition(|connection| is_fresh(case, connection));
    let mut ours = if settled.is_empty() { fresh } else { settled };
    drop_halves(case, &mut ours);
    all.extend(ours.into_iter().map(|connection| Failure {
        symptom: connection.symptom(),
        endpoint: connection.endpoint(),
        source: Source::Wire(connection),
    }));

    all.extend(probes(case, &all));
    let failed: HashSet<_> = all
        .iter()
        .filter_map(|failure| failure.endpoint.as_ref())
        .map(|at| at.address)
        .collect();
    let untried = case
        .routable()
        .into_iter()
        .filter(|endpoint| !failed.contains(&endpoint.address));
    all.extend(untried.filter_map(|endpoint| {
        let symptom = rules::foresee(case, endpoint)?;
        Some(Failure {
            symptom,
            endpoint: Some(endpoint.clone()),
            source: Source::Foreseen,
        })
    }));
    all.extend(pasted(case, &all));
    Failures {
        all,
        strangers: strangers.len(),
    }
}

/// Whether the webhook's side may be about to report its half.
pub fn is_fresh(case: &Case, connection: &Connection) -> bool {
    connection.on(&Side::Webhook).is_none()
        && case.now() < connection.main().settles_at(case.timeout())
}

/// In a storm the two sides keep different stretches. A connection that has lost its other half
/// adds nothing to the whole ones beside it.
fn drop_halves(case: &Case, connections: &mut Vec<Connection>) {
    let key = |connection: &Connection| {
        Some((
            connection.endpoint()?.address,
            connection.main().outcome.clone(),
        ))
    };
    let whole = connections
        .iter()
        .filter(|connection| connection.on(&Side::Webhook).is_some());
    let mut lossy: HashSet<_> = whole.filter_map(key).collect();
    lossy.retain(|(address, _)| {
        let beside = case.wire.beside(*address);
        beside.is_some_and(|(view, _)| {
            view.failures_without_detail(&Side::Webhook, case.evidence.window_start()) > 0
        })
    });
    connections.retain(|connection| {
        connection.on(&Side::Webhook).is_some()
            || key(connection).is_none_or(|key| !lossy.contains(&key))
    });
}

/// Behind a masquerading overlay a scraper looks like the API server. Other sources can tell.
fn is_api_servers(case: &Case, connection: &Connection) -> bool {
    // Another Service may lead to the same pod, and have been the one that was called.
    let main = connection.main();
    // The webhook's side goes by the address, which other clients on that host have too. Past the
    // dial, the API server's own failure would be in counters that were read afterwards.
    let settled = shift(connection.ended(), SETTLING);
    let mut replicas = case.evidence.replicas.iter();
    let can_be_checked = main.caller.process.is_none()
        && main.side == Side::Webhook
        && main.stage != Stage::Connect
        && replicas.all(|replica| replica.latest.time > settled);
    let is_certain = *connection.caller() == CallerKind::ApiServer
        && main.shared_with.is_empty()
        && !can_be_checked;
    if is_certain || !case.facts.errors.is_empty() {
        return true;
    }
    let unseen_by_callers =
        connection.on(&Side::Caller).is_none() && case.sees_callers(connection.began());
    let no_call_failed = case.calls.as_ref().is_some_and(|calls| {
        calls.complete
            && calls.total.failed == 0
            && case
                .evidence
                .replicas
                .iter()
                .all(|replica| replica.started <= connection.began())
    });
    let was_probed = case
        .facts
        .probes
        .iter()
        .any(|probe| probe.failure.is_some());
    was_probed || !(unseen_by_callers || no_call_failed)
}

fn probes<'a>(case: &Case<'a>, known: &[Failure]) -> Vec<Failure<'a>> {
    let failures = case.facts.probes.iter().filter_map(|probe| {
        let reason = probe.failure.as_ref()?;
        let endpoint = case
            .backend
            .endpoints
            .iter()
            .find(|endpoint| endpoint.address == probe.endpoint)?;
        let recently = shift(case.now(), -PROBING);
        // A stalled handshake has its outcome only after the probe has given up.
        let at = Some(endpoint.address);
        let stalls_again = |failure: &Failure, ended| {
            (failure.symptom, reason.symptom) == (Symptom::TlsTimeout, Symptom::Timeout)
                && case.wire.has_undecided_arrival(endpoint.address)
                && case.wire.last_success(at) < Some(ended)
                && !case.wire.was_probed(at, ended)
        };
        let was_traced = known.iter().any(|failure| {
            failure
                .endpoint
                .as_ref()
                .is_some_and(|at| is_same(at, endpoint))
                && failure.connection().is_some_and(|connection| {
                    connection.ended() >= recently || stalls_again(failure, connection.ended())
                })
        });
        // A handler owes a GET no answer, and the pod proxy lacks a webhook's client certificate.
        let got_through = case.wire.was_probed(at, recently)
            && matches!(reason.symptom, Symptom::Timeout | Symptom::Cut);
        let calls_work = case
            .calls
            .as_ref()
            .is_some_and(|calls| calls.total.worked > 0 && calls.total.failed == 0);
        let is_harmless = got_through
            || (calls_work
                && matches!(
                    reason.symptom,
                    Symptom::ClientCertRequired | Symptom::HandshakeFailure | Symptom::Cut
                ));
        (!was_traced && !is_harmless).then(|| Failure {
            symptom: reason.symptom,
            endpoint: Some(endpoint.clone()),
            source: Source::Probe,
        })
    });
    failures.collect()
}

fn pasted<'a>(case: &Case<'a>, known: &[Failure]) -> Vec<Failure<'a>> {
    let errors = case.facts.errors.iter().filter(|error| {
        let symptom = error.reason.symptom;
        symptom != Symptom::Cancelled && !known.iter().any(|failure| accounts_for(failure, symptom))
    });
    let failures = errors.map(|error| Failure {
        symptom: error.reason.symptom,
        endpoint: case
            .routable()
            .into_iter()
            .find(|endpoint| Some(endpoint.address) == error.address)
            .cloned(),
        source: Source::Pasted(error),
    });
    failures.collect()
}

/// Whether the API server would report `failure` as `reported`.
pub fn accounts_for(failure: &Failure, reported: Symptom) -> bool {
    reported.may_be(failure.symptom)
        || match failure.source {
            // What becomes of a dial to a Service that leads nowhere depends on the network.
            Source::Objects => matches!(
                reported,
                Symptom::Refused | Symptom::Unreachable | Symptom::Timeout | Symptom::DialTimeout
            ),
            Source::Wire(_) => {
                reported == Symptom::NoEndpoints
                    && failure.symptom == Symptom::Unreachable
                    && failure.endpoint.is_none()
            }
            _ => false,
        }
}

/// What the counters add. `explained` says that another source accounts for failed calls.
pub fn counted<'a>(case: &Case<'a>, explained: bool) -> Vec<Failure<'a>> {
    let Some(calls) = &case.calls else {
        return Vec::new();
    };
    // Nearly every webhook has failed at some time in an API server's life.
    let has_never_worked = calls.failing.values().any(|&worked| !worked);
    if !(calls.is_rising() || calls.dated || has_never_worked) {
        return Vec::new();
    }
    let tally = calls.telling();
    let unanswered = tally.failed.saturating_sub(tally.http_errors());
    let symptoms = [
        (
            tally.failed > 0 && tally.http_errors() > 0,
            Symptom::BadAnswer,
        ),
        (
            unanswered > 0 && !explained,
            if tally.slow > 0 {
                Symptom::Timeout
            } else {
                Symptom::FailedAtOnce
            },
        ),
    ];
    let present = symptoms.into_iter().filter(|&(is_present, _)| is_present);
    present
        .map(|(_, symptom)| Failure {
            symptom,
            endpoint: None,
            source: Source::Counters,
        })
        .collect()
}
