//! A failure is on the user's screen before the API server itself gives up.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::Program;

use crate::support::{Cluster, Pace, Test, fails, tests};

pub fn tests() -> Vec<Test> {
    tests![on(Mode::Iptables, Pace::Timed): refusal_shows_in_200_ms, dropped_syn_shows_in_4_s]
}

fn refusal_shows_in_200_ms(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("prompt-refusal", &Setup::running(Program::Idle))?;
    let mut delays = Vec::new();
    for count in 1..=5 {
        // The clock starts at the reply, so that a slow API server is not held against the agent.
        fails(
            &installed.webhook.call(Handler::Allow)?,
            "connection refused",
        )?;
        let refused = Instant::now();
        for agent in [cluster.cp(), cluster.worker()] {
            wait_for(agent, installed.backend(), "refused", count)?;
        }
        delays.push(refused.elapsed());
        thread::sleep(Duration::from_millis(370));
    }
    // One slow round in five is put down to a busy machine.
    delays.sort();
    ensure!(
        delays[3] < Duration::from_millis(200),
        "refusals showed after {delays:?}"
    );
    Ok(())
}

fn dropped_syn_shows_in_4_s(cluster: &Cluster) -> Result<()> {
    let mut setup = Setup::default();
    setup.webhook.timeout = Duration::from_secs(6);
    let installed = cluster.install("prompt-drop", &setup)?;
    Fault::WebhookNodeDrops.inject(&installed.pods[0])?;
    thread::scope(|scope| {
        let began = Instant::now();
        let call = scope.spawn(|| installed.webhook.call(Handler::Allow));
        wait_for(cluster.worker(), installed.backend(), "syn_dropped", 1)?;
        wait_for(cluster.cp(), installed.backend(), "syn_timeout", 1)?;
        let took = began.elapsed();
        fails(
            &call.join().expect("the call panicked")?,
            "context deadline exceeded",
        )?;
        ensure!(
            took < Duration::from_secs(4),
            "the drop showed after {took:?}"
        );
        Ok(())
    })
}

/// Polls far more often than the lab's own waits do.
fn wait_for(agent: &Agent, backend: &str, outcome: &str, count: usize) -> Result<()> {
    let began = Instant::now();
    while agent
        .events_where(|e| e.backend == backend && e.outcome == outcome)?
        .len()
        < count
    {
        ensure!(
            began.elapsed().as_secs() < 10,
            "{} did not show {outcome}",
            agent.node.name()
        );
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
