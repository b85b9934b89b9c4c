//! A slow disk or a large `/proc` must not hold up the thread that drains events and answers
//! `/healthz`.

use std::fs;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::{Agent, Ports};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::{PodSpec, Program};
use webhook_trace_lab::{programs, wait};

use crate::support::{Cluster, Pace, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![on(Mode::Aggregator, Pace::Heavy): the_main_thread_neither_syncs_nor_walks_proc]
}

fn the_main_thread_neither_syncs_nor_walks_proc(cluster: &Cluster) -> Result<()> {
    let (lab, node) = (&cluster.lab, cluster.lab.node(NodeId::Worker2));
    let (ports, trace) = (Ports::unused(node), lab.site.dir.join("agent.strace"));
    // Only this agent watches it, so the flood costs the cluster's own agents no events.
    let to = ([127, 0, 0, 1], node.unused_port()).into();
    let mut traced = command("strace");
    // As a grandchild, strace ends with the agent.
    traced
        .args(["--daemonize", "--follow-forks", "--seccomp-bpf", "-y"])
        .args(["--trace=execve,openat,fsync,fdatasync,write,pwrite64", "-o"])
        .args([&trace, &programs::product()?])
        .args(ports.agent_args(node))
        .arg(format!("--target=flood={to}"))
        .args(["--history-size=1", "--kubeconfig"])
        .arg(&lab.kubeconfig);
    let agent = Agent::start(node, ports, traced)?;
    let start = fs::read_to_string(&trace)?;
    let main = start.split(' ').next().context("nothing was traced")?;

    let pod = PodSpec::new(Program::Idle).on(NodeId::Worker2);
    let installed = cluster.install("threads", &Setup::with_pods([pod]))?;
    agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
    let flood = || {
        let action = Action::Flood {
            syns: 200,
            ports: 1,
        };
        Config { to, action }.run_as("client", &node.host)
    };

    let slow_work = ["sync(", "/net/tcp", "/history.jsonl>", "/index.new"];
    let calls = wait::some("the agent to save its state and to read /proc", || {
        // A history that outgrows its limit is rewritten and synced.
        flood()?;
        agent.status()?;
        let calls = fs::read_to_string(&trace)?.split_off(start.len());
        Ok(slow_work.iter().all(|w| calls.contains(w)).then_some(calls))
    })?;
    for line in calls.lines() {
        let is_walk = line.contains("\"/proc/") && !line.contains("\"/proc/self/fdinfo/");
        let is_slow = is_walk || slow_work.iter().any(|work| line.contains(work));
        ensure!(
            !is_slow || line.split(' ').next() != Some(main),
            "on the main thread: {line}"
        );
    }
    Ok(())
}
