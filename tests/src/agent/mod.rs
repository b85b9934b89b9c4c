//! Runs webhook-trace on a node, and reads it only as its users can.

mod event;
mod metrics;

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use event::Feed;
pub use event::{Caller, Endpoint, Event};
pub use metrics::Metrics;

use crate::cluster::{Lab, Node, NodeId};
use crate::host::{Host, Netns, Process, command};
use crate::programs;
use crate::wait::{self, SharedReading};

/// Under an emulator the kernel's verifier is slow.
pub const START_LIMIT: Duration = Duration::from_mins(3);

/// Where an agent listens. Further agents on a node need ports of their own.
#[derive(Clone, Copy)]
pub struct Ports {
    pub api: SocketAddr,
    pub metrics: SocketAddr,
}

impl Ports {
    pub const DEFAULT: Self = Self::on_loopback(19443, 19444);

    pub fn unused(node: &Node) -> Self {
        Self::on_loopback(node.unused_port(), node.unused_port())
    }

    const fn on_loopback(api: u16, metrics: u16) -> Self {
        let loopback = std::net::IpAddr::V4(Ipv4Addr::LOCALHOST);
        Self {
            api: SocketAddr::new(loopback, api),
            metrics: SocketAddr::new(loopback, metrics),
        }
    }

    /// The arguments of an agent for `node`. Inside a node, `/sys/fs/cgroup` is that node's subtree.
    pub fn agent_args(self, node: &Node) -> Vec<String> {
        let mut args = vec![
            "agent".to_owned(),
            "--cgroup=/sys/fs/cgroup".to_owned(),
            format!("--node-name={}", node.id.name()),
            format!("--state-dir=/run/webhook-trace-{}", self.api.port()),
        ];
        if self.api != Self::DEFAULT.api {
            args.push(format!("--listen={}", self.api));
            args.push(format!("--metrics-listen={}", self.metrics));
        }
        args
    }
}

pub struct Agent {
    pub node: NodeId,
    pub ports: Ports,
    host: Host,
    feed: Mutex<Feed>,
    status: SharedReading<Value>,
    metrics: SharedReading<Metrics>,
    process: Mutex<Process>,
}

impl Agent {
    /// Starts the one agent that each node of a cluster has, on the default ports.
    pub fn start_everywhere(lab: &Lab, args: &[&str]) -> Result<Vec<Self>> {
        let start = |id| Self::start_in(lab, id, Ports::DEFAULT, args);
        NodeId::ALL.into_iter().map(start).collect()
    }

    pub fn start_in(lab: &Lab, node: NodeId, ports: Ports, args: &[&str]) -> Result<Self> {
        Self::start_as(&programs::product()?, lab, lab.node(node), ports, args)
    }

    /// `program` is the product, perhaps under another name.
    pub fn start_as(
        program: &Path,
        lab: &Lab,
        node: &Node,
        ports: Ports,
        args: &[&str],
    ) -> Result<Self> {
        let mut agent = command(program);
        agent
            .args(ports.agent_args(node))
            .args(args)
            .arg("--kubeconfig")
            .arg(&lab.kubeconfig);
        Self::start(node, ports, agent)
    }

    /// Runs `agent`, which must listen on `ports`, and returns once it is ready.
    pub fn start(node: &Node, ports: Ports, agent: Command) -> Result<Self> {
        let host = node.host.clone();
        let mut process = host.spawn("agent", agent)?;
        process.wait_within(START_LIMIT, |_| {
            get(&host.net, ports.metrics, "/readyz").is_ok()
        })?;
        let follow = events_command(ports, &["--follow", "-o", "json"])?;
        Ok(Self {
            node: node.id,
            ports,
            feed: Mutex::new(Feed::new(host.spawn("events", follow)?)?),
            status: SharedReading::default(),
            metrics: SharedReading::default(),
            process: Mutex::new(process),
            host,
        })
    }

    /// The events of `backend` that `events --follow` has printed so far.
    pub fn events(&self, backend: &str) -> Result<Vec<Event>> {
        self.events_where(|event| event.backend == backend)
    }

    pub fn events_where(&self, wanted: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
        self.process().ensure_running()?;
        let mut feed = self.feed.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(feed
            .read()?
            .iter()
            .filter(|event| wanted(event))
            .cloned()
            .collect())
    }

    /// For signals, and for its log.
    pub fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts another `webhook-trace events` against this agent.
    pub fn spawn_events(&self, args: &[&str]) -> Result<Process> {
        self.host.spawn("events", events_command(self.ports, args)?)
    }

    pub fn metrics(&self) -> Result<Arc<Metrics>> {
        self.metrics
            .get(|| self.get(self.ports.metrics, "/metrics").map(Metrics))
    }

    pub fn status(&self) -> Result<Arc<Value>> {
        self.status.get(|| {
            Ok(serde_json::from_str(
                &self.get(self.ports.api, "/v1/status")?,
            )?)
        })
    }

    /// What the status says of each endpoint of `backend`, if the agent knows that backend.
    pub fn endpoints(&self, backend: &str) -> Result<Option<Vec<Value>>> {
        Ok(self.backend_status(backend)?["endpoints"]
            .as_array()
            .cloned())
    }

    /// `addresses` are those of endpoints, or of the Service.
    pub fn wait_until_watching(&self, backend: &str, addresses: &[SocketAddr]) -> Result<()> {
        wait::until(
            &format!("{} to watch {backend} at {addresses:?}", self.node.name()),
            || {
                let status = self.backend_status(backend)?;
                let list = |key| status[key].as_array().into_iter().flatten();
                let endpoints = list("endpoints").map(|endpoint| &endpoint["address"]);
                let watched: Vec<_> = endpoints.chain(list("service_addresses")).collect();
                let is_watched =
                    |address: &SocketAddr| watched.contains(&&Value::from(address.to_string()));
                Ok(!status.is_null() && addresses.iter().all(is_watched))
            },
        )
    }

    /// Null if the agent does not know that backend.
    pub fn backend_status(&self, backend: &str) -> Result<Value> {
        let status = self.status()?;
        let mut backends = status["backends"].as_array().into_iter().flatten();
        Ok(backends
            .find(|entry| entry["backend"] == backend)
            .cloned()
            .unwrap_or_default())
    }

    /// Fetches `path` from one of [`Self::ports`], and fails on any status but success.
    pub fn get(&self, address: SocketAddr, path: &str) -> Result<String> {
        self.process().ensure_running()?;
        get(&self.host.net, address, path)
    }
}

fn events_command(ports: Ports, args: &[&str]) -> Result<Command> {
    let mut events = command(programs::product()?);
    events
        .args(["events", "--agent", &ports.api.to_string()])
        .args(args);
    Ok(events)
}

pub fn get(net: &Netns, address: SocketAddr, path: &str) -> Result<String> {
    let config = ureq::Agent::config_builder().proxy(None);
    let http: ureq::Agent = config
        .timeout_global(Some(Duration::from_secs(20)))
        .build()
        .into();
    net.enter(|| {
        Ok(http
            .get(format!("http://{address}{path}"))
            .call()?
            .body_mut()
            .read_to_string()?)
    })
}

/// Arms the agent that has the default ports. Returns the answer's first line, and the rest.
pub fn arm(net: &Netns, query: &str) -> Result<(String, BufReader<TcpStream>)> {
    let mut stream = net.enter(|| Ok(TcpStream::connect(Ports::DEFAULT.api)?))?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    write!(stream, "POST /v1/packets?{query} HTTP/1.0\r\n\r\n")?;
    let (mut status, mut rest) = (String::new(), BufReader::new(stream));
    rest.read_line(&mut status)?;
    Ok((status, rest))
}
