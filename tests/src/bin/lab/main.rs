//! The lab, for people: a demo, and a way to see what the API server makes of a scenario.

mod demo;
mod stage;

use anyhow::Result;
use clap::Parser;
use webhook_trace_lab::scenario::Mode;
use webhook_trace_lab::{roles, sandbox};

#[derive(Parser)]
enum Command {
    /// Break a few webhooks, and watch webhook-trace report them.
    Demo,
    /// Play scenarios without webhook-trace, and print the API server's replies.
    Stage {
        #[arg(long, default_value = "iptables")]
        mode: Mode,
        /// By default, all that run in this mode.
        scenarios: Vec<String>,
    },
}

fn main() -> Result<()> {
    roles::play_if_asked();
    let command = Command::parse();
    sandbox::enter()?;
    match command {
        Command::Demo => demo::run(),
        Command::Stage { mode, scenarios } => stage::run(mode, &scenarios),
    }
}
