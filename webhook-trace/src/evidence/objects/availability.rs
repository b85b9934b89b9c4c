//! Reads an APIService's `Available` condition.

use std::sync::LazyLock;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{
    APIService, APIServiceCondition,
};
use regex::Regex;

use crate::{
    evidence::pasted::read_reason,
    model::{Availability, Reason, Symptom},
};

pub fn of(service: &APIService) -> Option<Availability> {
    let mut conditions = service.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions.find(|condition| condition.type_ == "Available")?;
    let mut availability = Availability {
        since: condition.last_transition_time.as_ref().map(|time| time.0),
        failure: None,
        address: None,
    };
    match condition.status.as_str() {
        "True" => {}
        "False" => describe(condition, &mut availability),
        _ => return None,
    }
    Some(availability)
}

fn describe(condition: &APIServiceCondition, availability: &mut Availability) {
    static CHECK: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"response from https://(?<address>[^/ ]+)\S*: (?:bad status from \S+: (?<status>\d+)|Get "?\S+: (?<reason>.*))"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let message = condition.message.as_deref().unwrap_or_default();
    let whole = |symptom| Reason {
        symptom,
        text: message.chars().take(200).collect(),
    };
    let check = CHECK.captures(message);
    availability.address = check.as_ref().and_then(|it| it["address"].parse().ok());
    let part = |name| Some(check.as_ref()?.name(name)?.as_str());
    availability.failure = Some(match (part("status"), part("reason")) {
        (Some(status), _) => Reason {
            symptom: Symptom::BadAnswer,
            text: format!("bad status {status}"),
        },
        (_, Some(reason)) => read_reason(reason),
        _ => whole(match condition.reason.as_deref() {
            Some("ServiceNotFound") => Symptom::ServiceMissing,
            Some("ServicePortError") => Symptom::PortMissing,
            Some("MissingEndpoints" | "EndpointsNotFound") => Symptom::NoEndpoints,
            _ => read_reason(message).symptom,
        }),
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_reason_gives_its_symptom() {
        let url = "https://10.1.0.2:4443/apis/a.io/v1";
        let check = |rest: &str| format!("failing or missing response from {url}: {rest}");
        let get = |rest: &str| check(&format!("Get \"{url}\": {rest}"));
        let failed = "FailedDiscoveryCheck";
        for (reason, message, symptom) in [
            (
                failed,
                check(&format!("bad status from {url}: 401")),
                Symptom::BadAnswer,
            ),
            (
                failed,
                get("dial tcp 10.1.0.2:4443: i/o timeout"),
                Symptom::DialTimeout,
            ),
            (failed, get("context deadline exceeded"), Symptom::Timeout),
            (failed, get("Forbidden"), Symptom::Proxy),
            (
                "MissingEndpoints",
                "endpoints have no addresses".into(),
                Symptom::NoEndpoints,
            ),
            (
                "ServiceNotFound",
                "service/a is not present".into(),
                Symptom::ServiceMissing,
            ),
            ("Novel", String::new(), Symptom::Other),
        ] {
            let condition = json!({"type": "Available", "status": "False", "reason": reason, "message": message});
            let service = json!({"metadata": {}, "status": {"conditions": [condition]}});
            let read = of(&serde_json::from_value(service).unwrap()).unwrap();
            assert_eq!(read.failure.unwrap().symptom, symptom, "{message}");
            assert_eq!(read.address.is_some(), reason == failed);
        }
    }
}
