//! An agent with no follower attached, on a node with no cluster.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use webhook_trace_lab::agent::{self, Metrics, Ports};
use webhook_trace_lab::host::Process;

use super::{LoneNode, wait_until_saved};

pub struct BareAgent<'a> {
    node: &'a LoneNode,
    pub process: Process,
}

impl<'a> BareAgent<'a> {
    pub fn start(node: &'a LoneNode, command: Command) -> Result<Self> {
        let mut process = node.0.host.spawn("agent", command)?;
        process.wait_until(|_| {
            agent::get(&node.0.host.net, Ports::DEFAULT.metrics, "/readyz").is_ok()
        })?;
        Ok(Self { node, process })
    }

    pub fn tracing(node: &'a LoneNode, targets: &[(&str, SocketAddr)]) -> Result<Self> {
        Self::start(node, node.agent_command(targets)?)
    }

    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> Result<u64> {
        let text = agent::get(&self.node.0.host.net, Ports::DEFAULT.metrics, "/metrics")?;
        Ok(Metrics(text).count(name, labels))
    }

    /// The lines of its history that are events.
    pub fn events(&self, query: &str) -> Result<Vec<String>> {
        let text = agent::get(
            &self.node.0.host.net,
            Ports::DEFAULT.api,
            &format!("/v1/events?{query}"),
        )?;
        Ok(text
            .lines()
            .filter(|line| line.contains("\"event\""))
            .map(str::to_owned)
            .collect())
    }

    pub fn wait_until_saved(&self, text: &str) -> Result<()> {
        wait_until_saved(&self.node.0, "history.jsonl", text)
    }

    pub fn warnings(&self) -> Vec<String> {
        let log = self.process.stderr();
        log.lines()
            .filter(|line| line.contains("WARN"))
            .map(str::to_owned)
            .collect()
    }

    /// Its heap and stack, in KiB.
    pub fn memory(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))
            .context("no RssAnon")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }
}
