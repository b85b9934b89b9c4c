//! Failures that the agents saw, and those of the path probe.

use std::collections::{BTreeMap, HashSet};

use super::failure::{Failure, PROBING, Source};
use crate::{
    diagnose::facts::{
        backend::Facts,
        connections::{self, Connection},
        coverage::{has_undecided_arrival, lacks_detail, sees_callers},
        listeners,
        timeline::shift,
    },
    model::{CallerKind, Endpoint, Reason, SETTLING, Side, Stage, Symptom},
};

/// Also returns how many failed connections were put down to clients other than the API server.
pub fn on_the_wire<'a>(facts: &Facts<'a>) -> (Vec<Failure<'a>>, usize) {
    let connections = connections::join(&facts.wire.failures).into_iter();
    let (ours, strangers): (Vec<_>, Vec<_>) = connections.partition(|it| is_api_servers(facts, it));
    let (fresh, settled): (Vec<_>, Vec<_>) = ours.into_iter().partition(|it| is_fresh(facts, it));
    let mut ours = if settled.is_empty() { fresh } else { settled };
    drop_halves(facts, &mut ours);
    ours.sort_by_key(Connection::ended);
    (series(facts, ours), strangers.len())
}

/// Groups the connections that no rule could tell apart.
fn series<'a>(facts: &Facts<'a>, connections: Vec<Connection<'a>>) -> Vec<Failure<'a>> {
    let (mut starts, mut series) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for connection in connections {
        let endpoint = connection.endpoint();
        let place = endpoint.as_ref().map(|at| (at.address, at.pod.clone()));
        let starts = starts.entry(place.clone()).or_insert_with(|| {
            (endpoint.as_ref()).map_or_else(Vec::new, |at| listeners::starts(facts, at))
        });
        let listener = starts.partition_point(|&start| start <= connection.ended());
        let events = connection.events().map(|event| {
            let detail = &event.detail;
            let details = (&detail.tunnel, detail.alert, &detail.error);
            (&event.side, &event.outcome, &event.drop_reason, details)
        });
        let mut events: Vec<_> = events.collect();
        events.sort();
        let key = (place, listener, events, connection.loses_large_segments());
        series.entry(key).or_default().push(connection);
    }
    let failures = series.into_values().map(|connections| Failure {
        symptom: connections[0].symptom(),
        endpoint: connections[0].endpoint(),
        source: Source::Wire(connections),
    });
    failures.collect()
}

/// Whether the webhook's side may be about to report its half.
pub fn is_fresh(facts: &Facts, connection: &Connection) -> bool {
    connection.on(&Side::Webhook).is_none()
        && facts.now() < connection.main().settles_at(facts.timeout())
}

/// In a storm the two sides keep different stretches. A connection that has lost its other half
/// adds nothing to the whole ones beside it.
fn drop_halves(facts: &Facts, connections: &mut Vec<Connection>) {
    let key = |it: &Connection| Some((it.endpoint()?.address, it.main().outcome.clone()));
    let is_whole = |it: &&Connection| it.on(&Side::Webhook).is_some();
    let mut lossy: HashSet<_> = connections
        .iter()
        .filter(is_whole)
        .filter_map(key)
        .collect();
    lossy.retain(|(address, _)| {
        let beside = facts.wire.beside(&Endpoint::bare(*address));
        beside.is_some_and(|(view, _)| lacks_detail(facts, view, &Side::Webhook, Symptom::Other))
    });
    connections.retain(|it| is_whole(&it) || key(it).is_none_or(|key| !lossy.contains(&key)));
}

/// Behind a masquerading overlay a scraper looks like the API server. Other sources can tell.
fn is_api_servers(facts: &Facts, connection: &Connection) -> bool {
    let (main, replicas) = (connection.main(), &facts.evidence.replicas);
    // The webhook's side goes by the address, which other clients on that host have too. Past the
    // dial, the API server's own failure would be in counters that were read afterwards.
    let settled = shift(connection.ended(), SETTLING);
    let can_be_checked = main.caller.process.is_none()
        && main.side == Side::Webhook
        && main.stage != Stage::Connect
        && replicas.iter().all(|it| it.latest.time > settled);
    // Another Service may lead to the same pod, and have been the one that was called.
    let is_certain = *connection.caller() == CallerKind::ApiServer
        && main.shared_with.is_empty()
        && !can_be_checked;
    if is_certain || !facts.reports.is_empty() {
        return true;
    }
    let unseen_by_callers =
        connection.on(&Side::Caller).is_none() && sees_callers(facts, connection.began());
    let no_call_failed = (facts.counts.as_ref())
        .is_some_and(|counts| counts.complete && counts.total.failed == 0)
        && replicas.iter().all(|it| it.started <= connection.began());
    let mut probes = facts.objects.probes.iter();
    probes.any(|probe| probe.failure.is_some()) || !(unseen_by_callers || no_call_failed)
}

/// Failed probes that the `known` failures do not account for.
pub fn of_probes<'a>(facts: &Facts<'a>, known: &[&Failure]) -> Vec<Failure<'a>> {
    let failures = facts.objects.probes.iter().filter_map(|probe| {
        let reason = probe.failure.as_ref()?;
        let mut endpoints = facts.backend.endpoints.iter();
        let endpoint = endpoints.find(|endpoint| endpoint.address == probe.endpoint)?;
        let mut known = known.iter();
        let is_new = !known.any(|failure| is_traced(facts, failure, endpoint, reason));
        (is_new && tells_of_calls(facts, endpoint, reason))
            .then(|| Failure::new(reason.symptom, Some(endpoint), Source::Probe(reason)))
    });
    failures.collect()
}

fn is_traced(facts: &Facts, failure: &Failure, endpoint: &Endpoint, reason: &Reason) -> bool {
    let timeline = facts.timeline(Some(endpoint));
    // A stalled handshake has its outcome only after the probe has given up.
    let stalls_again = (failure.symptom, reason.symptom) == (Symptom::TlsTimeout, Symptom::Timeout)
        && has_undecided_arrival(facts, endpoint)
        && timeline.last_success().max(timeline.last_probe) < Some(failure.time(facts));
    failure.connection().is_some()
        && (failure.endpoint.as_ref()).is_some_and(|at| at.is_same(endpoint))
        && (failure.is_of_this_moment(facts) || stalls_again)
}

/// The pod proxy has its own way, its own request and no client certificate.
fn tells_of_calls(facts: &Facts, endpoint: &Endpoint, reason: &Reason) -> bool {
    let got_through =
        facts.timeline(Some(endpoint)).last_probe >= Some(shift(facts.now(), -PROBING));
    facts.objects.is_probed_at_own_address(endpoint)
        && match reason.symptom {
            Symptom::Proxy => false,
            // A handler owes a GET no answer.
            Symptom::Timeout | Symptom::Cut if got_through => false,
            Symptom::ClientCertRequired | Symptom::HandshakeFailure | Symptom::Cut => {
                !facts.has_only_worked()
            }
            _ => true,
        }
}
