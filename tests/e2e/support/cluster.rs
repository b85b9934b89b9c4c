//! A lab with an agent on every node.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use webhook_trace_lab::agent::{Agent, Ports};
use webhook_trace_lab::cluster::{Lab, NodeId, Options};
use webhook_trace_lab::roles::client::Action;
use webhook_trace_lab::scenario::{ExpectedReply, Installed, Route, Setup};
use webhook_trace_lab::workload::Reply;

// Agents are dropped before their nodes.
pub struct Cluster {
    pub agents: Vec<Agent>,
    pub lab: Lab,
}

impl Cluster {
    pub fn start(name: &str, options: Options) -> Result<Self> {
        let lab = Lab::start(name, options)?;
        let agents = Agent::start_everywhere(&lab, &[])?;
        Ok(Self { agents, lab })
    }

    pub fn agent(&self, node: NodeId) -> &Agent {
        &self.agents[node as usize]
    }

    /// The agent beside the API server.
    pub fn cp(&self) -> &Agent {
        self.agent(NodeId::Cp)
    }

    /// The agent on the node where pods run by default.
    pub fn worker(&self) -> &Agent {
        self.agent(NodeId::Worker1)
    }

    /// Starts a further agent on `node`, for a test that needs other flags or a late start.
    pub fn extra_agent(&self, node: NodeId, args: &[&str]) -> Result<Agent> {
        Agent::start_in(&self.lab, node, Ports::unused(self.lab.node(node)), args)
    }

    /// Returns once every agent watches the webhook.
    pub fn install(&self, name: &str, setup: &Setup) -> Result<Installed<'_>> {
        let installed = setup.install(&self.lab, name)?;
        self.wait_until_watched(installed.backend(), &installed.endpoints())?;
        if installed.route == Route::Service {
            let cluster_ip = installed.service().address();
            for agent in &self.agents {
                agent.wait_until_watching(installed.backend(), &[cluster_ip])?;
            }
        }
        Ok(installed)
    }

    pub fn wait_until_watched(&self, backend: &str, endpoints: &[SocketAddr]) -> Result<()> {
        self.agents
            .iter()
            .try_for_each(|agent| agent.wait_until_watching(backend, endpoints))
    }

    /// An HTTPS request that the pods of `installed` answer.
    pub fn https_get(&self, installed: &Installed) -> Action {
        Action::Get {
            server_name: installed.namespace.external_name(),
            ca: self.lab.ca_file(),
        }
    }
}

pub fn allowed(reply: &Reply) -> Result<()> {
    ensure!(
        matches!(reply, Reply::Allowed(_)),
        "the API server replied {reply:?}"
    );
    Ok(())
}

pub fn fails(reply: &Reply, error: &'static str) -> Result<()> {
    ensure!(
        ExpectedReply::Error(error).matches(reply),
        "expected `{error}` from the API server, not {reply:?}"
    );
    Ok(())
}
