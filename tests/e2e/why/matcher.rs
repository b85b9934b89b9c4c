//! Which of many drawn webhooks the API server calls for each write.
//!
//! The product's matcher is held to the recording without root, and this test holds the recording
//! to the API server.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use webhook_trace_lab::cluster::{Lab, Options, path_of};
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::site::Site;
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::Namespace;

use crate::support::{Pace, Test, ensure_eq, recordings};

const SEED: u64 = 1;
const WEBHOOKS: usize = 120;
const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../webhook-trace/tests/recordings/matcher.json"
);

#[rustfmt::skip]
const CONDITIONS: [&str; 14] = [
    "request.namespace != 'red'",
    "!has(request.namespace) || request.namespace.startsWith('b')",
    "request.resource.resource != 'leases'",
    "!(request.resource.group == '' && request.resource.resource == 'pods')",
    "request.operation in ['CREATE', 'DELETE']",
    "request.kind.kind == 'Pod' || request.kind.version == 'v1'",
    "request.resource.version == request.requestResource.version",
    "has(request.subResource) && request.subResource == 'status'",
    "!('system:nodes' in request.userInfo.groups)",
    "request.userInfo.username.matches('^system:')",
    "object != null && has(object.metadata.labels) && 'team' in object.metadata.labels",
    "oldObject == null",
    "request.name.endsWith('ew')",
    "authorizer.group('').resource('pods').check('get').allowed()",
];

pub fn tests() -> Vec<Test> {
    vec![Test::alone(
        Pace::Crowd,
        "why::recorded::webhooks_that_are_called",
        webhooks_that_are_called,
    )]
}

fn pick<T: Clone>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())].clone()
}

fn selector(rng: &mut Rng, key: &str, values: &[&str]) -> Value {
    let value = pick(rng, values);
    match pick(
        rng,
        &[
            "",
            "",
            "",
            "",
            "is",
            "In",
            "NotIn",
            "Exists",
            "DoesNotExist",
        ],
    ) {
        "" => json!({}),
        "is" => json!({"matchLabels": {key: value}}),
        operator @ ("In" | "NotIn") => {
            json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]})
        }
        operator => json!({"matchExpressions": [{"key": key, "operator": operator}]}),
    }
}

/// Nothing listens at its URL, so each call fails open at once and is counted.
fn webhook(rng: &mut Rng, name: &str) -> Value {
    let rules = (0..rng.usize(1..=2)).map(|_| {
        let resources = ["*", "*", "*/*", "*/*", "pods", "pods/*", "*/status", "*/scale", "namespaces", "horizontalpodautoscalers"];
        json!({
            "operations": pick(rng, &[&["*"][..], &["*"], &["CREATE"], &["CREATE", "UPDATE"], &["DELETE"]]),
            "apiGroups": [pick(rng, &["*", "*", "*", "", "autoscaling"])],
            "apiVersions": [pick(rng, &["*", "v1", "v1", "v2"])],
            "resources": [pick(rng, &resources)],
            "scope": pick(rng, &["*", "*", "Namespaced", "Cluster"]),
        })
    });
    let rules: Vec<_> = rules.collect();
    let conditions = (0..pick(rng, &[0, 0, 1, 1, 2]))
        .map(|n| json!({"name": format!("c{n}"), "expression": pick(rng, &CONDITIONS)}));
    let conditions: Vec<_> = conditions.collect();
    let key = pick(rng, &["colour", "kubernetes.io/metadata.name"]);
    json!({
        "name": name, "rules": rules, "matchConditions": conditions,
        "namespaceSelector": selector(rng, key, &["red", "blue"]), "objectSelector": selector(rng, "team", &["a", "b"]),
        "matchPolicy": pick(rng, &["Exact", "Equivalent"]), "clientConfig": {"url": "https://127.0.0.1:1/"},
        "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1"],
    })
}

/// One object of each kind, with its plural.
fn objects(namespace: &str, name: &str, labels: &Value) -> Vec<(&'static str, Value)> {
    let object = |version, kind, is_namespaced: bool, spec: Value| {
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec});
        if is_namespaced {
            object["metadata"]["namespace"] = json!(namespace);
        }
        object
    };
    let pod = json!({"containers": [{"name": "a", "image": "a"}]});
    let app = json!({"app": "a"});
    let deployment = json!({"selector": {"matchLabels": app}, "template": {"metadata": {"labels": app}, "spec": pod}});
    let scaler = json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}});
    vec![
        ("pods", object("v1", "Pod", true, pod)),
        (
            "deployments",
            object("apps/v1", "Deployment", true, deployment),
        ),
        (
            "horizontalpodautoscalers",
            object("autoscaling/v2", "HorizontalPodAutoscaler", true, scaler),
        ),
        ("nodes", object("v1", "Node", false, json!({}))),
        ("namespaces", object("v1", "Namespace", false, json!({}))),
    ]
}

/// Makes a dry run of the write, and describes it in the terms of the product's matcher.
fn write(
    lab: &Lab,
    operation: &str,
    plural: &str,
    subresource: &str,
    object: &Value,
) -> Result<Value> {
    let (path, mut new, mut old) = (path_of(object)?, object.clone(), object.clone());
    let changed = json!({"metadata": {"labels": {"team": "b"}}});
    let (method, path, body) = match (operation, subresource) {
        ("CREATE", _) => {
            old = Value::Null;
            (
                "POST",
                path.rsplit_once('/').context("no collection")?.0.to_owned(),
                Some(object),
            )
        }
        ("DELETE", _) => {
            new = Value::Null;
            ("DELETE", path, None)
        }
        (_, "") => {
            new["metadata"]["labels"]["team"] = json!("b");
            ("PATCH", path, Some(&changed))
        }
        _ => ("PATCH", format!("{path}/{subresource}"), Some(&json!({}))),
    };
    let response = lab
        .api
        .request(method, &format!("{path}?dryRun=All"), body)?;
    ensure!(response.code < 300, "{method} {path}: {}", response.body);

    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let (namespace, namespace_labels) = match object["metadata"]["namespace"].as_str() {
        Some(name) => (
            json!(name),
            lab.api.get(&format!("/api/v1/namespaces/{name}"))?["metadata"]["labels"].take(),
        ),
        None if plural == "namespaces" => {
            let name = &object["metadata"]["name"];
            for object in [&mut new, &mut old].into_iter().filter(|it| !it.is_null()) {
                object["metadata"]["labels"]["kubernetes.io/metadata.name"] = name.clone();
            }
            (
                name.clone(),
                if new.is_null() { &old } else { &new }["metadata"]["labels"].clone(),
            )
        }
        None => (Value::Null, Value::Null),
    };
    let other_versions = Vec::from_iter((group == "autoscaling").then_some("v1"));
    Ok(json!({
        "operation": operation, "namespace": namespace, "namespace_labels": namespace_labels, "object": new, "old_object": old,
        "resource": {"group": group, "version": version, "name": plural, "subresource": subresource, "kind": object["kind"], "other_versions": other_versions},
        "user": {"name": "admin", "groups": ["system:masters", "system:authenticated"]},
    }))
}

/// How often each webhook has failed open.
fn calls(lab: &Lab) -> Result<BTreeMap<String, String>> {
    let metrics = lab.api.request("GET", "/metrics", None)?.body;
    let counts = metrics.lines().filter_map(|line| {
        let line = line.strip_prefix("apiserver_admission_webhook_fail_open_count{name=\"")?;
        Some((
            line.split_once('"')?.0.to_owned(),
            line.rsplit_once(' ')?.1.to_owned(),
        ))
    });
    Ok(counts.collect())
}

fn webhooks_that_are_called(_: &Site) -> Result<()> {
    // The API server's own leases and endpoints would be counted among the writes.
    let quiet = [
        "--endpoint-reconciler-type=none",
        "--feature-gates=APIServerIdentity=false",
    ];
    let lab = Lab::start(
        "matcher",
        Options {
            apiserver_args: quiet.map(String::from).into(),
            ..Options::default()
        },
    )?;
    let mut planned = Vec::new();
    for (namespace, labels) in [
        ("red", json!({"team": "a", "colour": "red"})),
        ("blue", json!({"other": "a"})),
    ] {
        Namespace::create(&lab, namespace)?;
        lab.api.patch(
            &format!("/api/v1/namespaces/{namespace}"),
            &json!({"metadata": {"labels": labels}}),
        )?;
        for (plural, object) in objects(namespace, &format!("{namespace}-old"), &labels) {
            lab.api.create(&object)?;
            let writes = [("UPDATE", ""), ("UPDATE", "status"), ("DELETE", "")];
            planned.extend(
                writes.map(|(operation, subresource)| {
                    (operation, plural, subresource, object.clone())
                }),
            );
        }
        let new = objects(namespace, &format!("{namespace}-new"), &labels).into_iter();
        planned.extend(new.map(|(plural, object)| ("CREATE", plural, "", object)));
    }

    let mut rng = Rng::with_seed(SEED);
    let mut configurations = Vec::new();
    for kind in ["Mutating", "Validating"] {
        let names = (0..WEBHOOKS).map(|n| format!("{}-{n}.lab.test", kind.to_lowercase()));
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": "drawn"}, "webhooks": names.map(|name| webhook(&mut rng, &name)).collect::<Vec<_>>(),
        });
        lab.api.create(&configuration)?;
        configurations.push(configuration);
    }
    wait::until("both configurations to be in force", || {
        let (operation, plural, subresource, object) = &planned[0];
        write(&lab, operation, plural, subresource, object)?;
        Ok(calls(&lab)?.keys().any(|it| it.starts_with('m'))
            && calls(&lab)?.keys().any(|it| it.starts_with('v')))
    })?;

    let (mut before, mut cases) = (calls(&lab)?, Vec::new());
    for (operation, plural, subresource, object) in &planned {
        let write = write(&lab, operation, plural, subresource, object)?;
        let after = calls(&lab)?;
        let called: Vec<_> = after
            .keys()
            .filter(|name| before.get(*name) != after.get(*name))
            .collect();
        cases.push(json!({"write": write, "called": called}));
        before = after;
    }
    chain_names_the_same(&lab, &cases)?;
    ensure_eq!(calls(&lab)?, before);
    let recording = json!({"configurations": configurations, "cases": cases});
    if !recordings::keep("matcher", &recording)? {
        let recorded: Value = serde_json::from_slice(&std::fs::read(RECORDING)?)?;
        ensure!(
            recorded["configurations"] == recording["configurations"],
            "run `cargo xtask record`"
        );
        for (index, case) in cases.iter().enumerate() {
            ensure_eq!(recorded["cases"][index], *case);
        }
    }
    Ok(())
}

/// Asks `chain` about each write that a manifest can stand for.
fn chain_names_the_same(lab: &Lab, cases: &[Value]) -> Result<()> {
    let (desk, file) = (Desk::new(lab, [])?, lab.site.dir.join("writes.json"));
    let (mut certain, mut undecided) = (0, 0);
    for operation in ["CREATE", "UPDATE", "DELETE"] {
        let is_wanted = |it: &&Value| {
            it["write"]["operation"] == operation && it["write"]["resource"]["subresource"] == ""
        };
        let cases: Vec<_> = cases.iter().filter(is_wanted).collect();
        let field = if operation == "DELETE" {
            "old_object"
        } else {
            "object"
        };
        let objects: Value = cases.iter().map(|it| it["write"][field].clone()).collect();
        std::fs::write(&file, objects.to_string())?;
        let args = [
            "-f",
            &file.to_string_lossy(),
            "--operation",
            operation,
            "-o",
            "json",
        ];
        let answer: Value = serde_json::from_str(&desk.run("chain", &args)?.success()?)?;
        let writes = answer["writes"].as_array().context("no writes")?;
        let (own, made): (Vec<_>, Vec<_>) = writes.iter().partition(|it| it["made_for"].is_null());
        ensure_eq!(own.len(), cases.len());
        ensure_eq!(made.len(), if operation == "DELETE" { 0 } else { 4 });
        for (chain, case) in own.iter().zip(cases) {
            let listed = chain["webhooks"].as_array().context("no webhooks")?;
            let called = case["called"].as_array().context("no calls")?;
            let place = |it: &Value| {
                let (kind, rest) = it["name"].as_str()?.split_once('-')?;
                Some((
                    kind.to_owned(),
                    rest.split('.').next()?.parse::<usize>().ok()?,
                ))
            };
            let (yes, maybe): (Vec<_>, Vec<_>) = listed.iter().partition(|it| it["match"] == "yes");
            ensure!(
                listed.is_sorted_by_key(place)
                    && yes.iter().all(|it| called.contains(&it["name"]))
                    && called
                        .iter()
                        .all(|name| listed.iter().any(|it| it["name"] == *name))
                    && maybe
                        .iter()
                        .all(|it| it["reason"].to_string().contains("matchCondition")),
                "{chain} {case}"
            );
            (certain, undecided) = (certain + yes.len(), undecided + maybe.len());
        }
    }
    ensure!(
        certain > 2 * undecided,
        "{certain} certain, {undecided} not"
    );
    let by_name = desk.run("chain", &["deploy", "-n", "red"])?.success()?;
    let told = [
        "CREATE deployments in red",
        "CREATE pods in red",
        "maybe: that depends on the object's labels",
    ];
    ensure!(told.iter().all(|it| by_name.contains(it)), "{by_name}");
    Ok(())
}
