//! Every scenario gives its cause, and with less to go on gives that cause or admits its doubt.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::scenario::{Plot, Scenario, catalog};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{PodState, Reply};

use super::ask::{Answer, Asker, make_long_ready};
use crate::support::{Cluster, Pace, Test, ensure_eq};

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for scenario in catalog::all() {
        for &mode in &scenario.modes {
            let (name, scenario) = (format!("why::catalog::{}", scenario.name), scenario.clone());
            tests.push(Test::on(mode, Pace::Asking, &name, move |cluster| {
                verify(cluster, &scenario)
            }));
        }
    }
    tests
}

fn verify(cluster: &Cluster, scenario: &Scenario) -> Result<()> {
    let name = format!("why-{}", scenario.name);
    let mut installed = cluster.install(&name, &scenario.setup)?;
    if scenario.plot != Plot::ListensLate {
        let ready = installed
            .pods
            .iter()
            .filter(|pod| pod.spec.state != PodState::NotReady);
        ready.into_iter().try_for_each(make_long_ready)?;
    }
    let replies = scenario.play(&mut installed)?;
    if scenario.plot == Plot::Heals {
        wait::until("the dial to succeed after all", || {
            let events = cluster.cp().events(installed.backend())?;
            Ok(events.iter().any(|event| event.outcome == "established"))
        })?;
    }
    let error = replies.iter().find_map(|reply| match reply {
        Reply::Error(text) if text.contains("failed calling webhook") => Some(text.as_str()),
        _ => None,
    });

    let asker = Asker::with_all_agents(cluster)?;
    let saved = installed.namespace.dir().with_extension("json");
    fs::create_dir_all(installed.namespace.dir())?;
    let saved = saved.to_str().context("the path is not text")?;
    let question = match (scenario.cause, error) {
        // Nothing but the error shows a call that went elsewhere.
        (Some("proxy_detour"), Some(error)) => vec!["--error", error],
        _ => vec![name.as_str()],
    };
    let answer = asker.ask(&[&question[..], &["--save", saved]].concat())?;
    let status = match (scenario.cause, scenario.plot) {
        (None, Plot::NoCall) => "idle",
        (None, _) => "healthy",
        (_, Plot::Intermittent) => "degraded",
        (_, Plot::ListensLate | Plot::Heals) => "recovered",
        _ => "broken",
    };
    answer.is(status, scenario.cause.as_slice())?;
    ensure_eq!(asker.ask(&["--from", saved])?.backend, answer.backend);

    let evidence: Value = serde_json::from_slice(&fs::read(saved)?)?;
    for (view, blind) in lesser_views(&evidence) {
        fs::write(saved, blind.to_string())?;
        for pasted in [None].into_iter().chain(error.map(Some)) {
            let pasted = pasted
                .map(|error| vec!["--error", error])
                .unwrap_or_default();
            let answer = asker.ask(&[&["--from", saved], &pasted[..]].concat())?;
            ensure_not_wrong(&answer, scenario.cause)
                .with_context(|| format!("with {view} and {pasted:?}"))?;
        }
    }
    Ok(())
}

/// The same evidence with agents missing, or with their events lost.
fn lesser_views(evidence: &Value) -> Vec<(&'static str, Value)> {
    let view = |keeps_callers: bool, keeps_webhooks: bool, loses_events: bool| {
        let mut view = evidence.clone();
        let mut agents = evidence["agents"].as_array().cloned().unwrap_or_default();
        let is_kept = |agent: &Value| {
            if agent["status"]["node"] == "cp" {
                keeps_callers
            } else {
                keeps_webhooks
            }
        };
        if loses_events {
            for agent in agents.iter_mut().filter(|agent| !is_kept(agent)) {
                agent["events"] = json!([]);
                agent["status"]["losses"]["events_dropped"]["ring_full"] = json!(1);
            }
        } else {
            agents.retain(is_kept);
        }
        view["agents"] = agents.into();
        if !keeps_webhooks {
            view["backends"][0]["certificates"] = json!([]);
        }
        view
    };
    vec![
        ("no agent on the control plane", view(false, true, false)),
        ("no agent on the workers", view(true, false, false)),
        ("no agent", view(false, false, false)),
        ("the control plane's events lost", view(false, true, true)),
        ("the workers' events lost", view(true, false, true)),
    ]
}

fn ensure_not_wrong(answer: &Answer, truth: Option<&str>) -> Result<()> {
    for finding in answer.findings() {
        let cause = finding["cause"].as_str().unwrap_or_default();
        // These describe what is seen from one side, and their evidence names the other readings.
        let is_hedged = finding["basis"] == "inferred"
            && match (cause, truth.unwrap_or_default()) {
                (
                    "not_listening",
                    "listening_on_loopback" | "wrong_target_port" | "dropped_on_webhook_node",
                ) => true,
                ("tls_stalled", truth) => truth == "mtu_blackhole",
                ("dropped_in_network", truth) => {
                    matches!(truth, "dropped_on_caller_node" | "mtu_blackhole")
                }
                _ => false,
            };
        let is_right =
            truth.is_some_and(|truth| cause == truth || cause == "unexplained" || is_hedged);
        ensure!(is_right, "the cause is {truth:?}: {answer}");
    }
    let is_reassuring = matches!(answer.status(), "healthy" | "idle");
    ensure!(
        truth.is_none() || !is_reassuring,
        "the cause is {truth:?}: {answer}"
    );
    Ok(())
}
