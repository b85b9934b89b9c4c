use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde_json::{Value, from_value, json};

use super::*;
use crate::cluster::reference::References;

fn configuration(name: &str, service: &str, timeout: u32) -> Vec<Reference> {
    let webhook = json!({
        "name": format!("{name}.example"),
        "timeoutSeconds": timeout,
        "clientConfig": {"service": {"namespace": "team", "name": service}},
    });
    let object = json!({"metadata": {"name": name}, "webhooks": [webhook]});
    from_value::<ValidatingWebhookConfiguration>(object)
        .unwrap()
        .references()
}

fn service(spec: &Value) -> Service {
    from_value(json!({"metadata": {"namespace": "team", "name": "hook"}, "spec": spec})).unwrap()
}

fn slice(namespace: &str, ports: &Value, endpoints: &Value) -> EndpointSlice {
    let metadata = json!({"namespace": namespace, "labels": {SERVICE_NAME_LABEL: "hook"}});
    from_value(json!({"metadata": metadata, "ports": ports, "endpoints": endpoints})).unwrap()
}

fn backend(spec: &Value, slices: &[EndpointSlice], resolved: &Resolved) -> Backend {
    let references = [configuration("b", "hook", 5), configuration("a", "hook", 2)].concat();
    let mut index = Index::build(&references, [&service(spec)], slices, resolved);
    assert_eq!(index.backends.len(), 1);
    index.backends.remove(0)
}

fn addresses(backend: &Backend) -> Vec<String> {
    backend
        .endpoints
        .iter()
        .map(|endpoint| endpoint.address.to_string())
        .collect()
}

#[test]
fn follows_the_ports_name_into_each_slice_of_its_own_namespace() {
    let spec = json!({"clusterIPs": ["10.96.0.9", "fd00::9"], "ports": [
        {"name": "quic", "port": 443, "protocol": "UDP"},
        {"name": "https", "port": 443},
    ]});
    let at = |namespace, port: u16, ip| {
        let ports = json!([{"name": "quic", "port": 1}, {"name": "https", "port": port}]);
        slice(namespace, &ports, &json!([{"addresses": [ip]}]))
    };
    let slices = [
        at("team", 9443, "10.244.0.1"),
        at("team", 8443, "fd01::1"),
        at("other", 9443, "10.244.0.3"),
    ];
    let backend = backend(&spec, &slices, &Resolved::new());
    assert_eq!(addresses(&backend), ["10.244.0.1:9443", "[fd01::1]:8443"]);
    assert_eq!(backend.service_addresses.len(), 2);
    assert_eq!(
        (backend.name.as_str(), backend.timeout_seconds),
        ("team/hook:443", 2)
    );
    assert_eq!(backend.webhooks[0].configuration, "a");
}

#[test]
fn a_reused_address_belongs_to_the_pod_that_is_not_terminating() {
    let pod = |name, terminating: bool| {
        json!({
            "addresses": ["10.244.0.1"],
            "conditions": {"ready": false, "terminating": terminating},
            "targetRef": {"kind": "Pod", "name": name},
        })
    };
    let slices = [
        slice(
            "team",
            &json!([{"port": 9443}]),
            &json!([pod("old", true), pod("new", false)]),
        ),
        slice("team", &Value::Null, &Value::Null),
    ];
    let backend = backend(
        &json!({"clusterIP": "None", "ports": [{"port": 443}]}),
        &slices,
        &Resolved::new(),
    );
    assert_eq!(backend.endpoints.len(), 1);
    assert_eq!(
        (
            backend.endpoints[0].pod.as_deref(),
            backend.endpoints[0].ready
        ),
        (Some("new"), false)
    );
    assert_eq!(backend.service_addresses, []);
}

#[test]
fn an_external_name_is_dialled_on_the_webhooks_port() {
    let resolved = Resolved::from([(
        "far.example".to_owned(),
        BTreeSet::from(["192.0.2.1".parse().unwrap()]),
    )]);
    let backend = backend(
        &json!({"type": "ExternalName", "externalName": "far.example"}),
        &[],
        &resolved,
    );
    assert_eq!(addresses(&backend), ["192.0.2.1:443"]);
}

#[test]
fn an_impossible_service_name_does_not_spoil_the_selector() {
    let references = [
        configuration("a", "hook", 1),
        configuration("b", "x), y in (z", 1),
    ]
    .concat();
    assert_eq!(
        slice_selector(&named_services(&references)),
        "kubernetes.io/service-name in (hook,kubernetes)"
    );
}

#[test]
fn too_many_names_for_a_url_select_every_slice() {
    let named = (0..1_000)
        .map(|n| ("team".to_owned(), format!("{n:060}")))
        .collect();
    assert_eq!(slice_selector(&named), SERVICE_NAME_LABEL);
}
