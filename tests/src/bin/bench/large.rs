//! A large cluster: 2,000 nodes with agents, 5,000 Services, 300 CRDs and 100 backends.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::forwarder::{add_phantom_node, phantom_name};
use webhook_trace_lab::workload::{Namespace, Target, Webhook, WebhookSpec, phantom};

use crate::crowd::for_each;

pub const AGENTS: &str = "webhook-trace";

/// Adds all but one backend, which is left to the caller.
pub fn fill(lab: &Lab) -> Result<()> {
    for_each(0..1997, |number| add_phantom_node(&lab.api, AGENTS, number))?;
    for_each(0..99, |number| add_backend(lab, number))?;
    for_each(0..4900, |number| {
        phantom::service(
            &lab.api,
            &format!("team-{}", number % 99),
            &format!("app-{number}"),
        )
    })?;
    for_each(0..300, |number| {
        lab.api.create(&definition(number)).map(drop)
    })
}

/// With two pods, each on a node of its own.
fn add_backend(lab: &Lab, number: u32) -> Result<()> {
    let (api, name) = (&lab.api, format!("team-{number}"));
    let (namespace, labels) = (Namespace::create(lab, &name)?, json!({"app": "hook"}));
    phantom::service(api, &name, "hook")?;
    api.patch(
        &format!("/api/v1/namespaces/{name}/services/hook"),
        &json!({"spec": {"selector": labels}}),
    )?;
    let pods = 2 * number..2 * number + 2;
    let path = phantom::slice(api, &name, "hook", 0, pods.clone())?;
    let mut endpoints = phantom::endpoints(pods.clone());
    for (index, pod) in pods.enumerate() {
        let (endpoint, node) = (&mut endpoints[index], phantom_name(pod));
        let object = phantom::pod(
            &name,
            endpoint["targetRef"]["name"].as_str().unwrap_or_default(),
            &node,
            &labels,
        );
        phantom::run(api, &object, &phantom::address(pod).to_string())?;
        endpoint["nodeName"] = json!(node);
    }
    api.patch(&path, &json!({"endpoints": endpoints}))?;
    let target = Target::Service {
        name: "hook",
        port: 443,
    };
    Webhook::create(&namespace, &name, &target, WebhookSpec::default()).map(drop)
}

/// About 100 kB, of words that compress as prose does.
fn definition(number: u32) -> Value {
    let mut rng = Rng::with_seed(0);
    let words: Vec<String> = (0..400)
        .map(|_| (0..rng.usize(2..9)).map(|_| rng.lowercase()).collect())
        .collect();
    let sentence = |rng: &mut Rng| {
        (0..12)
            .map(|_| &*words[rng.usize(..words.len())])
            .collect::<Vec<_>>()
            .join(" ")
    };
    // Real schemas repeat Kubernetes' own descriptions.
    let sentences: Vec<_> = (0..150).map(|_| sentence(&mut rng)).collect();
    let mut rng = Rng::with_seed(number.into());
    let fields = (0..300).map(|field| {
        let description = [(); 4]
            .map(|()| &*sentences[rng.usize(..sentences.len())])
            .join(". ");
        (
            format!("field{field}"),
            json!({"type": "string", "description": description}),
        )
    });
    let schema = json!({"type": "object", "properties": fields.collect::<Value>()});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("thing{number}s.g{}.lab.test", number % 30)},
        "spec": {
            "group": format!("g{}.lab.test", number % 30), "scope": "Namespaced",
            "names": {"kind": format!("Thing{number}"), "plural": format!("thing{number}s")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
