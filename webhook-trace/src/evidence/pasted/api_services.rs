//! What the aggregator and its clients say of an APIService that does not answer.

use std::{net::SocketAddr, sync::LazyLock};

use regex::{Captures, Regex};

use super::{clean::worded, reason};
use crate::model::{PastedError, Reason, Subject, Symptom};

const GROUP: &str = r"(?<group>[a-z0-9-]+(?:\.[a-z0-9-]+)+)";
const SERVICE: &str = r"service/(?<service>[a-z0-9-]+) in (?<namespace>[a-z0-9-]+)";
const UNABLE: &str = "the server is currently unable to handle the request";

/// The aggregator's own check of the API.
static CHECK: LazyLock<Regex> = LazyLock::new(|| {
    worded(concat!(
        r"(?:missing|no) response from https://(?<address>[^/\s]+?)(?:/apis/(?<group>[^/\s]+)/[a-z0-9]+)?: ",
        r"(?:bad status from \S+: (?<status>[0-9]{3})|Get \S+: )?",
    ))
});

pub(super) fn find(text: &str) -> impl Iterator<Item = PastedError> {
    static OTHERS: LazyLock<Vec<(Regex, Option<Symptom>)>> = LazyLock::new(|| {
        use Symptom::{NoEndpoints, PortMissing, ServiceMissing, Unavailable};
        let others = [
            (format!("{SERVICE} is not present"), Some(ServiceMissing)),
            (
                format!("{SERVICE} is not listening on port (?<port>[0-9]+)"),
                Some(PortMissing),
            ),
            (
                format!("cannot find endpoint(?:slice)?s for {SERVICE}"),
                Some(NoEndpoints),
            ),
            (
                format!("endpoint(?:slice)?s for {SERVICE} have no addresses"),
                Some(NoEndpoints),
            ),
            // A row of `kubectl get apiservices`.
            (
                format!(
                    r"v[a-z0-9]+\.{GROUP} (?<namespace>[a-z0-9-]+)/(?<service>[a-z0-9-]+) False \((?<why>[A-Za-z]+)\)"
                ),
                None,
            ),
            (
                format!(r"{UNABLE} \([a-z]+ [a-z0-9*-]+\.{GROUP}\)?"),
                Some(Unavailable),
            ),
            (
                format!(
                    "{GROUP}/v[a-z0-9]+: (?:{UNABLE}|stale GroupVersion discovery|received empty response|an error on the server)"
                ),
                Some(Unavailable),
            ),
            (
                format!(
                    "(?:stale GroupVersion discovery|[Gg]ot empty response for): {GROUP}/v[a-z0-9]+"
                ),
                Some(Unavailable),
            ),
            (
                format!(
                    r"(?:OpenAPI spec for|updating) (?:APIService )?v[a-z0-9]+\.{GROUP} (?:failed )?with"
                ),
                Some(Unavailable),
            ),
            (
                "(?<metrics>Metrics API not available)".to_owned(),
                Some(Unavailable),
            ),
        ];
        others
            .map(|(source, symptom)| (worded(&source), symptom))
            .into()
    });
    let checks = CHECK.captures_iter(text).map(|found| {
        let (address, reason) = read_check(&found, text);
        let group = found.name("group").map(|it| it.as_str().to_owned());
        PastedError {
            subject: Subject::ApiService { group },
            host: None,
            address,
            reason,
        }
    });
    let others = OTHERS.iter().flat_map(move |(pattern, symptom)| {
        pattern
            .captures_iter(text)
            .map(|found| other(&found, *symptom))
    });
    checks.chain(others)
}

fn other(found: &Captures, symptom: Option<Symptom>) -> PastedError {
    let part = |name| Some(found.name(name)?.as_str());
    let group = part("group").or(part("metrics").and(Some("metrics.k8s.io")));
    let number = part("port").and_then(|it| it.parse().ok()).unwrap_or(443);
    let service = part("service").zip(part("namespace"));
    let words: Vec<_> = found[0].split_whitespace().collect();
    PastedError {
        subject: Subject::ApiService {
            group: group.map(str::to_owned),
        },
        host: service.map(|(name, namespace)| (format!("{name}.{namespace}.svc"), number)),
        address: None,
        reason: Reason {
            symptom: symptom
                .or(part("why").and_then(of_condition))
                .unwrap_or(Symptom::Unavailable),
            text: words.join(" ").replace(['\\', '"'], ""),
        },
    }
}

/// From the `reason` of an `Available` condition, where that is enough.
pub fn of_condition(reason: &str) -> Option<Symptom> {
    match reason {
        "ServiceNotFound" => Some(Symptom::ServiceMissing),
        "ServicePortError" => Some(Symptom::PortMissing),
        "MissingEndpoints" | "EndpointsNotFound" => Some(Symptom::NoEndpoints),
        _ => None,
    }
}

/// What the check in a condition's `message` dialled, and how it failed.
pub fn of_check(message: &str) -> Option<(Option<SocketAddr>, Reason)> {
    Some(read_check(&CHECK.captures(message)?, message))
}

fn read_check(found: &Captures, text: &str) -> (Option<SocketAddr>, Reason) {
    let rest = &text[found.get_match().end()..];
    let reason = match found.name("status") {
        Some(status) => Reason {
            symptom: Symptom::BadAnswer,
            text: format!("bad status {}", status.as_str()),
        },
        None => reason::read(&rest[..rest.floor_char_boundary(reason::LONGEST)]),
    };
    (found["address"].parse().ok(), reason)
}
