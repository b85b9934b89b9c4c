//! Webhooks that gate everything. Each test has a cluster of its own to bring down.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::Namespace;

use super::ask::Asker;
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, tests};

const PATH: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/gatekeeper";
const TIMEOUT: Duration = Duration::from_secs(3);

pub fn tests() -> Vec<Test> {
    tests!(alone(Pace::Crowd): reboot_deadlock_and_its_patch)
}

fn pod(namespace: &str, labels: &Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": "new", "labels": labels},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    })
}

/// How a dry run of creating `object` at `path` went, and whether it waited out the webhook.
fn write(lab: &Lab, path: &str, object: &Value) -> Result<(bool, bool)> {
    let began = Instant::now();
    let response = lab
        .api
        .request("POST", &format!("{path}?dryRun=All"), Some(object))?;
    Ok((response.code == 201, began.elapsed() >= TIMEOUT))
}

/// The writes that recovery needs, side by side.
fn recovery(lab: &Lab) -> Result<Vec<(bool, bool)>> {
    let named =
        |version, kind| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "new"}});
    let writes = [
        (
            "/api/v1/namespaces/gatekeeper/pods",
            pod("gatekeeper", &json!({})),
        ),
        (
            "/api/v1/namespaces/calico-system/pods",
            pod("calico-system", &json!({})),
        ),
        ("/api/v1/nodes", named("v1", "Node")),
        (
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
            named("coordination.k8s.io/v1", "Lease"),
        ),
    ];
    std::thread::scope(|scope| {
        let threads = writes
            .each_ref()
            .map(|(path, object)| scope.spawn(|| write(lab, path, object)));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a write does not panic"))
            .collect()
    })
}

fn wait_for_recovery_to_be(lab: &Lab, admitted: bool, delayed: bool) -> Result<()> {
    let what = format!("every write to be admitted: {admitted}, delayed: {delayed}");
    wait::until(&what, || Ok(recovery(lab)? == [(admitted, delayed); 4]))
}

fn reboot_deadlock_and_its_patch(_: &Site) -> Result<()> {
    let cluster = Cluster::start("deadlock", Mode::Aggregator.options())?;
    let lab = &cluster.lab;
    Namespace::create(lab, "calico-system")?;
    Namespace::create(lab, "shop")?;
    let mut plugin = pod("calico-system", &json!({"k8s-app": "calico-node"}));
    plugin["metadata"]["name"] = json!("calico-node-a");
    lab.api.create(&plugin)?;
    let installed = cluster.install("gatekeeper", &Setup::default())?;
    allowed(&installed.webhook.call(Handler::AllowAndClose)?)?;

    let gate = |policy: &str| {
        let mut webhook = lab.api.get(PATH)?["webhooks"][0].take();
        webhook["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]}]);
        webhook["objectSelector"] = json!({});
        webhook["namespaceSelector"] = json!({"matchExpressions": [{"key": "admission.gatekeeper.sh/ignore", "operator": "DoesNotExist"}]});
        webhook["failurePolicy"] = json!(policy);
        webhook["timeoutSeconds"] = json!(TIMEOUT.as_secs());
        anyhow::Ok(lab.api.patch(PATH, &json!({"webhooks": [webhook]}))?["webhooks"].take())
    };
    let (everywhere, managed) = (
        Asker::with_all_agents(&cluster)?,
        Asker::without_control_plane(&cluster)?,
    );
    gate("Ignore")?;
    Asker::without_agents(&cluster)?
        .ask(&["gatekeeper"])?
        .is("at_risk", &["bootstrap_deadlock"])?
        .says(
            "summary",
            &[
                "its own pods",
                "the network plugin's pods",
                "nodes",
                "leases",
            ],
        )?;

    Fault::PodVanishes.inject(&installed.pods[0])?;
    wait_for_recovery_to_be(lab, true, true)?;
    for asker in [&everywhere, &managed] {
        asker
            .ask(&["gatekeeper"])?
            .is("broken", &["bootstrap_deadlock", "stale_endpoint"])?
            .says(
                "summary",
                &["each wait up to 3 s, even under failurePolicy Ignore"],
            )?
            .says(
                "evidence",
                &["in calico-system", "whose pods need the webhook"],
            )?
            .says("impact", &["lets it through unchecked", "Failing open"])?;
    }

    let before = gate("Fail")?;
    wait_for_recovery_to_be(lab, false, true)?;
    let answer = managed.ask(&["gatekeeper"])?;
    answer.says("impact", &["now blocks CREATE/UPDATE of every resource"])?;
    let [apply, undo] = answer.patch_and_undo()?;
    ensure_eq!(lab.api.get(PATH)?["webhooks"], before);

    managed.obey(apply)?;
    wait_for_recovery_to_be(lab, true, false)?;
    let (admitted, _) = write(
        lab,
        "/api/v1/namespaces/shop/pods",
        &pod("shop", &json!({})),
    )?;
    ensure!(!admitted, "the patch exempts more than recovery needs");
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "new"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": "anybody"}],
    });
    let bind = || {
        anyhow::Ok(
            write(
                lab,
                "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings",
                &binding,
            )?
            .0,
        )
    };
    ensure!(!bind()?, "the patch lets anybody become an administrator");
    everywhere
        .ask(&["gatekeeper"])?
        .is("broken", &["stale_endpoint"])?;
    managed.obey(undo)?;
    ensure_eq!(lab.api.get(PATH)?["webhooks"], before);
    with_an_old_api_server(lab, &managed, bind)
}

/// Without matchConditions the patch is wider, and says so.
fn with_an_old_api_server(
    lab: &Lab,
    managed: &Asker,
    bind: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let before = lab.api.get(PATH)?["webhooks"].take();
    let saved = lab.site.dir.join("old.json").display().to_string();
    managed.ask(&["gatekeeper", "--save", &saved])?;
    let mut evidence: Value = serde_json::from_slice(&fs::read(&saved)?)?;
    evidence["cluster"]["version"] = json!("v1.26.0");
    fs::write(&saved, evidence.to_string())?;
    let answer = managed.ask(&["--from", &saved])?;
    answer.says(
        "fix",
        &[
            "kube-system",
            "be it a RoleBinding",
            "No namespace holds nodes",
        ],
    )?;
    let [apply, undo] = answer.patch_and_undo()?;
    managed.obey(apply)?;
    wait::until("the namespaces to be exempt", bind)?;
    let admitted: Vec<_> = recovery(lab)?
        .into_iter()
        .map(|(admitted, _)| admitted)
        .collect();
    ensure_eq!(admitted, [true, true, false, true]);
    managed.obey(undo)?;
    ensure_eq!(lab.api.get(PATH)?["webhooks"], before);
    Ok(())
}
