//! One rule for each cause. The first that claims a failure names it.

pub mod certificate;
mod detour;
mod network;
mod node;
pub mod objects;
mod refusal;
mod request;
mod selector;
mod startup;
mod tls;
mod unexplained;

use super::{
    case::{Case, is_same},
    connection::Connection,
    failure::{Failure, Source},
    standing::Standing,
    words::{list, place},
};
use crate::model::{Basis, Cause, Clue, Endpoint, Moment, Symptom};

pub struct Rule {
    pub cause: Cause,
    pub claims: fn(&Case, &Failure) -> Option<Basis>,
    /// Whether the cause is still there, where the present state shows that without a call.
    pub present: fn(&Case, &Failure) -> Option<bool>,
    pub explain: fn(&Case, &Group) -> Account,
}

impl Rule {
    const fn new(
        cause: Cause,
        claims: fn(&Case, &Failure) -> Option<Basis>,
        explain: fn(&Case, &Group) -> Account,
    ) -> Self {
        Self {
            cause,
            claims,
            present: |_, _| None,
            explain,
        }
    }

    const fn present(mut self, present: fn(&Case, &Failure) -> Option<bool>) -> Self {
        self.present = present;
        self
    }
}

/// What the objects and the kernels state comes before what has to be inferred.
static RULES: [&Rule; 30] = [
    &objects::SERVICE_MISSING,
    &objects::PORT_MISSING,
    &objects::NO_READY_ENDPOINTS,
    &detour::PROXY,
    &detour::TUNNEL,
    &detour::UNROUTABLE,
    &detour::UNRESOLVED,
    &node::STALE,
    &node::ON_CALLER,
    &node::ON_WEBHOOK,
    &node::QUEUE_FULL,
    &network::MTU,
    &network::REPLY,
    &network::DROPPED,
    &selector::TOO_BROAD,
    &refusal::LOOPBACK,
    &refusal::WRONG_PORT,
    &startup::READY_TOO_EARLY,
    &refusal::NOT_LISTENING,
    &tls::INTERRUPTED,
    &tls::STALLED,
    &tls::NOT_TLS,
    &tls::INCOMPATIBLE,
    &tls::CLIENT_CERT,
    &certificate::EXPIRED,
    &certificate::MISNAMED,
    &certificate::UNTRUSTED,
    &request::SLOW,
    &request::ABORTED,
    &request::ERROR,
];

pub fn claim(case: &Case, failure: &Failure) -> (&'static Rule, Basis) {
    let claimed = RULES
        .iter()
        .find_map(|&rule| Some((rule, (rule.claims)(case, failure)?)));
    claimed.unwrap_or((&unexplained::UNEXPLAINED, Basis::Inferred))
}

/// How a call to `endpoint` would fail, going by the present state alone.
pub fn foresee(case: &Case, endpoint: &Endpoint) -> Option<Symptom> {
    let has_worked = case.wire.last_success(Some(endpoint.address)).is_some()
        || case.probe_passed(Some(endpoint));
    let would_refuse =
        !has_worked && (refusal::is_deaf(case, endpoint) || selector::is_suspect(case, endpoint));
    would_refuse
        .then_some(Symptom::Refused)
        .or_else(|| certificate::foresee(case, endpoint))
}

/// Lets [`Rule::present`] overrule what the calls suggest.
pub fn correct(standing: Standing, present: Option<bool>) -> Standing {
    match (standing, present) {
        (Standing::Failing | Standing::Partly | Standing::Undated, Some(false)) => Standing::Over,
        (Standing::Undated | Standing::Over, Some(true)) => Standing::Failing,
        _ => standing,
    }
}

fn observed_if(is_observed: bool) -> Basis {
    if is_observed {
        Basis::Observed
    } else {
        Basis::Inferred
    }
}

/// Claims a symptom that has only one cause, whoever reports it.
fn is(failure: &Failure, symptom: Symptom) -> Option<Basis> {
    (failure.symptom == symptom).then_some(Basis::Observed)
}

/// The failures of one cause.
pub struct Group<'a> {
    pub failures: Vec<&'a Failure<'a>>,
    /// Where they happened, or may have.
    pub endpoints: Vec<&'a Endpoint>,
}

impl<'a> Group<'a> {
    pub fn new(case: &Case<'a>, failures: Vec<&'a Failure<'a>>) -> Self {
        let mut endpoints = Vec::<&Endpoint>::new();
        for endpoint in failures.iter().flat_map(|failure| failure.suspects(case)) {
            if !endpoints.iter().any(|known| is_same(known, endpoint)) {
                endpoints.push(endpoint);
            }
        }
        Self {
            failures,
            endpoints,
        }
    }

    pub fn connections(&self) -> impl Iterator<Item = &'a Connection<'a>> {
        self.failures
            .iter()
            .filter_map(|failure| failure.connection())
    }

    /// The failure that was seen best, and of those the latest.
    fn best(&self) -> &'a Failure<'a> {
        let rank = |failure: &&&Failure| {
            let traced = failure
                .connection()
                .map(|connection| (connection.events().count(), connection.ended()));
            (traced, !matches!(failure.source, Source::Counters))
        };
        self.failures
            .iter()
            .max_by_key(rank)
            .expect("a group is made from its first failure")
    }

    fn places(&self) -> String {
        if self.endpoints.is_empty() {
            "the webhook".to_owned()
        } else {
            list(self.endpoints.iter().copied().map(place))
        }
    }

    fn nodes(&self) -> String {
        let nodes = list(
            self.endpoints
                .iter()
                .filter_map(|endpoint| endpoint.node.as_ref()),
        );
        if nodes.is_empty() {
            "the webhook's host".to_owned()
        } else {
            nodes
        }
    }

    /// The port that is really dialled, which is rarely the Service's.
    fn ports(&self) -> String {
        let ports = list(
            self.endpoints
                .iter()
                .map(|endpoint| endpoint.address.port()),
        );
        if ports.is_empty() {
            "the target port".to_owned()
        } else {
            format!("port {ports}")
        }
    }

    /// The addresses that calls come from, as a firewall sees them.
    fn sources(&self, case: &Case) -> String {
        let seen = list(self.connections().filter_map(Connection::source));
        let listed = list(&case.evidence.cluster.api_servers);
        let tunnels = &case.evidence.cluster.tunnel_nodes;
        match (seen.is_empty(), listed.is_empty()) {
            (false, _) => seen,
            _ if !tunnels.is_empty() => format!("the konnectivity pods on {}", list(tunnels)),
            (true, false) => listed,
            (true, true) => "the API server".to_owned(),
        }
    }
}

#[cfg(test)]
#[test]
fn every_cause_has_its_section_in_the_manual() {
    let manual = include_str!("../../../../docs/causes.md");
    let others = [Cause::BootstrapDeadlock, Cause::Unexplained];
    let causes: Vec<_> = RULES
        .iter()
        .map(|rule| &rule.cause)
        .chain(&others)
        .collect();
    for cause in &causes {
        assert!(manual.contains(&format!("### `{cause}`\n")), "{cause}");
    }
    assert_eq!(manual.matches("### `").count(), causes.len());
}

/// A rule's words.
#[derive(Default)]
pub struct Account {
    pub summary: String,
    pub clues: Vec<Clue>,
    pub fix: Vec<String>,
    pub timeline: Vec<Moment>,
}

impl Account {
    fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            ..Self::default()
        }
    }

    fn clues(mut self, clues: impl IntoIterator<Item = Clue>) -> Self {
        self.clues.extend(clues);
        self
    }

    fn fix(mut self, step: impl Into<String>) -> Self {
        self.fix.push(step.into());
        self
    }

    /// Steps or commands that are not always at hand.
    fn then(mut self, steps: impl IntoIterator<Item = String>) -> Self {
        self.fix.extend(steps);
        self
    }
}
