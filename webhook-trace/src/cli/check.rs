//! `webhook-trace check`. It loads the programs, and attaches none.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};

use super::NO;
use crate::{
    cluster::{self, KubeOptions, Watcher},
    sensor::{self, Loaded, cgroup::Cgroup, preflight},
    text::escape,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The root of the node's cgroup v2 tree. Required in a pod [default: /sys/fs/cgroup]
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
}

#[derive(Default)]
struct Report {
    text: String,
    failed: bool,
}

impl Report {
    fn line(&mut self, verdict: &str, what: &str, text: &str) {
        let text: Vec<_> = text.lines().map(escape).collect();
        self.text += &[
            &format!("{verdict:<5} {what:<13} "),
            &text.join("\n      "),
            "\n",
        ]
        .concat();
    }

    fn add(&mut self, what: &str, result: Result<String>) -> bool {
        let passed = result.is_ok();
        self.failed |= !passed;
        self.line(
            if passed { "ok" } else { "FAIL" },
            what,
            &result.unwrap_or_else(|error| format!("{error:#}")),
        );
        passed
    }
}

pub(super) async fn run(args: &Args, kube: &KubeOptions) -> Result<ExitCode> {
    let mut report = Report::default();
    report.add("kernel", Ok(preflight::kernel()));
    let can_load =
        report.add("capabilities", preflight::capabilities()) & report.add("BTF", preflight::btf());
    report.add(
        "cgroup v2",
        Cgroup::find(args.cgroup.as_deref(), cluster::in_pod()).map(|cgroup| cgroup.to_string()),
    );
    if can_load {
        let loaded = Loaded::new(sensor::Options {
            drop_reasons: true,
            debug: false,
        });
        let blind_spots = loaded.as_ref().map(Loaded::blind_spots).unwrap_or_default();
        report.add(
            "programs",
            loaded.map(|_| "accepted by the kernel's verifier".to_owned()),
        );
        for text in &blind_spots {
            report.line("warn", "programs", text);
        }
    }
    if kube.names_a_cluster() {
        match watch(kube).await {
            Ok(Err(why)) => report.line("warn", "cluster", &why),
            result => drop(report.add("cluster", result.map(Result::unwrap_or_default))),
        }
    }
    let verdict = if report.failed { "cannot" } else { "can" };
    writeln!(
        io::stdout(),
        "{}This node {verdict} run the agent.",
        report.text
    )?;
    Ok(if report.failed {
        NO.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// The inner error is one that the agent would wait out.
async fn watch(kube: &KubeOptions) -> Result<Result<String, String>> {
    const API_TIMEOUT: Duration = Duration::from_secs(10);
    /// A forbidden `watch` shows only after the list.
    const AFTER_LIST: Duration = Duration::from_millis(500);
    let mut watcher = Watcher::start(kube.connect().await?.client, false);
    let mut listed = None;
    while let Ok(update) = tokio::time::timeout(
        if listed.is_some() {
            AFTER_LIST
        } else {
            API_TIMEOUT
        },
        watcher.next(),
    )
    .await
    {
        match update.stale.or(update.blind_spots.into_iter().next()) {
            Some(why) if update.denied => bail!("{why}"),
            Some(why) => return Ok(Err(why)),
            None if listed.is_some() => break,
            None => {
                listed = update
                    .index
                    .map(|index| format!("backends to watch: {}", index.backends.len()));
            }
        }
    }
    Ok(listed.ok_or_else(|| "the API server does not answer".to_owned()))
}
