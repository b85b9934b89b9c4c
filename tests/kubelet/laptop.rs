//! A person outside the cluster, who has a kubeconfig and nothing else.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::Event;
use webhook_trace_lab::host::{Netns, Process, command};
use webhook_trace_lab::{programs, wait};

use crate::cluster::{Cluster, VIEWERS};

pub struct Laptop {
    /// Not a node's, so the agents' loopback ports are out of reach.
    pub net: Netns,
    pub kubeconfig: PathBuf,
    logs: PathBuf,
}

impl Laptop {
    pub fn of_viewer(cluster: &Cluster) -> Result<Self> {
        Self::of(cluster, "viewer", Some(VIEWERS))
    }

    pub fn of(cluster: &Cluster, user: &str, group: Option<&str>) -> Result<Self> {
        Ok(Self {
            net: cluster.lab.router.clone(),
            kubeconfig: cluster.lab.kubeconfig_for(user, group)?,
            logs: cluster.lab.site.logs.join("laptop"),
        })
    }

    pub fn spawn(&self, mut command: Command) -> Result<Process> {
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", &self.logs);
        self.net
            .enter(|| Process::spawn(command, &self.logs, "client"))
    }

    /// Starts `webhook-trace events -o json`.
    pub fn events(&self, args: &[&str]) -> Result<Process> {
        self.start(&[&["events", "-o", "json"], args].concat())
    }

    pub fn start(&self, args: &[&str]) -> Result<Process> {
        let mut client = command(programs::product()?);
        client.args(args);
        self.spawn(client)
    }

    /// Asks until `events NAME` prints at least `count` events.
    pub fn wait_for_events(&self, name: &str, count: usize) -> Result<Vec<Event>> {
        let mut last = String::new();
        let waited = wait::some(&format!("{count} events of {name}"), || {
            let finished = self.events(&[name])?.finish()?;
            last = finished.to_string();
            let events = parse(&finished.success()?)?;
            Ok((events.len() >= count).then_some(events))
        });
        waited.context(last)
    }
}

/// The whole lines of `output`.
pub fn parse(output: &str) -> Result<Vec<Event>> {
    let lines = output
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    lines.map(Event::parse).collect()
}

/// Fails unless `events` are `calls` different refusals, each seen once from each side.
pub fn ensure_refusals(events: &[Event], calls: usize) -> Result<()> {
    let connections = |node: &str, side: &str| -> BTreeSet<_> {
        let seen = events
            .iter()
            .filter(|e| e.node == node && e.side == side && e.outcome == "refused");
        seen.filter_map(|event| event.connection.as_ref()).collect()
    };
    let (caller, webhook) = (
        connections("cp", "caller"),
        connections("worker1", "webhook"),
    );
    ensure!(
        events.len() == 2 * calls && caller.len() == calls && caller == webhook,
        "expected {calls} refusals from each side, and got {events:#?}"
    );
    Ok(())
}

/// Waits until a running `events --follow` has printed exactly `calls` refusals.
pub fn follow_to(follower: &mut Process, calls: usize) -> Result<()> {
    let waited = follower.wait_until(|process| process.stdout().matches('\n').count() >= 2 * calls);
    waited.with_context(|| format!("it printed:\n{}", follower.stdout()))?;
    ensure_refusals(&parse(&follower.stdout())?, calls)
}
