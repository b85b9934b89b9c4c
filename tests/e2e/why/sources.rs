//! Any source may be missing, forbidden or silent.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::{Lab, NodeId};
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Program, Target};

use super::ask::{Asker, error_of, make_long_ready};
use crate::support::{Cluster, Pace, Test, ensure_eq, fails, tests};

const PROMISED: Duration = Duration::from_secs(5);

pub fn tests() -> Vec<Test> {
    let mut tests = tests!(on(Mode::Iptables, Pace::Timed):
        a_silent_agent_or_api_server_costs_no_more_than_five_seconds,
        a_probe_that_goes_unanswered_costs_no_more_than_five_seconds,
    );
    tests.extend(tests!(on(Mode::Iptables, Pace::Asking):
        what_is_forbidden_becomes_a_blind_spot,
        the_error_alone_is_enough_where_it_names_the_cause,
        a_conversion_webhook_is_found_from_its_error,
        bad_input_gets_a_clear_message,
    ));
    tests
}

fn refusing<'a>(cluster: &'a Cluster, name: &str) -> Result<Installed<'a>> {
    let installed = cluster.install(name, &Setup::running(Program::Idle))?;
    make_long_ready(&installed.pods[0])?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    Ok(installed)
}

fn a_silent_agent_or_api_server_costs_no_more_than_five_seconds(cluster: &Cluster) -> Result<()> {
    let _installed = refusing(cluster, "silent-source")?;
    let lab = &cluster.lab;
    // The kernel accepts its connections, and nobody ever reads them.
    let mute = lab
        .node(NodeId::Cp)
        .host
        .net
        .enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let mute = mute.local_addr().map(|address| (address, mute))?;
    let mut asker = Asker::with_all_agents(cluster)?;
    let answer = asker.ask(&["silent-source", &format!("--agent={}", mute.0)])?;
    answer
        .is("broken", &["not_listening"])?
        .says("blind_spots", &["did not answer"])?;
    ensure!(answer.took < PROMISED, "it took {:?}", answer.took);

    let kubeconfig = lab.site.dir.join("mute.kubeconfig");
    fs::write(
        &kubeconfig,
        fs::read_to_string(&lab.kubeconfig)?.replace(&lab.api.url, &format!("https://{}", mute.0)),
    )?;
    asker.desk.kubeconfig = Some(kubeconfig);
    let answer = asker.ask(&["silent-source"])?;
    answer
        .is("broken", &["not_listening"])?
        .says("blind_spots", &["cannot read from the API server"])?;
    ensure!(answer.took < PROMISED, "it took {:?}", answer.took);
    Ok(())
}

fn a_probe_that_goes_unanswered_costs_no_more_than_five_seconds(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("unanswered", &Setup::default())?;
    Fault::NetworkDropsReplies.inject(&installed.pods[0])?;
    let answer = Asker::without_control_plane(cluster)?.ask(&["unanswered", "--probe"])?;
    answer.is("broken", &["reply_dropped"])?;
    ensure!(answer.took < PROMISED, "it took {:?}", answer.took);
    Asker::without_agents(cluster)?
        .ask(&["unanswered", "--probe"])?
        .is("broken", &["unexplained"])?
        .says("summary", &["not a slow handler"])?
        .says(
            "blind_spots",
            &["no agent was read. One on the webhook's node would"],
        )?;
    Ok(())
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
        let (finished, _) = asker.run(args)?;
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
