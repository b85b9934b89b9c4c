//! `cargo xtask demo`: broken webhooks in the lab, traced live.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::cargo;
use crate::privilege::Root;
use crate::process::step;
use crate::tools::{self, catalog};

pub fn run(args: &[&str]) -> Result<()> {
    let privilege = Root::obtain()?;
    let path = tools::path(catalog::LAB)?;
    step("Building webhook-trace and the lab (some minutes, the first time)");
    let built = cargo::build_workspace(&["--bins"])?;
    let variables = [
        ("PATH", path),
        ("WEBHOOK_TRACE_BIN", built.program("webhook-trace")?.into()),
    ];
    // With xtask gone, Ctrl-C is the lab's alone and the prompt returns after its clean-up.
    let error = privilege
        .command(&built.program("lab")?, &variables)
        .arg("demo")
        .args(args)
        .exec();
    Err(error).context("cannot start the lab")
}
