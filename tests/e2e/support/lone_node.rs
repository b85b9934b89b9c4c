//! A node with only loopback, and no cluster.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use webhook_trace_lab::agent::{Agent, Ports};
use webhook_trace_lab::cluster::{Node, NodeId};
use webhook_trace_lab::host::{Finished, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::site::Site;

pub struct LoneNode(pub Node);

impl LoneNode {
    pub fn boot(site: &Site, id: NodeId) -> Result<Self> {
        site.boot(id).map(Self)
    }

    /// The agent's command, with a `--target` for each of `targets`.
    pub fn agent_command(&self, targets: &[(&str, SocketAddr)]) -> Result<Command> {
        let mut agent = command(programs::product()?);
        agent.args(Ports::DEFAULT.agent_args(&self.0));
        agent.args(
            targets
                .iter()
                .map(|(name, address)| format!("--target={name}={address}")),
        );
        Ok(agent)
    }

    pub fn agent(&self, targets: &[(&str, SocketAddr)]) -> Result<Agent> {
        Agent::start(&self.0, Ports::DEFAULT, self.agent_command(targets)?)
    }

    pub fn dial(&self, to: SocketAddr, action: Action) -> Result<Finished> {
        Config { to, action }.run_as("client", &self.0.services)
    }
}
