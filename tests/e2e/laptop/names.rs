//! Webhooks and agents are found by what people know of them.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::forwarder::{Forwarders, add_phantom_node};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::workload::Namespace;

use crate::support::{Cluster, Pace, Test, ensure_eq, tests};
use crate::why::ask::{Asker, error_of, pod_path};
use crate::why::sources::refusing;

pub fn tests() -> Vec<Test> {
    let mut tests = tests!(on(Mode::Aggregator, Pace::Asking):
        a_loose_name_will_do_except_for_wait,
        a_denial_leads_to_its_pod,
    );
    tests.extend(tests!(alone(Pace::Crowd): agents_are_found_among_many_in_any_namespace));
    tests
}

fn a_loose_name_will_do_except_for_wait(cluster: &Cluster) -> Result<()> {
    let installed = refusing(cluster, "loosely-named")?;
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "cashier", "uid": "1"});
    let patch = json!({"metadata": {"ownerReferences": [owner]}});
    cluster
        .lab
        .api
        .patch(&pod_path(&installed.pods[0]), &patch)?;
    let asker = Asker::with_all_agents(cluster)?;
    for name in [
        &["loosely"][..],
        &["statefulset.apps/cashier"],
        &["webhook", "-n", "loosely-named"],
    ] {
        asker.ask(name)?.is("broken", &["not_listening"])?;
    }
    let events = asker
        .desk
        .run("events", &["loosely", "--failures"])?
        .success()?;
    ensure!(
        events.lines().count() == 2 && events.contains("loosely-named"),
        "{events}"
    );
    let table = asker.desk.run("top", &["-n", "loosely-named"])?.success()?;
    ensure!(
        table.lines().count() == 2 && table.contains("broken"),
        "{table}"
    );

    let typo = asker.run(&["losely-nmaed"])?;
    ensure!(
        typo.status.code() == Some(3) && typo.stderr.contains("Did you mean loosely-named"),
        "{typo}"
    );
    let _serving = cluster.install("exactly-named", &Setup::default())?;
    let waited = asker
        .desk
        .run("wait", &["exactly", "--timeout=8s", "--stable=0"])?;
    ensure!(
        waited.status.code() == Some(1) && waited.stderr.contains("exact, like exactly-named"),
        "{waited}"
    );
    Ok(())
}

fn a_denial_leads_to_its_pod(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("strict", &Setup::default())?;
    let denial = installed.webhook.call(Handler::Deny)?;
    let finished = Asker::without_agents(cluster)?.run(&["--error", error_of(&denial)?])?;
    let logs = format!("kubectl -n strict logs pod/{}", installed.pods[0].spec.name);
    ensure!(
        finished.stderr.contains("webhook configuration strict") && finished.stderr.contains(&logs),
        "{finished}"
    );
    Ok(())
}

fn agents_are_found_among_many_in_any_namespace(_: &Site) -> Result<()> {
    let cluster = Cluster::start("many-agents", Mode::Aggregator.options())?;
    let lab = &cluster.lab;
    Namespace::create(lab, "monitoring")?;
    let _forwarders = Forwarders::start(lab, "monitoring")?;
    (0..30).try_for_each(|number| add_phantom_node(&lab.api, "monitoring", number))?;
    let _broken = refusing(&cluster, "found")?;
    let _sound = cluster.install("sound", &Setup::default())?;

    let (desk, saved) = (Desk::new(lab, [])?, lab.site.dir.join("saved.json"));
    let finished = desk.run("why", &["found", "--save", &saved.to_string_lossy()])?;
    ensure!(
        finished.stdout.contains("not_listening (observed)"),
        "{finished}"
    );
    let evidence: Value = serde_json::from_slice(&std::fs::read(saved)?)?;
    let agents = evidence["agents"].as_array().into_iter().flatten();
    let nodes: Vec<_> = agents.map(|agent| &agent["status"]["node"]).collect();
    ensure_eq!(nodes, ["cp", "worker1"]);

    // The text must not be held against a webhook that works.
    let finished = desk.run(
        "why",
        &[
            "--error",
            "Timeout: request did not complete within 34s",
            "-o",
            "json",
        ],
    )?;
    let answer: Value = serde_json::from_str(&finished.stdout)?;
    ensure_eq!(
        [
            &answer["backends"][0]["status"],
            &answer["backends"][1]["status"]
        ],
        ["broken", "idle"]
    );
    ensure!(
        finished.stderr.contains("every one was checked"),
        "{finished}"
    );
    Ok(())
}
