//! Webhooks with a past, which real controllers and kubelets make.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::wait;

use crate::cluster::Cluster;
use crate::deployed::Deployed;
use crate::laptop::Laptop;

const SERVES: &str = "exec /lab";

pub fn a_rollout_without_a_readiness_probe(cluster: &Cluster) -> Result<()> {
    let deployed = Deployed::start(cluster, "rollout", "sleep 4; exec /lab")?;
    deployed.kubectl("rollout restart deployment/server")?;
    deployed.call_until_it(false)?;
    // For a moment, the old pod may still get a call.
    wait::until("the new pod to serve", || {
        deployed.call_until_it(true)?;
        Ok(deployed.why()?["status"] == "recovered")
    })?;
    deployed.is("recovered", "ready_before_listening").map(drop)
}

pub fn a_crash_and_then_a_crash_loop(cluster: &Cluster) -> Result<()> {
    let script = "/lab & echo $! >/pid; wait; echo out of luck; exit 3";
    let deployed = Deployed::start(cluster, "crash", script)?;
    let crash = || {
        // The container may end before kubectl hears that the command has.
        deployed.obey("kubectl -n crash exec deployment/server -- /bin/busybox sh -c 'kill $(cat /pid)' || true")?;
        deployed.call_until_it(false)
    };
    let status = || anyhow::Ok(deployed.pod()?["status"]["containerStatuses"][0].take());
    crash()?;
    deployed.call_until_it(true)?;
    wait::until("the restart to be reported", || {
        Ok(status()?["restartCount"] == 1 && status()?["ready"] == true)
    })?;
    let fix = deployed.is("recovered", "pod_restarted")?;
    let logs = fix.iter().find(|step| step.starts_with("kubectl"));
    let logs = deployed.obey(logs.context("no command")?)?;
    ensure!(
        logs.contains("out of luck"),
        "the printed command shows {logs:?}"
    );

    // The kubelet now waits ten seconds before it starts the container again.
    crash()?;
    wait::until("the pod to leave its Service", || {
        Ok(deployed.kubectl("get endpointslices -o jsonpath={..conditions.ready}")? == "false")
    })?;
    let fix = deployed.is("broken", "no_ready_endpoints")?;
    ensure!(fix.concat().contains("keeps ending"), "{fix:?}");
    Ok(())
}

pub fn a_pod_returns_with_a_new_address(cluster: &Cluster) -> Result<()> {
    let deployed = Deployed::start(cluster, "moved", SERVES)?;
    let before = deployed.pod()?["status"]["podIP"].take();
    cluster.without_controllers(|| {
        // As a reboot does, this ends the sandbox and leaves the Pod.
        let sandbox = r#"labels."io.kubernetes.pod.namespace"==moved,labels."io.cri-containerd.kind"==sandbox"#;
        let kill = format!("ctr -n k8s.io tasks kill -s KILL $(ctr -n k8s.io containers ls -q '{sandbox}')");
        cluster.lab.node(NodeId::Worker1).host.sh(&kill)?;
        wait::until("the pod to have a new address", || {
            let status = deployed.pod()?["status"].take();
            Ok(status["podIP"].is_string() && status["podIP"] != before)
        })?;
        deployed.call_until_it(false)?;
        let fix = deployed.is("broken", "stale_endpoint")?;
        ensure!(fix.concat().contains("kube-controller-manager"), "{fix:?}");
        Ok(())
    })?;
    deployed.call_until_it(true)?;
    let answer = deployed.why()?;
    ensure!(
        answer["status"] == "recovered" && !answer.to_string().contains(" delete "),
        "{answer:#}"
    );
    Ok(())
}

pub fn the_printed_patch_ends_a_deadlock(cluster: &Cluster) -> Result<()> {
    let deployed = Deployed::start(cluster, "deadlock", SERVES)?;
    let result = lock_and_unlock(cluster, &deployed);
    deployed.webhook.delete()?;
    result
}

fn lock_and_unlock(cluster: &Cluster, deployed: &Deployed) -> Result<()> {
    let (api, path) = (
        &cluster.lab.api,
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/deadlock",
    );
    let mut webhook = api.get(path)?["webhooks"][0].take();
    webhook["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*/*"]}]);
    webhook["objectSelector"] = json!({});
    let before = api.patch(path, &json!({"webhooks": [webhook]}))?["webhooks"].take();
    deployed.is("at_risk", "bootstrap_deadlock")?;

    // Its node does not come back from a reboot, and so the pod is lost.
    cluster.without_controllers(|| {
        deployed.kubectl("delete pods --all --force --grace-period=0")?;
        deployed.call_until_it(false)
    })?;
    let fix = deployed.is("broken", "bootstrap_deadlock")?;
    ensure!(
        deployed.pod()?.is_null(),
        "a pod was created in spite of the webhook"
    );
    let commands: Vec<_> = fix
        .iter()
        .filter(|step| step.starts_with("kubectl"))
        .collect();
    let [apply, undo] = commands[..] else {
        bail!("expected a patch and its undo: {fix:?}");
    };
    deployed.obey(apply)?;
    deployed.call_until_it(true)?;

    let binding = "kubectl -n kube-system create rolebinding a --clusterrole=cluster-admin --user=a --dry-run=server 2>&1";
    let said = deployed.obey(binding)?;
    ensure!(
        said.contains("served by"),
        "a RoleBinding went unchecked: {said}"
    );
    deployed.obey(undo)?;
    ensure!(
        api.get(path)?["webhooks"] == before,
        "the undo left a change"
    );
    Ok(())
}

pub fn a_viewer_learns_which_deployment_is_stuck(cluster: &Cluster) -> Result<()> {
    let deployed = Deployed::start(cluster, "injector", SERVES)?;
    let result = get_stuck(cluster, &deployed);
    deployed.webhook.delete()?;
    cluster.kubectl("-n shop delete deployment web --ignore-not-found")?;
    result
}

fn get_stuck(cluster: &Cluster, deployed: &Deployed) -> Result<()> {
    let (api, path) = (&cluster.lab.api, &deployed.webhook.path);
    cluster.kubectl("create namespace shop")?;
    let labels = json!({"app": "web"});
    // No node fits, so these pods cost nothing.
    let spec =
        json!({"nodeSelector": {"fits": "none"}, "containers": [{"name": "a", "image": "a"}]});
    api.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    }))?;
    let status = |field: &str| {
        cluster.kubectl(&format!(
            "-n shop get deployment web -o jsonpath={{.status.{field}}}"
        ))
    };
    wait::until("three pods", || Ok(status("replicas")? == "3"))?;

    deployed.kubectl("scale deployment/server --replicas=0")?;
    deployed.call_until_it(false)?;
    let mut webhook = api.get(path)?["webhooks"][0].take();
    webhook["rules"][0]["resources"] = json!(["pods"]);
    webhook["objectSelector"] = json!({});
    webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    api.patch(path, &json!({"webhooks": [webhook]}))?;
    wait::until("the API server to load the rule", || {
        Ok(cluster
            .kubectl("-n shop run a --image=a --dry-run=server")
            .is_err())
    })?;
    cluster.kubectl("-n shop scale deployment/web --replicas=6")?;
    wait::until("the Deployment to be stuck", || {
        Ok(status("conditions[*].type")?.contains("ReplicaFailure"))
    })?;

    let why = Laptop::of_viewer(cluster)?
        .start(&["why", "injector", "-o", "json"])?
        .finish()?;
    let answer = serde_json::from_str::<Value>(&why.stdout)?["backends"][0].take();
    let impact = answer["impact"].to_string();
    ensure!(
        impact.contains("Stuck Deployment shop/web: 3 of 6 pods, since ")
            && impact.contains("of pods in shop"),
        "{why}"
    );
    Ok(())
}
