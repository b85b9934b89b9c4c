//! Captures of one target on a node with no cluster.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use webhook_trace_lab::agent::Ports;
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::programs;

use crate::support::LoneNode;

pub const TARGET: SocketAddr = SocketAddr::new(Ports::DEFAULT.api.ip(), 8443);

pub fn capture(args: &[&str]) -> Result<Command> {
    let mut capture = command(programs::product()?);
    capture
        .args([
            "capture",
            "hook",
            &format!("--agent={}", Ports::DEFAULT.api),
        ])
        .args(args);
    Ok(capture)
}

pub fn start_capture(node: &LoneNode, length: &str) -> Result<Process> {
    let mut capture = node
        .0
        .host
        .spawn("capture", capture(&["-w-", "--for", length])?)?;
    capture.wait_until(|it| it.stderr().contains("capturing"))?;
    Ok(capture)
}
