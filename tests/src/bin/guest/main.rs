//! The tests that `cargo xtask test-kernels` runs inside a guest: what needs a true root cgroup, a
//! module that this machine may lack, or a setting that only a reboot undoes.

mod datapaths;
mod kernel;
mod root;
mod webhook;

use std::fs;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use webhook_trace_lab::host::Cgroup;
use webhook_trace_lab::roles;

use webhook::Certificates;

const DIR: &str = "/tmp/guest";

/// The name and the result of each test.
type Results = Vec<(String, Result<()>)>;

fn main() -> Result<ExitCode> {
    roles::play_if_asked();
    ensure!(
        fs::read_to_string("/proc/cmdline")?.contains("webhook_trace_guest"),
        "this takes over the root cgroup and the network, so it runs only under `cargo xtask \
         test-kernels`"
    );
    let (cgroup, certificates) = (Cgroup::current()?, Certificates::issue()?);
    let mut results = root::run(&cgroup, &certificates)?;
    results.extend(datapaths::run(&cgroup, &certificates)?);
    results.push(("no-warning".into(), kernel::raised_no_warning()));
    results.push(("lockdown".into(), kernel::lockdown_is_named()));

    let release = kernel::release()?;
    for (name, result) in &results {
        let verdict = result
            .as_ref()
            .map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        println!("test {release}::{name} ... {verdict}");
    }
    let failed = results.iter().filter(|(_, result)| result.is_err()).count();
    println!("{} passed, {failed} failed", results.len() - failed);
    Ok(ExitCode::from(u8::from(failed > 0)))
}
