//! The commands that run a program of the lab: the demo, its picture and the benchmark.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::privilege::Root;
use crate::process::{Run, root, step};
use crate::tools::{self, Tool, catalog};
use crate::{cargo, release};

pub fn demo() -> Result<()> {
    run("lab", &["demo"], &[], None)
}

pub fn picture() -> Result<()> {
    let file = root().join("docs/top.svg");
    run("lab", &["picture", &file.to_string_lossy()], &[], None)
}

pub fn bench(parts: &[&str]) -> Result<()> {
    run("bench", parts, catalog::PEERS, Some(release::binary))
}

/// Without `release`, the product is the debug build.
fn run(
    program: &str,
    args: &[&str],
    more: &[Tool],
    release: Option<fn(Arch) -> Result<PathBuf>>,
) -> Result<()> {
    let privilege = Root::obtain()?;
    let path = tools::path(&[catalog::LAB, more].concat())?;
    step("Building webhook-trace and the lab (some minutes, the first time)");
    let built = cargo::build_workspace(&["--bins"])?;
    let product = match release {
        Some(binary) => binary(Arch::host()?)?,
        None => built.program("webhook-trace")?,
    };
    let variables = [("PATH", path), ("WEBHOOK_TRACE_BIN", product.into())];
    let mut command = privilege.command(&built.program(program)?, &variables);
    // With xtask gone, Ctrl-C is the lab's alone and the prompt returns after its clean-up.
    Err(command.args(args).exec()).context("cannot start the lab")
}

/// A `PATH` for tests: the lab's tools, `more`, and the webhook server that is written in Go.
pub fn path(more: &[Tool]) -> Result<OsString> {
    let tools = tools::path(&[catalog::LAB, more].concat())?;
    let servers = root().join("target/servers");
    step("Building the webhook server in Go");
    catalog::GO
        .command("go")?
        .current_dir(root().join("tests/servers/go"))
        .env("CGO_ENABLED", "0")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(servers.join("lab-webhook-go"))
        .run()?;
    Ok(env::join_paths(env::split_paths(&tools).chain([servers]))?)
}
