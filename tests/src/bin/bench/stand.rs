//! A node with only loopback, and one tool on it that watches a webhook's port.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use webhook_trace_lab::agent::{self, Metrics, Ports};
use webhook_trace_lab::bpf::Object;
use webhook_trace_lab::cluster::{Node, NodeId};
use webhook_trace_lab::host::{Cgroup, Process, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::tiny_program::{Hook, TinyProgram};

use crate::usage::Usage;

/// On loopback, where nothing listens.
pub const WATCHED_PORT: u16 = 8444;
/// The agent also watches this port at another address, as it does every Service's 443.
pub const SHARED_PORT: u16 = 443;
pub const OTHER_PORT: u16 = 5201;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Nothing,
    Empty,
    Agent,
    Tcpstates,
    Bpftrace,
    Tcpdump,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Empty => "empty programs",
            Self::Agent => "webhook-trace",
            Self::Tcpstates => "tcpstates",
            Self::Bpftrace => "bpftrace",
            Self::Tcpdump => "tcpdump",
        }
    }
}

// Fields are dropped in order, and a node can end only after its processes.
pub struct Stand {
    pub tool: Tool,
    process: Option<Process>,
    _programs: Vec<TinyProgram>,
    pub node: Node,
    _site: Site,
}

pub fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}

/// Starts an agent with these further arguments, and returns once it is ready.
pub fn start_agent(node: &Node, args: &[String]) -> Result<Process> {
    let mut agent = command(programs::product()?);
    agent.args(Ports::DEFAULT.agent_args(node)).args(args);
    let process = node.host.spawn("agent", agent)?;
    for _ in 0..6000 {
        if agent::get(&node.host.net, Ports::DEFAULT.metrics, "/readyz").is_ok() {
            return Ok(process);
        }
        sleep(Duration::from_millis(10));
    }
    anyhow::bail!("the agent did not get ready: {}", process.stderr())
}

pub fn metrics(node: &Node) -> Result<Metrics> {
    agent::get(&node.host.net, Ports::DEFAULT.metrics, "/metrics").map(Metrics)
}

impl Stand {
    pub fn start(tool: Tool) -> Result<Self> {
        Self::watching(
            tool,
            &[loopback(WATCHED_PORT), ([10, 96, 0, 9], SHARED_PORT).into()],
        )
    }

    pub fn watching(tool: Tool, targets: &[SocketAddr]) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let site = Site::create(&format!("stand-{}", SERIAL.fetch_add(1, Ordering::Relaxed)))?;
        let node = site.boot(NodeId::Cp)?;
        let (mut process, mut programs) = (None, Vec::new());
        match tool {
            Tool::Nothing => {}
            Tool::Empty => {
                for hook in [Hook::INGRESS, Hook::EGRESS] {
                    programs.push(TinyProgram::empty(&node, hook)?);
                }
            }
            Tool::Agent => {
                let targets = targets
                    .iter()
                    .map(|target| format!("--target=webhook={target}"));
                process = Some(start_agent(&node, &targets.collect::<Vec<_>>())?);
            }
            Tool::Tcpstates | Tool::Bpftrace | Tool::Tcpdump => {
                node.host.sh("mount -t tracefs none /sys/kernel/tracing")?;
                let mut peer = node.host.spawn(tool.name(), peer(tool))?;
                peer.wait_until(|peer| {
                    let held = Object::held_by(peer.id()).unwrap_or_default();
                    peer.stderr().contains("listening on")
                        || held
                            .keys()
                            .any(|object| matches!(object, Object::Program(_)))
                })?;
                // None says when it has attached.
                sleep(Duration::from_secs(2));
                peer.ensure_running()?;
                process = Some(peer);
            }
        }
        Ok(Self {
            tool,
            process,
            _programs: programs,
            node,
            _site: site,
        })
    }

    /// Of the tool. The empty programs are this process's own.
    pub fn usage(&self) -> Usage {
        Usage(
            self.process
                .as_ref()
                .map_or_else(std::process::id, Process::id),
        )
    }

    /// Runs `open` where its sockets belong to this node.
    fn on_node<T: Send>(&self, open: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let home = Cgroup::current()?;
        self.node.services.cgroup.procs()?.write_all(b"0")?;
        let opened = self.node.host.net.enter(open);
        home.procs()?.write_all(b"0")?;
        opened
    }

    /// Both ends of a connection.
    pub fn connect(&self, port: u16) -> Result<[TcpStream; 2]> {
        self.on_node(|| {
            let listener = TcpListener::bind(loopback(port))?;
            let ends = [TcpStream::connect(loopback(port))?, listener.accept()?.0];
            ends.iter().try_for_each(|end| end.set_nodelay(true))?;
            Ok(ends)
        })
    }

    /// Opens and closes so many connections, which all succeed.
    pub fn connect_often(&self, port: u16, times: u32) -> Result<()> {
        self.on_node(|| {
            let listener = TcpListener::bind(loopback(port))?;
            (0..times).try_for_each(|_| {
                let _client = TcpStream::connect(loopback(port))?;
                Ok(listener.accept().map(drop)?)
            })
        })
    }

    pub fn send_datagrams(&self, port: u16, times: u32) -> Result<()> {
        let socket = self.on_node(|| Ok(UdpSocket::bind(loopback(0))?))?;
        (0..times).try_for_each(|_| Ok(socket.send_to(&[0; 64], loopback(port)).map(drop)?))
    }

    /// Dials as fast as one core can.
    pub fn flood(&self, port: u16, syns: u32) -> Result<()> {
        let (to, action) = (loopback(port), Action::Flood { syns, ports: 1 });
        Config { to, action }
            .run_as("flood", &self.node.services)?
            .success()
            .map(drop)
    }

    /// Ends the tool, and says how many refused connections it reported.
    pub fn refusals(mut self) -> Result<u64> {
        let process = self.process.take().context("no tool")?;
        if self.tool == Tool::Agent {
            let metrics = metrics(&self.node)?;
            let on = |side| {
                metrics.count(
                    "connection_outcomes_total",
                    &[("side", side), ("outcome", "refused")],
                )
            };
            let lost = metrics.count("events_dropped_total", &[("reason", "ring_full")]);
            anyhow::ensure!(on("caller") == on("webhook"), "the two sides differ");
            return Ok(on("caller") - lost.div_ceil(2));
        }
        // bpftrace may ignore the signal, so nothing waits for the end.
        process.signal(Signal::SIGINT)?;
        sleep(Duration::from_secs(1));
        if self.tool == Tool::Tcpdump {
            let log = process.stderr();
            let packets = log
                .lines()
                .find_map(|line| line.strip_suffix(" packets captured"));
            return Ok(packets.with_context(|| log.clone())?.parse::<u64>()? / 2);
        }
        Ok(process.stdout().matches("-> CLOSE ").count() as u64)
    }
}

fn peer(tool: Tool) -> Command {
    let mut peer = command(tool.name());
    match tool {
        Tool::Tcpstates => peer.arg(format!("--remoteport={WATCHED_PORT}")),
        Tool::Bpftrace => peer.arg("-e").arg(format!(
            r#"tracepoint:sock:inet_sock_set_state /args->dport == {WATCHED_PORT} && args->newstate == 7/ {{ printf("%d -> CLOSE \n", args->sport); }}"#
        )),
        _ => peer.args(["-Z", "root", "-n", "-i", "any", "-w", "/dev/null"]).arg(format!("tcp port {WATCHED_PORT}")),
    };
    peer
}
