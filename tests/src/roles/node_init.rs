//! PID 1 of a node. It gives the node its own view of the kernel, then only reaps orphans.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::sethostname;

use crate::host::mount_new;

pub fn run(hostname: &str, hosts: &Path) -> Result<()> {
    sethostname(hostname)?;
    mount_new("proc", "/proc")?;
    // This takes the machine's cgroup tree out of reach, so no agent can attach to it by mistake.
    umount2("/sys", MntFlags::MNT_DETACH)?;
    mount_new("sysfs", "/sys")?;
    mount_new("cgroup2", "/sys/fs/cgroup")?;
    mount_new("tmpfs", "/run")?;

    fs::write("/run/resolv.conf", "nameserver 127.0.0.1\n")?;
    replace("/etc/resolv.conf", Path::new("/run/resolv.conf"))?;
    replace("/etc/hosts", hosts)?;

    // SAFETY: ignoring a signal installs no handler.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    super::ready_and_idle()
}

fn replace(target: &str, with: &Path) -> Result<()> {
    // It may be a link into the machine's /run, which is hidden by now.
    if !Path::new(target).exists() {
        return Ok(());
    }
    mount(
        Some(with),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("cannot replace {target}"))
}
