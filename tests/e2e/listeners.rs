//! What listens in each local pod: this tells "not yet" from "wrong port" from "only on loopback".

use std::net::SocketAddr;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use webhook_trace_lab::agent::{Agent, Ports};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::workload::{Listen, PodSpec, Program, Stack, Tls};
use webhook_trace_lab::{programs, wait};

use crate::support::{Cluster, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    let groups = [
        tests![on(Mode::Iptables, Pace::Crowd): come_and_go, in_each_pod],
        tests![on(Mode::Aggregator, Pace::Crowd): come_and_go, in_each_pod],
        tests![on(Mode::Ipv6, Pace::Crowd): come_and_go, in_each_pod],
        tests![on(Mode::Iptables, Pace::Heavy): older_than_the_agent, blind_without_the_hosts_processes],
    ];
    groups.into_iter().flatten().collect()
}

#[derive(Debug, Deserialize)]
struct Listener {
    address: SocketAddr,
    since: Option<String>,
}

/// `None` means that the agent does not know.
fn listeners(agent: &Agent, installed: &Installed, pod: usize) -> Result<Option<Vec<Listener>>> {
    let endpoints = agent.endpoints(installed.backend())?.unwrap_or_default();
    let endpoint = endpoints
        .iter()
        .find(|endpoint| endpoint["pod"] == installed.pods[pod].spec.name);
    Ok(Option::deserialize(
        &endpoint.context("the pod is not listed")?["listeners"],
    )?)
}

fn wait_for(
    agent: &Agent,
    installed: &Installed,
    pod: usize,
    count: usize,
) -> Result<Vec<Listener>> {
    let what = format!("{count} listeners in {}", installed.pods[pod].spec.name);
    wait::some(&what, || {
        Ok(listeners(agent, installed, pod)?.filter(|found| found.len() == count))
    })
}

fn come_and_go(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("late-listener", &Setup::running(Program::Idle))?;
    wait_for(cluster.worker(), &installed, 0, 0)?;
    ensure!(
        listeners(cluster.cp(), &installed, 0)?.is_none(),
        "cp cannot see into another node's pod"
    );

    let before = SystemTime::now();
    installed.pods[0].run(Tls::default())?;
    let after = SystemTime::now();
    let found = wait_for(cluster.worker(), &installed, 0, 1)?;
    ensure_eq!(found[0].address.port(), 9443);
    let since = humantime::parse_rfc3339(found[0].since.as_deref().context("no `since`")?)?;
    ensure!(
        (before..after).contains(&since),
        "{found:?} began between {before:?} and {after:?}"
    );

    installed.pods[0].run(Program::Idle)?;
    wait_for(cluster.worker(), &installed, 0, 0).map(drop)
}

fn three_ways_to_listen() -> Setup {
    let pod =
        |replica, tls: Tls, listen| PodSpec::new(tls).of("webhook", replica).listening(listen);
    Setup::with_pods([
        pod(
            "a",
            Tls {
                stack: Stack::Go,
                ..Tls::default()
            },
            Listen::AsDeclared,
        ),
        pod("b", Tls::default(), Listen::OnLoopback),
        pod("c", Tls::default(), Listen::OnPort(8443)),
    ])
}

fn verify_three_ways(agent: &Agent, installed: &Installed) -> Result<()> {
    for (pod, expected) in [
        (true, false, 9443),
        (false, true, 9443),
        (true, false, 8443),
    ]
    .into_iter()
    .enumerate()
    {
        let address = wait_for(agent, installed, pod, 1)?[0].address;
        ensure_eq!(
            (
                address.ip().is_unspecified(),
                address.ip().is_loopback(),
                address.port()
            ),
            expected
        );
    }
    Ok(())
}

fn in_each_pod(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("listeners", &three_ways_to_listen())?;
    verify_three_ways(cluster.worker(), &installed)
}

fn older_than_the_agent(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("older-listeners", &three_ways_to_listen())?;
    let agent = cluster.extra_agent(NodeId::Worker1, &[])?;
    agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
    verify_three_ways(&agent, &installed)
}

fn blind_without_the_hosts_processes(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("unseen-listener", &Setup::default())?;
    let node = cluster.lab.node(NodeId::Worker1);
    let ports = Ports::unused(node);
    let mut confined = command("unshare");
    confined
        .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(programs::product()?);
    confined
        .args(ports.agent_args(node))
        .arg("--kubeconfig")
        .arg(&cluster.lab.kubeconfig);
    let confined = Agent::start(node, ports, confined)?;
    confined.wait_until_watching(installed.backend(), &installed.endpoints())?;

    let admits_it =
        |agent: &Agent| anyhow::Ok(agent.status()?["blind_spots"].to_string().contains("PID"));
    wait::until("a blind spot about the PID namespace", || {
        admits_it(&confined)
    })?;
    ensure!(
        !admits_it(cluster.worker())?,
        "the node's own agent sees all of its processes"
    );
    let claimed = listeners(&confined, &installed, 0)?;
    ensure!(
        claimed.is_none(),
        "it cannot see the listener, yet claims {claimed:?}"
    );
    Ok(())
}
