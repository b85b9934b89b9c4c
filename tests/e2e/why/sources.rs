//! Any source may be missing or forbidden.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::{Lab, NodeId};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Program, Target};

use super::ask::{Asker, error_of, make_long_ready};
use crate::support::{Cluster, Pace, Test, ensure_eq, fails, tests};

pub fn tests() -> Vec<Test> {
    tests!(on(Mode::Iptables, Pace::Asking):
        what_is_forbidden_becomes_a_blind_spot,
        the_error_alone_is_enough_where_it_names_the_cause,
        a_conversion_webhook_is_found_from_its_error,
        bad_input_gets_a_clear_message,
    )
}

pub fn refusing<'a>(cluster: &'a Cluster, name: &str) -> Result<Installed<'a>> {
    let installed = cluster.install(name, &Setup::running(Program::Idle))?;
    make_long_ready(&installed.pods[0])?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    Ok(installed)
}

/// A user who may read these resources of any API group, and nothing else.
fn reader(lab: &Lab, name: &str, resources: &[&str]) -> Result<PathBuf> {
    let version = "rbac.authorization.k8s.io/v1";
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
    lab.api.create(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}))?;
    lab.api.create(&json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": name}],
    }))?;
    lab.kubeconfig_for(name, None)
}

fn what_is_forbidden_becomes_a_blind_spot(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "forbidden")?;
    let all = [
        "validatingwebhookconfigurations",
        "services",
        "endpointslices",
        "pods",
        "networkpolicies",
        "nodes",
    ];
    let spots = [
        "Validating webhook configurations",
        "The Service:",
        "The EndpointSlices",
        "The pods:",
        "The NetworkPolicies",
        "The nodes",
    ];
    let mut asker = Asker::with_all_agents(cluster)?;
    for (withheld, spot) in all.into_iter().zip(spots) {
        let rest: Vec<_> = all
            .into_iter()
            .filter(|resource| *resource != withheld)
            .collect();
        asker.desk.kubeconfig = Some(reader(&cluster.lab, &format!("without-{withheld}"), &rest)?);
        let answer = asker.ask(&["forbidden", "--probe"])?;
        answer
            .is("broken", &["not_listening"])?
            .says("blind_spots", &[spot, "forbidden"])?;
        if withheld == "nodes" {
            answer.says(
                "blind_spots",
                &["/metrics: forbidden", "`get` on pods/proxy"],
            )?;
        }
    }
    Ok(())
}

fn the_error_alone_is_enough_where_it_names_the_cause(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("by-text", &Setup::default())?;
    let error = |name: &str, reason: &str| {
        format!(
            "Error from server (InternalError): Internal error occurred: failed calling webhook \"{name}.lab.test\": failed to call webhook: Post \"https://webhook.{name}.svc:443/review?timeout=5s\": {reason}"
        )
    };
    let in_cluster = Asker::without_control_plane(cluster)?;
    let mut offline = Asker::without_agents(cluster)?;
    offline.desk.kubeconfig = None;
    for (reason, cause) in [
        ("No agent available", "tunnel_down"),
        ("Address is not allowed", "endpoint_unroutable"),
        ("Gateway Timeout", "proxy_detour"),
        ("Forbidden", "proxy_detour"),
    ] {
        for asker in [&in_cluster, &offline] {
            asker
                .ask(&["--error", &error("by-text", reason)])?
                .is("broken", &[cause])?;
        }
    }
    offline
        .ask(&["--error", &error("by-text", "context deadline exceeded")])?
        .is("unknown", &["unexplained"])?;
    in_cluster
        .ask(&["--error", &error("elsewhere", "No agent available")])?
        .is("unknown", &["tunnel_down"])?
        .says("blind_spots", &["Is it the right context?"])?;
    Ok(())
}

fn a_conversion_webhook_is_found_from_its_error(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("converts", &Setup::default())?;
    let api = &cluster.lab.api;
    let missing = Target::Service {
        name: "gone",
        port: 443,
    };
    let version = |name, storage| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "dials.why.lab.test"},
        "spec": {
            "group": "why.lab.test", "scope": "Cluster", "names": {"kind": "Dial", "plural": "dials"},
            "versions": [version("v1", true), version("v2", false)],
            "conversion": {"strategy": "Webhook", "webhook": {
                "conversionReviewVersions": ["v1"], "clientConfig": missing.client_config(&installed.namespace),
            }},
        },
    }))?;
    let dial = json!({"apiVersion": "why.lab.test/v2", "kind": "Dial", "metadata": {"name": "a"}});
    let status = wait::some("the conversion to fail", || {
        let body = api
            .request("POST", "/apis/why.lab.test/v2/dials", Some(&dial))?
            .body;
        Ok(body.contains("conversion webhook for").then_some(body))
    })?;
    let asker = Asker::with_all_agents(cluster)?;
    for question in [&["--error", &status][..], &["dials.why.lab.test"]] {
        let answer = asker.ask(question)?;
        answer
            .is("broken", &["service_missing"])?
            .says("fix", &["spec.conversion", "Keep the CRD"])?
            .says("impact", &["stored version"])?;
        ensure_eq!(answer.backend["backend"], Value::from("converts/gone:443"));
    }
    Ok(())
}

fn bad_input_gets_a_clear_message(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("bad-input", &Setup::default())?;
    let denial = installed.webhook.call(Handler::Deny)?;
    let asker = Asker::with_all_agents(cluster)?;
    let not_evidence = cluster.lab.ca_file().display().to_string();
    for (args, code, message) in [
        (
            &["no-such-name"][..],
            3,
            "no webhook, configuration or backend named \"no-such-name\"",
        ),
        (
            &["--error", "pods \"a\" not found"],
            3,
            "no failed webhook call",
        ),
        (
            &["--error", error_of(&denial)?],
            3,
            "denied the request: that is its verdict",
        ),
        (
            &["--from", &not_evidence],
            3,
            "not a whole file from `webhook-trace why --save`",
        ),
        (&["--since", "soon"], 2, "expected a duration"),
    ] {
        let finished = asker.run(args)?;
        ensure!(
            finished.status.code() == Some(code)
                && finished.stderr.contains(message)
                && finished.stdout.is_empty(),
            "{args:?}: {finished}"
        );
    }
    let product = webhook_trace_lab::programs::product()?;
    let endless = format!(
        "yes | '{}' why --error - 2>&1 || echo \"exit $?\"",
        product.display()
    );
    let output = cluster.lab.node(NodeId::Cp).host.sh(&endless)?;
    ensure!(
        output.contains("larger than 16 MiB") && output.contains("exit 2"),
        "{output}"
    );
    Ok(())
}
