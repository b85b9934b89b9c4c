//! What an agent has written to its state directory.

use anyhow::Result;
use webhook_trace_lab::cluster::Node;
use webhook_trace_lab::wait;

/// Where an agent on the default ports keeps its state.
pub const STATE: &str = "/run/webhook-trace-19443";

pub fn wait_until_saved(node: &Node, file: &str, text: &str) -> Result<()> {
    let search = format!("grep -qF '{text}' {STATE}/{file}");
    wait::until(&format!("{text} in {file}"), || {
        Ok(node.host.sh(&search).is_ok())
    })
}
