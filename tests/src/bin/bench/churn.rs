//! Ten minutes in which endpoints keep coming and going, each at a new address.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::phantom;

use crate::crowd::{Crowd, ENDPOINTS, slice_path};
use crate::figures::table;
use crate::usage::Usage;

const PER_MINUTE: u32 = 600;

pub fn run() -> Result<()> {
    let crowd = Crowd::start("churn")?;
    let agent = crowd.agent()?;
    let (usage, began) = (Usage(agent.id()), Instant::now());
    let headings = [
        "Minute",
        "Resident MiB",
        "Descriptors",
        "Map entries",
        "Series",
        "CPU seconds",
    ];
    table(
        "100 backends, with ten endpoints replaced each second",
        &headings,
    );
    for step in 0..=10 * PER_MINUTE {
        wait::sleep_until(began + Duration::from_mins(1) * step / PER_MINUTE);
        let (backend, first) = (step % 100, step % 100 * ENDPOINTS);
        let mut endpoints = phantom::endpoints(first..first + ENDPOINTS);
        endpoints[0] = phantom::endpoints(1000 + step..1001 + step)[0].take();
        // Changes of a node's own endpoints also go into its history.
        if backend % 10 == 0 {
            endpoints[0]["nodeName"] = json!("cp");
        }
        crowd.0.api.patch(
            &slice_path(&format!("hook-{backend}")),
            &json!({"endpoints": endpoints}),
        )?;
        if step % (2 * PER_MINUTE) == 0 {
            let (series, minute) = (crowd.series()?, step / PER_MINUTE);
            wait::sleep_until(Instant::now() + Duration::from_millis(500));
            println!(
                "| {minute} | {:.1} | {} | {} | {series} | {:.1} |",
                usage.resident_mib()?,
                usage.descriptors()?,
                usage.map_entries()?,
                usage.cpu_seconds()?
            );
        }
    }
    Ok(())
}
