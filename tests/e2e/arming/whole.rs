//! A capture of busy connections has each of their packets once, under the right connection.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpListener;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::site::Site;

use super::lone::{TARGET, start_capture};
use super::pcap;
use crate::support::{BareAgent, LoneNode, Pace, Test, settle, tests};

pub fn tests() -> Vec<Test> {
    // Away from other tests' storms: a drop hook that the kernel skips counts as a possible loss.
    tests![alone(Pace::Timed): of_busy_connections_with_two_clients]
}

/// So many share a few of the taps' cells, and have fewer packets than an agent may report.
const CONNECTIONS: usize = 100;
const TURNS: usize = 8;

fn of_busy_connections_with_two_clients(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let net = &node.0.host.net;
    let listener = net.enter(|| Ok(TcpListener::bind(TARGET)?))?;
    // At each byte, a connection sends a packet whose size is its own.
    let script = format!(
        "for size in $(seq 2 {}); do exec {{fd}}<>/dev/tcp/{}/{}; fds[size]=$fd; done
        while true; do for size in ${{!fds[@]}}; do
            read -n1 -u ${{fds[size]}} || exit; printf %${{size}}s >&${{fds[size]}}
        done; done",
        CONNECTIONS + 1,
        TARGET.ip(),
        TARGET.port()
    );
    let mut caller = command("bash");
    caller.args(["-c", &script]);
    let _caller = node.0.services.spawn("caller", caller)?;
    let connections = listener.incoming().take(CONNECTIONS);
    let connections = connections.collect::<Result<Vec<_>, _>>()?;
    let talk = || {
        for (size, mut connection) in (0..TURNS).flat_map(|_| (2..).zip(&connections)) {
            connection.write_all(b"!")?;
            connection.read_exact(&mut vec![0; size])?;
        }
        settle();
        anyhow::Ok(())
    };

    let first = start_capture(&node, "5m")?;
    talk()?;
    let second = start_capture(&node, "5m")?;
    talk()?;
    has_every_packet(second, TURNS)?;
    // The taps go on for the one that stays.
    talk()?;
    has_every_packet(first, 3 * TURNS)
}

fn has_every_packet(capture: Process, turns: usize) -> Result<()> {
    let path = capture.stdout_path().to_owned();
    capture.signal(Signal::SIGINT)?;
    let told = capture.finish()?.stderr;
    ensure!(told.contains("lost: nothing"), "{told}");
    let mut counts = BTreeMap::<_, usize>::new();
    for frame in pcap::read(&path)?.into_iter().filter(|it| it.payload > 0) {
        *counts.entry((frame.comment, frame.payload)).or_default() += 1;
    }
    // The comment names the connection. Both ends' packets pass the device and the caller's socket.
    ensure!(counts.len() == 4 * CONNECTIONS, "{counts:?}");
    ensure!(counts.values().all(|it| *it == turns), "{counts:?}");
    Ok(())
}
