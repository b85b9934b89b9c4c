//! `audit -f` on a large set of manifests.

use std::fmt::Write;
use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use webhook_trace_lab::host::command;
use webhook_trace_lab::programs;

use crate::figures::{Rounds, table};

/// A configuration, a Service, a Deployment and a budget.
const CHART: &str = include_str!("../../../../webhook-trace/tests/manifests/sound.yaml");
const OBJECTS: usize = 10_000;
const ROUNDS: usize = 5;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("all.yaml");
    table("`audit -f`", &["Objects", "Backends", "MB", "Seconds"]);
    for backends in [100, 1000] {
        let mut text = String::new();
        for number in 0..OBJECTS / 4 {
            let name = format!("app-{number}");
            let chart = CHART.replace("guard", &name).replace(
                "metadata:\n  name",
                &format!("metadata:\n  namespace: {name}\n  name"),
            );
            let kind = if number < backends {
                "ValidatingWebhookConfiguration"
            } else {
                "Other"
            };
            writeln!(
                text,
                "{}---",
                chart.replace("ValidatingWebhookConfiguration", kind)
            )?;
        }
        fs::write(&file, &text)?;
        let mut seconds = Rounds::default();
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let output = command(programs::product()?)
                .args(["audit", "-f"])
                .arg(&file)
                .output()?;
            seconds.0.push(began.elapsed().as_secs_f64());
            let expected = format!("No risk in {backends} backends.\n");
            ensure!(output.stdout == expected.as_bytes(), "{output:?}");
        }
        println!(
            "| {OBJECTS} | {backends} | {:.1} | {seconds:.2} |",
            text.len() as f64 / 1e6
        );
    }
    Ok(())
}
