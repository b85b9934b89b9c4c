//! The client finds and reaches the agents with only a kubeconfig.

use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::workload::Reply;

use crate::cluster::{Cluster, VIEWERS};
use crate::laptop::{Laptop, ensure_refusals, follow_to, parse};
use crate::proxy::Proxy;
use crate::runtime::KUBELET_PORT;
use crate::webhook::{POD, PodWebhook};

pub fn a_viewer_sees_both_sides_of_a_broken_pod(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let pod = PodWebhook::deploy(cluster, "both-sides")?;
    let reply = pod.webhook.call(Handler::AllowAndClose)?;
    ensure!(
        reply == Reply::Allowed(POD.to_owned()),
        "the healthy call gave {reply:?}"
    );
    pod.stop_listening()?;
    pod.refuse(1)?;

    let events = Laptop::of_viewer(cluster)?.wait_for_events("both-sides", 4)?;
    for event in &events {
        let endpoint = event.endpoint.as_ref();
        ensure!(
            event.backend == pod.webhook.backend
                && event.webhooks == [pod.webhook.attribution()]
                && event.caller.kind == "apiserver"
                && endpoint
                    .is_some_and(|e| e.address == pod.endpoint && e.pod.as_deref() == Some(POD)),
            "wrongly attributed: {event:?}"
        );
    }
    let (healthy, refused) = events.split_at(2);
    ensure!(
        healthy.iter().all(|event| event.outcome == "established")
            && healthy[0].side != healthy[1].side,
        "the healthy call should come first, from both sides: {events:#?}"
    );
    ensure_refusals(refused, 1)
}

pub fn it_works_as_a_kubectl_plugin(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    PodWebhook::deploy_broken(cluster, "plugin")?.refuse(1)?;
    let laptop = Laptop::of_viewer(cluster)?;
    laptop.wait_for_events("plugin", 2)?;

    let plugins = cluster.lab.site.dir.join("plugins");
    programs::alias(&programs::product()?, "kubectl-webhook_trace", &plugins)?;
    let mut kubectl = command(programs::find("kubectl")?);
    kubectl.args(["webhook-trace", "events", "plugin", "-o", "json"]);
    kubectl.env("PATH", env::join_paths([plugins])?);
    ensure_refusals(&parse(&laptop.spawn(kubectl)?.finish()?.success()?)?, 1)
}

pub fn an_exec_plugin_and_a_proxy_work(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    PodWebhook::deploy_broken(cluster, "exec-plugin")?.refuse(1)?;

    let mut laptop = Laptop::of(cluster, "exec-plugin", Some(VIEWERS))?;
    let mut config: Value = serde_json::from_slice(&fs::read(&laptop.kubeconfig)?)?;
    let user = &mut config["users"][0]["user"];
    let pem = |field: &str| fs::read_to_string(user[field].as_str().unwrap_or_default());
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {
        "clientCertificateData": pem("client-certificate")?, "clientKeyData": pem("client-key")?,
    }});
    *user = json!({"exec": {
        "apiVersion": version, "interactiveMode": "Never",
        "command": "printf", "args": ["%s", credential.to_string()],
    }});
    fs::write(&laptop.kubeconfig, config.to_string())?;
    let _proxy = Proxy::put_before(&mut laptop)?;
    ensure_refusals(&laptop.wait_for_events("exec-plugin", 2)?, 1)
}

pub fn following_survives_a_broken_port_forward(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let pod = PodWebhook::deploy_broken(cluster, "broken-forward")?;
    let mut laptop = Laptop::of_viewer(cluster)?;
    let proxy = Proxy::put_before(&mut laptop)?;
    let mut follower = laptop.events(&["broken-forward", "--follow"])?;
    pod.refuse(3)?;
    follow_to(&mut follower, 3)?;

    proxy.while_cut(|| {
        pod.refuse(3)?;
        follower.wait_until(|process| process.stderr().contains("worker1"))
    })?;
    follow_to(&mut follower, 6)?;
    pod.refuse(3)?;
    follow_to(&mut follower, 9)
}

pub fn following_survives_the_restart_of_an_agent(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let pod = PodWebhook::deploy_broken(cluster, "restart")?;
    let mut follower = Laptop::of_viewer(cluster)?.events(&["restart", "--follow"])?;
    pod.refuse(3)?;
    follow_to(&mut follower, 3)?;

    let agent = cluster.agent_on(NodeId::Worker1)?;
    cluster.kubectl(&format!("-n webhook-trace delete pod {agent}"))?;
    cluster.wait_for_agents()?;
    pod.wait_until_watched()?;
    pod.refuse(3)?;
    follow_to(&mut follower, 6)
}

pub fn an_unreachable_agent_is_shown(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    PodWebhook::deploy_broken(cluster, "unreachable")?.refuse(1)?;
    let laptop = Laptop::of_viewer(cluster)?;
    laptop.wait_for_events("unreachable", 2)?;

    let kubelet = format!("tcp dport {KUBELET_PORT}");
    cluster.while_dropping(&[NodeId::Worker1], "input", &kubelet, || {
        let finished = laptop.events(&["unreachable"])?.finish()?;
        let nodes: Vec<_> = parse(&finished.stdout)?
            .into_iter()
            .map(|event| event.node)
            .collect();
        ensure!(
            nodes == ["cp"],
            "the other side should still be printed: {finished}"
        );
        ensure!(
            finished.stderr.contains("worker1"),
            "the missing agent should be named: {finished}"
        );
        Ok(())
    })?;
    // The third node holds neither end, so nobody should wait for it.
    cluster.while_dropping(&[NodeId::Worker2], "input", &kubelet, || {
        let finished = laptop.events(&["unreachable"])?.finish()?;
        ensure!(
            !finished.stderr.contains("worker2"),
            "an agent that does not matter was asked: {finished}"
        );
        ensure_refusals(&parse(&finished.success()?)?, 1)
    })
}
