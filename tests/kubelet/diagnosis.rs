//! `why`, `wait` and `top` through the DaemonSet, with only a person's roles.

use anyhow::{Result, ensure};
use serde_json::Value;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::programs;
use webhook_trace_lab::terminal::Terminal;

use crate::cluster::Cluster;
use crate::laptop::Laptop;
use crate::webhook::PodWebhook;

pub fn a_viewer_gets_the_cause(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    PodWebhook::deploy_broken(cluster, "why")?.refuse(2)?;
    let finished = Laptop::of_viewer(cluster)?
        .start(&["why", "why", "-o", "json"])?
        .finish()?;
    let backend = serde_json::from_str::<Value>(&finished.stdout)?["backends"][0].take();
    ensure!(
        finished.status.code() == Some(1)
            && backend["status"] == "broken"
            && backend["findings"][0]["cause"] == "not_listening"
            && backend["findings"][0]["basis"] == "observed"
            && backend["blind_spots"][0].is_null(),
        "{finished}"
    );
    Ok(())
}

pub fn the_probe_is_a_role_of_its_own(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    PodWebhook::deploy(cluster, "probed")?;
    let laptop = Laptop::of(cluster, "prober", Some(crate::cluster::VIEWERS))?;
    let wait = || {
        laptop
            .start(&["wait", "probed", "--stable=1s", "--timeout=30s"])?
            .finish()
    };
    let refused = wait()?;
    ensure!(
        refused.status.code() == Some(3) && refused.stderr.contains("webhook-trace-prober"),
        "{refused}"
    );

    cluster.kubectl(
        "-n probed create rolebinding prober --clusterrole=webhook-trace-prober --user=prober",
    )?;
    let served = wait()?;
    ensure!(
        served.status.success() && !served.stderr.contains("not checked"),
        "{served}"
    );
    Ok(())
}

pub fn top_outlasts_the_restart_of_an_agent(cluster: &Cluster) -> Result<()> {
    cluster.install(&[])?;
    let pod = PodWebhook::deploy_broken(cluster, "top")?;
    let laptop = Laptop::of_viewer(cluster)?;
    let mut top = command(programs::product()?);
    top.args(["top", "top"])
        .env("KUBECONFIG", &laptop.kubeconfig);
    let mut top = Terminal::start(&laptop.net, top, (120, 24))?;
    top.wait_for(&["2 reached", "top/webhook:443"])?;
    pod.refuse(2)?;
    top.wait_for(&["1 broken", "listening"])?;

    let agent = cluster.agent_on(NodeId::Worker1)?;
    cluster.kubectl(&format!("-n webhook-trace delete pod {agent} --wait=false"))?;
    top.wait_for(&["1 missing (worker1)"])?;
    top.wait_for(&["2 reached", "1 broken"])?;
    cluster.wait_for_agents().map(drop)
}
