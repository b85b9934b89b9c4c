//! Workloads that cannot create their pods, by their own conditions and Events.

use std::collections::BTreeMap;

use futures::{future::join_all, join};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::Event,
};
use serde_json::Value;

use crate::{
    evidence::{
        api::{Api, List, Unread},
        pasted,
    },
    model::{PastedError, Stuck},
};

const MOST_LISTED: u32 = 500;
const MOST_FETCHED: usize = 24;

/// With the error that its controller got.
pub type Blocked = (Stuck, PastedError);

/// Also says what could not be read.
pub async fn read(api: &Api) -> (Vec<Blocked>, Option<String>) {
    let events = List::of::<Event>(None).field("reason", "FailedCreate");
    let lists = [events, List::of::<Deployment>(None)].map(|it| it.page_size(MOST_LISTED));
    let (events, deployments) = join!(
        api.page(&lists[0], of_event),
        api.page(&lists[1], of_deployment)
    );
    let has_all_deployments = deployments.as_ref().is_ok_and(|it| it.rest.is_none());
    let mut gap = match (&events, &deployments) {
        (Err(why), _) => Some(format!("the Events: {why}")),
        (_, Err(why)) => Some(format!("the Deployments: {why}")),
        (Ok(page), _) => {
            (page.rest.as_ref()).map(|_| format!("only {MOST_LISTED} Events were read"))
        }
    };
    let key = |it: &Stuck| (it.namespace.clone(), it.kind.clone(), it.name.clone());
    let mut all = BTreeMap::new();
    for blocked in deployments.into_iter().flat_map(|it| it.items).flatten() {
        all.insert(key(&blocked.0), blocked);
    }

    let mut reported: Vec<_> = events
        .into_iter()
        .flat_map(|it| it.items)
        .flatten()
        .collect();
    reported.sort_by_key(|(it, _)| (key(it), it.since));
    reported.dedup_by_key(|(it, _)| key(it));
    reported.retain(|(it, _)| !deployment_of(it).is_some_and(|it| all.contains_key(&key(&it))));
    if reported.len() > MOST_FETCHED {
        gap.get_or_insert(format!(
            "only {MOST_FETCHED} workloads with Events were looked at"
        ));
    }
    let checked = reported.into_iter().take(MOST_FETCHED);
    let checked = join_all(checked.map(|it| check(api, it, has_all_deployments))).await;
    all.extend(checked.into_iter().flatten().map(|it| (key(&it.0), it)));
    (all.into_values().collect(), gap)
}

fn error_in(message: &Value) -> Option<PastedError> {
    pasted::parse(message.as_str()?.as_bytes())
        .ok()?
        .errors
        .pop()
}

fn named(kind: &str, object: &Value, since: Option<Timestamp>) -> Option<Stuck> {
    Some(Stuck {
        namespace: object["namespace"].as_str()?.to_owned(),
        name: object["name"].as_str()?.to_owned(),
        kind: kind.to_owned(),
        pods: None,
        is_rollout: false,
        since,
        is_unattributed: false,
    })
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn of_event(event: &Value) -> Option<Blocked> {
    let (object, error) = (&event["involvedObject"], error_in(&event["message"])?);
    let since = time(&event["firstTimestamp"]).or(time(&event["eventTime"]));
    Some((named(object["kind"].as_str()?, object, since)?, error))
}

fn of_deployment(deployment: &Value) -> Option<Blocked> {
    let mut conditions = deployment["status"]["conditions"].as_array()?.iter();
    let failure = conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")?;
    let since = time(&failure["lastTransitionTime"]);
    let stuck = named("Deployment", &deployment["metadata"], since)?;
    Some((counted(stuck, deployment), error_in(&failure["message"])?))
}

/// The Deployment that a `ReplicaSet` would be named after.
fn deployment_of(set: &Stuck) -> Option<Stuck> {
    let (name, _) = set
        .name
        .rsplit_once('-')
        .filter(|_| set.kind == "ReplicaSet")?;
    Some(Stuck {
        name: name.to_owned(),
        kind: "Deployment".to_owned(),
        ..set.clone()
    })
}

/// An Event outlives the trouble, so the workload itself is asked.
async fn check(api: &Api, (stuck, error): Blocked, has_all_deployments: bool) -> Option<Blocked> {
    let namespace = Some(stuck.namespace.as_str()).filter(|it| crate::cluster::index::is_label(it));
    let fetch = async |list: List, name| {
        Ok::<_, Unread>(api.list(list.named(name), Value::clone).await?.pop())
    };
    let list = match stuck.kind.as_str() {
        "ReplicaSet" => List::of::<ReplicaSet>(namespace),
        "StatefulSet" => List::of::<StatefulSet>(namespace),
        "DaemonSet" => List::of::<DaemonSet>(namespace),
        "Job" => List::of::<Job>(namespace),
        _ => return Some((stuck, error)),
    };
    let Ok(object) = fetch(list, &stuck.name).await else {
        return Some((stuck, error));
    };
    let object = object?;
    let is_owned = object["metadata"]["ownerReferences"][0]["kind"] == "Deployment";
    let own = counted(stuck.clone(), &object);
    own.pods.filter(|(has, wants)| has < wants)?;
    match deployment_of(&own).filter(|_| is_owned && !has_all_deployments) {
        Some(deployment) => Some((deployment, error)),
        None => Some((own, error)),
    }
}

fn counted(stuck: Stuck, object: &Value) -> Stuck {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |field: &str| status[field].as_u64().unwrap_or(0);
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let (has, all, wants) = match stuck.kind.as_str() {
        "Deployment" => (number("updatedReplicas"), number("replicas"), replicas),
        "DaemonSet" => {
            let has = number("currentNumberScheduled");
            (has, has, number("desiredNumberScheduled"))
        }
        "Job" if status["conditions"][0].is_object() => (0, 0, 0),
        "Job" => (
            number("active"),
            number("active"),
            spec["parallelism"].as_u64().unwrap_or(1),
        ),
        _ => (number("replicas"), number("replicas"), replicas),
    };
    Stuck {
        pods: Some((has, wants)),
        is_rollout: all > has,
        ..stuck
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_failed_call_makes_a_deployment_stuck() {
        let stuck = |message: &str| {
            let condition = json!({"type": "ReplicaFailure", "status": "True", "message": message});
            let found = of_deployment(&json!({
                "metadata": {"namespace": "shop", "name": "web"}, "spec": {"replicas": 6},
                "status": {"replicas": 6, "updatedReplicas": 1, "conditions": [condition]},
            }));
            found.map(|(it, _)| (it.pods, it.is_rollout))
        };
        let failed =
            "Internal error occurred: failed calling webhook \"a.io\": context deadline exceeded";
        assert_eq!(stuck(failed), Some((Some((1, 6)), true)));
        assert_eq!(
            stuck("admission webhook \"a.io\" denied the request: no"),
            None
        );
        assert_eq!(stuck("pods \"web\" is forbidden: exceeded quota"), None);
    }
}
