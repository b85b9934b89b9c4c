//! `audit` before any call has failed, and the expiry that the agent exports.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::scenario::{Mode, Setup, catalog};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Certificate, Tls};

use crate::support::{Cluster, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests!(on(Mode::Vxlan, Pace::Asking):
        warns_of_a_broad_selector,
        warns_of_a_pod_that_is_ready_too_early,
        warns_of_the_reboot,
        sees_the_certificate_that_is_served,
    );
    tests.extend(tests!(on(Mode::Iptables, Pace::Lingering): the_agent_exports_the_expiry_unasked));
    tests
}

/// Returns the exit code, and the risk of that check.
fn audit(cluster: &Cluster, args: &[&str], check: &str) -> Result<(Option<i32>, Value)> {
    let finished = Desk::new(&cluster.lab, &cluster.agents)?
        .run("audit", &[args, &["-o", "json"]].concat())?;
    let answer: Value = serde_json::from_str(&finished.stdout).context(finished.to_string())?;
    let mut risks = answer["risks"].as_array().into_iter().flatten();
    let risk = risks.find(|it| it["check"] == check).cloned();
    Ok((
        finished.status.code(),
        risk.unwrap_or(json!({"none in": answer})),
    ))
}

fn warns_of_a_broad_selector(cluster: &Cluster) -> Result<()> {
    let _installed =
        cluster.install("audited-selector", &catalog::named("broad-selector")?.setup)?;
    let (code, risk) = audit(cluster, &["audited-selector"], "selector_too_broad")?;
    ensure!(code == Some(1) && risk["severity"] == "high", "{risk}");
    let (code, risk) = audit(
        cluster,
        &["audited-selector", "--skip=selector_too_broad:audited"],
        "selector_too_broad",
    )?;
    ensure!(code == Some(0) && risk["none in"]["muted"] == 1, "{risk}");
    Ok(())
}

fn warns_of_a_pod_that_is_ready_too_early(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("audited-probe", &Setup::default())?;
    cluster.lab.api.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "audited-probe", "name": "a"},
        "spec": {"minAvailable": 1, "selector": {}},
    }))?;
    for (check, args, expected) in [
        ("no_readiness_probe", &["audited-probe"][..], 0),
        (
            "budget_blocks_drain",
            &["audited-probe", "--fail-on=medium"],
            1,
        ),
    ] {
        let (code, risk) = audit(cluster, args, check)?;
        ensure!(
            code == Some(expected) && risk["severity"] == "medium",
            "{code:?} {risk}"
        );
    }
    Ok(())
}

fn warns_of_the_reboot(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("audited-reboot", &Setup::default())?;
    let (api, path) = (&cluster.lab.api, &installed.webhook.path);
    let mut webhook = api.get(path)?["webhooks"][0].take();
    webhook["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]}]);
    webhook["objectSelector"] = json!({});
    webhook["failurePolicy"] = json!("Ignore");
    // The other tests of this cluster are not to meet it.
    webhook["matchConditions"] = json!([{"name": "a", "expression": "request.userInfo.username.startsWith('system:node:')"}]);
    api.patch(path, &json!({"webhooks": [webhook]}))?;
    let (_, risk) = audit(cluster, &["audited-reboot"], "gates_recovery")?;
    installed.webhook.delete()?;
    ensure!(
        risk["severity"] == "medium" && risk["summary"].to_string().contains("nodes and leases"),
        "{risk}"
    );
    Ok(())
}

fn expired() -> Setup {
    Setup::running(Tls {
        certificate: Certificate::Expired,
        ..Tls::default()
    })
}

fn sees_the_certificate_that_is_served(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("audited-certificate", &expired())?;
    let (code, risk) = audit(cluster, &["audited-certificate"], "cert_expiring")?;
    ensure!(
        code == Some(1)
            && risk["summary"]
                .to_string()
                .contains("expired at 2021-01-01"),
        "{risk}"
    );
    Ok(())
}

fn the_agent_exports_the_expiry_unasked(cluster: &Cluster) -> Result<()> {
    const NEW_YEAR_2021: f64 = 1_609_459_200.0;
    let installed = cluster.install("exported-expiry", &expired())?;
    let labels = [("backend", installed.backend()), ("self_renewing", "false")];
    let series = |agent: &Agent| {
        let metrics = agent.metrics()?;
        let all = metrics.series("certificate_expiry_timestamp_seconds", &labels);
        anyhow::Ok(all.iter().map(|it| it.1).collect::<Vec<_>>())
    };
    std::thread::sleep(Duration::from_mins(1));
    wait::until("the expiry", || {
        Ok(series(cluster.worker())? == [NEW_YEAR_2021])
    })?;
    ensure_eq!(series(cluster.cp())?.len(), 0);
    Ok(())
}
