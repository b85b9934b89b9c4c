//! Builds evidence for a test, and checks the answer.
//!
//! A new scene is a cluster that has run for a day. The Service `shop/webhook` has one pod, which
//! listens. Agents watch both ends, and nobody has called.
#![expect(
    clippy::needless_pass_by_value,
    reason = "a scene reads better without ampersands"
)]

mod agents;
mod api_server;
mod objects;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answer::Answer;
use crate::{
    diagnose::diagnose,
    model::{Evidence, FixStep, PodFacts},
};

const NAME: &str = "shop/webhook:443";
const CLUSTER_IP: &str = "10.96.0.9:443";
const DAY: i64 = 86400;

pub struct Scene {
    pub evidence: Evidence,
    /// When, and at which endpoint, the next thing happens.
    pub(super) time: Timestamp,
    at: usize,
    pub(super) connections: usize,
}

pub(super) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(super) fn ago(seconds: i64) -> Timestamp {
    "2027-01-05T10:00:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds)
}

fn agent(node: &str) -> Value {
    let backend = json!({
        "backend": NAME, "webhooks": [], "timeout_seconds": 10, "watched_since": ago(DAY),
        "service_addresses": [CLUSTER_IP], "endpoints": [], "counts": [], "answers": [], "losses": [],
    });
    let status = json!({
        "version": 1, "agent_version": "1", "node": node, "time": ago(0), "started": ago(DAY),
        "hooks": [{"name": "ingress", "attached": true}], "blind_spots": [], "runs_api_server": node == "cp",
        "index": {"synced": true}, "losses": {"events_dropped": {}, "observations_missed": {}}, "backends": [backend],
    });
    json!({"status": status, "events": [], "changes": []})
}

pub fn system_pod(app: &str) -> PodFacts {
    PodFacts {
        namespace: "kube-system".into(),
        labels: [("k8s-app".into(), app.into())].into(),
        ready_since: Some(ago(DAY)),
        ..PodFacts::default()
    }
}

impl Scene {
    pub fn new() -> Self {
        let webhook = json!({"kind": "validating", "configuration": "shop", "name": "a.shop.io", "failure_policy": "Fail"});
        let objects = json!({
            "backend": {
                "name": NAME, "destination": {"type": "service", "namespace": "shop", "name": "webhook", "port": 443},
                "webhooks": [webhook], "timeout_seconds": 10, "service_addresses": [CLUSTER_IP], "endpoints": [],
            },
            "known_from": "configuration",
            "gates": [{
                "webhook": webhook, "created": ago(DAY * 2), "timeout_seconds": 10, "path": "/validate", "ca_bundle": "not_checked",
                "rules": [], "namespace_selector": {}, "object_selector": {}, "match_conditions": [], "shares_name": false,
            }],
            "service": {"found": {"labels": {}, "selector": {"tier": "operator"}, "ports": [[443, "9443"]], "endpoints_known": true}},
            "pods": [], "policies": [], "errors": [], "probes": [], "certificates": [], "blind_spots": [],
        });
        let evidence = from(json!({
            "version": 1, "time": ago(0), "window_seconds": 900, "kubectl_flags": ["--context=lab"], "backends": [objects],
            "cluster": {"api_servers": ["10.0.0.1"], "version": "v1.34.0"}, "replicas": [],
            "agents": [agent("cp"), agent("worker1")], "agents_missing": {}, "blind_spots": [],
        }));
        let scene = Self {
            evidence,
            time: ago(10),
            at: 0,
            connections: 0,
        };
        scene.add_pod("webhook-a")
    }

    pub fn answer(self) -> Answer {
        Answer(diagnose(&self.evidence).backends.remove(0))
    }

    /// Requires this status and these causes, and that no command of a fix changes anything.
    #[track_caller]
    pub fn is(self, expected: &str) -> Answer {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        assert!(answer.changes().is_empty(), "{answer}");
        answer
    }

    /// Requires this status and these causes, and returns the commands that change something.
    #[track_caller]
    pub fn changes(self, expected: &str) -> Vec<String> {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        answer.changes()
    }

    /// Requires this status and these causes, and returns the commands of the way out.
    #[track_caller]
    pub fn way_out(self, expected: &str) -> Vec<String> {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        let steps = answer
            .0
            .findings
            .iter()
            .flat_map(|it| FixStep::split(&it.fix).1);
        steps
            .filter_map(FixStep::command)
            .map(str::to_owned)
            .collect()
    }
}
