//! What the agent and the people who use it may do, and what they may not.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::path_of;
use webhook_trace_lab::wait;

use crate::cluster::{Cluster, DAEMONSET, VIEWERS};
use crate::laptop::Laptop;

pub fn roles_grant_no_more_than_is_needed(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let agent = "--as=system:serviceaccount:webhook-trace:webhook-trace";
    let viewer = &format!("--as=viewer --as-group={VIEWERS}")[..];
    for (who, request, expected) in [
        (agent, "watch endpointslices -A", "yes"),
        (agent, "list secrets -n webhook-trace", "no"),
        (agent, "list pods -A", "no"),
        (agent, "list customresourcedefinitions -A", "no"),
        (agent, "patch validatingwebhookconfigurations -A", "no"),
        (
            viewer,
            "create pods --subresource=portforward -n webhook-trace",
            "yes",
        ),
        (
            viewer,
            "create pods --subresource=portforward -n kube-system",
            "no",
        ),
        (
            viewer,
            "create pods --subresource=exec -n webhook-trace",
            "no",
        ),
        (viewer, "get pods --subresource=proxy -n default", "no"),
        (viewer, "list secrets -n webhook-trace", "no"),
    ] {
        let question = format!("auth can-i {request} {who}");
        let answer = cluster.admin("kubectl", &question.split(' ').collect::<Vec<_>>())?;
        ensure!(answer.stdout.trim() == expected, "{question}: {answer}");
    }

    let stranger = Laptop::of(cluster, "stranger", None)?
        .events(&[])?
        .finish()?;
    ensure!(
        stranger.status.code() == Some(3)
            && stranger.stdout.is_empty()
            && !stranger.stderr.is_empty(),
        "someone with no role should be told so, with exit code 3: {stranger}"
    );
    Ok(())
}

pub fn an_agent_confined_to_its_container_refuses_to_start(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    for (name, flag) in [
        ("no-flag", None),
        ("own-cgroup", Some("--cgroup=/sys/fs/cgroup")),
    ] {
        let log = log_of_refusal(cluster, name, flag, |_| ())?;
        ensure!(
            log.contains("--cgroup"),
            "{name}: the remedy is not named: {log}"
        );
    }
    Ok(())
}

pub fn every_capability_is_needed(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let granted = "/securityContext/capabilities/add";
    let set = cluster.lab.api.get(DAEMONSET)?;
    let all = set["spec"]["template"]["spec"]["containers"][0].pointer(granted);
    let all: Vec<String> = serde_json::from_value(all.context("no capabilities")?.clone())?;
    ensure!(
        all == ["BPF", "PERFMON", "NET_ADMIN"],
        "the agent has {all:?}"
    );
    for missing in &all {
        let rest: Vec<_> = all.iter().filter(|name| *name != missing).collect();
        let name = format!("without-{}", missing.to_lowercase().replace('_', "-"));
        let log = log_of_refusal(cluster, &name, Some("--cgroup=/host/cgroup"), |container| {
            container["securityContext"]["capabilities"]["add"] = json!(rest);
        })?;
        ensure!(
            log.contains(missing),
            "{name}: the capability is not named: {log}"
        );
    }
    Ok(())
}

/// Runs the chart's pod once more beside the real one, changed so that it must not start.
fn log_of_refusal(
    cluster: &Cluster,
    name: &str,
    cgroup: Option<&str>,
    change: impl FnOnce(&mut Value),
) -> Result<String> {
    let api = &cluster.lab.api;
    let mut spec = api.get(DAEMONSET)?["spec"]["template"]["spec"].take();
    spec["nodeName"] = json!("worker2");
    spec["restartPolicy"] = json!("Never");
    let container = &mut spec["containers"][0];
    for field in ["ports", "startupProbe", "readinessProbe", "livenessProbe"] {
        container[field] = Value::Null;
    }
    let mut args = vec![
        "agent",
        "--listen=127.0.0.1:29443",
        "--metrics-listen=127.0.0.1:29444",
        "--state-dir=/var/lib/webhook-trace/second",
    ];
    args.extend(cgroup);
    container["args"] = json!(args);
    change(container);

    let path = path_of(&api.create(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "webhook-trace", "name": name},
        "spec": spec,
    }))?)?;
    let code = wait::some(&format!("{name} to end"), || {
        let pod = api.get(&path)?;
        Ok(pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64())
    });
    let log = cluster.kubectl(&format!("-n webhook-trace logs {name}"))?;
    api.delete(&path)?;
    let code = code.with_context(|| log.clone())?;
    ensure!(
        code != 0 && !log.contains("panicked"),
        "{name} ended with {code}: {log}"
    );
    Ok(log)
}
