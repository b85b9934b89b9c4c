//! The guest's kernel: its version, its warnings and its lockdown.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::programs;

use crate::DIR;

pub fn release() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/osrelease")?
        .trim()
        .to_owned())
}

pub fn is_at_least(version: [u32; 2]) -> Result<bool> {
    let release = release()?;
    let numbers = release.split('.').take(2).map(str::parse);
    Ok(numbers.collect::<Result<Vec<u32>, _>>()? >= version.to_vec())
}

pub fn raised_no_warning() -> Result<()> {
    const WARNED: u32 = 1 << 9;
    let taints: u32 = fs::read_to_string("/proc/sys/kernel/tainted")?
        .trim()
        .parse()?;
    ensure!(taints & WARNED == 0, "see the console above");
    Ok(())
}

/// No program loads after this, so it comes last.
pub fn lockdown_is_named() -> Result<()> {
    fs::write("/sys/kernel/security/lockdown", "confidentiality")?;
    for args in [&["check"][..], &["agent", "--target=any=127.0.0.1:8443"]] {
        let mut product = command(programs::product()?);
        product.args(args);
        let run = Process::spawn(product, Path::new(DIR), "locked")?.finish()?;
        let said = run.to_string();
        ensure!(
            !run.status.success() && said.contains("lockdown") && !said.contains("or later is"),
            "{run}"
        );
    }
    Ok(())
}
