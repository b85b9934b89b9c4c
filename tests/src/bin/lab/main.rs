//! The lab, for people: a demo, and a way to see what the API server makes of a scenario.

mod demo;
mod incidents;
mod picture;
mod stage;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use webhook_trace_lab::scenario::Mode;
use webhook_trace_lab::{roles, sandbox};

#[derive(Parser)]
enum Command {
    /// Stage five outages, and watch them in `top`.
    Demo,
    /// Write a picture of `top` during the demo.
    Picture { file: PathBuf },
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
        Command::Picture { file } => picture::run(&file),
        Command::Stage { mode, scenarios } => stage::run(mode, &scenarios),
    }
}
