//! Every scenario gives its cause. The product's own tests replay its evidence with less to go on.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use webhook_trace_lab::scenario::{Mode, Plot, Scenario, catalog};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{PodState, Reply};

use super::ask::{Answer, Asker, make_long_ready};
use crate::support::{Cluster, Pace, Test, ensure_eq, recordings};

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for scenario in catalog::all() {
        for &mode in &scenario.modes {
            let (name, scenario) = (
                format!("why::recorded::{}", scenario.name),
                scenario.clone(),
            );
            tests.push(Test::on(mode, Pace::Asking, &name, move |cluster| {
                verify(cluster, &scenario, mode)
            }));
        }
    }
    tests
}

fn verify(cluster: &Cluster, scenario: &Scenario, mode: Mode) -> Result<()> {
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

    let status = match (scenario.cause, scenario.plot) {
        (None, Plot::NoCall) => "idle",
        (None, _) => "healthy",
        (_, Plot::Intermittent) => "degraded",
        (_, Plot::ListensLate | Plot::Heals) => "recovered",
        _ => "broken",
    };
    let truth = Truth {
        status,
        cause: scenario.cause,
        error,
    };
    record(
        cluster,
        &name,
        &format!("{}.{}", scenario.name, mode.name()),
        &truth,
    )
    .map(drop)
}

pub struct Truth<'a> {
    pub status: &'a str,
    pub cause: Option<&'a str>,
    /// What the API server told its client.
    pub error: Option<&'a str>,
}

/// Requires the truth from `why NAME` with all sources, and keeps its evidence as `file`.
pub fn record(cluster: &Cluster, name: &str, file: &str, truth: &Truth) -> Result<Answer> {
    let Truth {
        status,
        cause,
        error,
    } = *truth;
    let asker = Asker::with_all_agents(cluster)?;
    let saved = cluster.lab.site.dir.join(format!("{file}.json"));
    let saved = saved.to_str().context("the path is not text")?;
    let question = match (cause, error) {
        // Nothing but the error shows a call that went elsewhere.
        (Some("proxy_detour"), Some(error)) => vec!["--error", error],
        _ => vec![name],
    };
    let answer = asker.ask(&[&question[..], &["--save", saved]].concat())?;
    answer.is(status, cause.as_slice())?;
    ensure_eq!(asker.ask(&["--from", saved])?.backend, answer.backend);

    let mut recording: Value = serde_json::from_slice(&fs::read(saved)?)?;
    recording["truth"] = json!({"status": status, "cause": cause, "error": error});
    // The path of this run's kubeconfig means nothing elsewhere.
    recording["kubectl_flags"] = json!(["--context=lab"]);
    recordings::keep(&format!("evidence/{file}"), &recording)?;
    Ok(answer)
}
