//! Reads an APIService's `Available` condition.

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{
    APIService, APIServiceCondition,
};

use crate::{
    evidence::pasted::{
        api_services::{of_check, of_condition},
        read_reason,
    },
    model::{Availability, Reason},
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
    let message = condition.message.as_deref().unwrap_or_default();
    let (address, reason) = of_check(message).unwrap_or_else(|| {
        let symptom = condition.reason.as_deref().and_then(of_condition);
        let symptom = symptom.unwrap_or_else(|| read_reason(message).symptom);
        let text = message.chars().take(200).collect();
        (None, Reason { symptom, text })
    });
    (availability.address, availability.failure) = (address, Some(reason));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Symptom;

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
            ("Novel", "so far unheard of".into(), Symptom::Other),
        ] {
            let condition = json!({"type": "Available", "status": "False", "reason": reason, "message": message});
            let service = json!({"metadata": {}, "status": {"conditions": [condition]}});
            let read = of(&serde_json::from_value(service).unwrap()).unwrap();
            assert_eq!(read.failure.unwrap().symptom, symptom, "{message}");
            assert_eq!(read.address.is_some(), reason == failed);
        }
    }
}
