//! `lab demo`: the incidents in `top`, or without a terminal in `top --once` and `why`.

use std::io::{self, IsTerminal};
use std::process::Stdio;

use anyhow::{Result, ensure};
use webhook_trace_lab::desk::Desk;

use crate::incidents;

pub fn run() -> Result<()> {
    incidents::stage(|desk| {
        if io::stdout().is_terminal() {
            show(desk, "top", &[], 0)
        } else {
            show(desk, "top", &["--once"], 0)?;
            show(desk, "why", &[], 1)
        }
    })
}

fn show(desk: &Desk, verb: &str, args: &[&str], code: i32) -> Result<()> {
    println!("\n$ webhook-trace {}", [&[verb], args].concat().join(" "));
    let mut client = desk.command(verb)?;
    let kept = ["TERM", "NO_COLOR"].map(|name| Some((name, std::env::var_os(name)?)));
    client
        .args(args)
        .envs(kept.into_iter().flatten())
        .stdin(Stdio::inherit());
    let status = desk.host().net.enter(|| Ok(client.status()?))?;
    ensure!(
        status.code() == Some(code),
        "webhook-trace {verb} ended with {status}"
    );
    Ok(())
}
