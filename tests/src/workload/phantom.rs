//! Services and endpoints by the thousand, with no pod behind them. kube-proxy leaves them alone.

use std::net::Ipv4Addr;
use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{Api, path_of};

/// In a part of the pods' range that no node has, for numbers below 60,000.
pub fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 244, 16, 0).to_bits() + number % 60_000)
}

pub fn service(api: &Api, namespace: &str, name: &str) -> Result<()> {
    let service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": namespace, "name": name, "labels": {"service.kubernetes.io/service-proxy-name": "none"}},
        "spec": {"ports": [{"name": "https", "port": 443, "targetPort": 9443}]},
    });
    api.create(&service).map(drop)
}

/// Creates a slice with the endpoints of those numbers, and returns its path.
pub fn slice(
    api: &Api,
    namespace: &str,
    service: &str,
    index: u32,
    numbers: Range<u32>,
) -> Result<String> {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {
            "namespace": namespace, "name": format!("{service}-{index}"),
            "labels": {"kubernetes.io/service-name": service, "service.kubernetes.io/service-proxy-name": "none"},
        },
        "ports": [{"name": "https", "port": 9443}],
        "endpoints": endpoints(numbers),
    });
    path_of(&api.create(&slice)?)
}

pub fn endpoints(numbers: Range<u32>) -> Value {
    let endpoint = |number| json!({"addresses": [address(number)], "nodeName": format!("node-{}", number % 5000), "targetRef": {"kind": "Pod", "name": format!("webhook-7d9f-{number}")}});
    numbers.map(endpoint).collect()
}

/// About as large as a chart's.
pub fn pod(namespace: &str, name: &str, node: &str, labels: &Value) -> Value {
    let variables =
        (0..20).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")}));
    let container = json!({
        "name": "main", "image": "images.lab.test/main:1", "env": variables.collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8081}},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"nodeName": node, "containers": [container]},
    })
}

/// Creates the pod, and says that it runs at `ip`.
pub fn run(api: &Api, pod: &Value, ip: &str) -> Result<()> {
    let ready =
        json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status =
        json!({"status": {"phase": "Running", "podIP": ip, "hostIP": ip, "conditions": [ready]}});
    api.patch(&(path_of(&api.create(pod)?)? + "/status"), &status)
        .map(drop)
}
