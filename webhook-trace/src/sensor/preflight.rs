//! Can this node run the programs? Each check gives what it found, or the remedy.

use std::{ffi::OsStr, fs};

use anyhow::{Context, Result, bail};
use nix::sys::utsname::UtsName;

use super::btf;

pub(super) const OLDEST_KERNEL: (u32, u32) = (5, 15);

pub(super) struct Kernel {
    pub(super) release: String,
    pub(super) machine: String,
}

impl Kernel {
    pub(super) fn running() -> Self {
        let names = nix::sys::utsname::uname().ok();
        let text = |name: Option<&OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
        Self {
            release: text(names.as_ref().map(UtsName::release)),
            machine: text(names.as_ref().map(UtsName::machine)),
        }
    }

    pub(super) fn is_older_than(&self, version: (u32, u32)) -> bool {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        next().zip(next()).is_some_and(|own| own < version)
    }
}

/// Distributions backport eBPF, so only loading the programs can say no.
pub fn kernel() -> String {
    let kernel = Kernel::running();
    let ((major, minor), release) = (OLDEST_KERNEL, &kernel.release);
    if kernel.is_older_than(OLDEST_KERNEL) {
        format!(
            "Linux {release}, older than the {major}.{minor} that the programs were written for"
        )
    } else {
        format!("Linux {release}")
    }
}

pub fn capabilities() -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")
        .context("cannot read /proc/self/status. Mount /proc")?;
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())
        .context("/proc/self/status lists no capabilities")?;
    let missing = missing_capabilities(effective).join(", ");
    if missing.is_empty() {
        Ok("may load and attach eBPF programs".to_owned())
    } else if nix::unistd::geteuid().is_root() {
        bail!(
            "this process lacks {missing}. Grant what is missing: in a pod, under \
             securityContext.capabilities.add"
        )
    } else {
        bail!(
            "this process is not root, and lacks {missing}. Run it with sudo, or grant those \
             capabilities"
        )
    }
}

fn missing_capabilities(effective: u64) -> Vec<&'static str> {
    const SYS_ADMIN: u64 = 1 << 21;
    // The kernel accepts CAP_SYS_ADMIN in place of the two that were split from it.
    let needed = [
        ("CAP_BPF", 1 << 39 | SYS_ADMIN),
        ("CAP_PERFMON", 1 << 38 | SYS_ADMIN),
        ("CAP_NET_ADMIN", 1 << 12 | SYS_ADMIN),
    ];
    let missing = needed
        .into_iter()
        .filter(|(_, any_of)| effective & any_of == 0);
    missing.map(|(name, _)| name).collect()
}

pub fn btf() -> Result<String> {
    match fs::metadata(btf::PATH) {
        Ok(file) if file.len() > 0 => Ok(btf::PATH.to_owned()),
        _ => bail!(
            "the kernel's BTF is not at {}. Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and \
             in a container make /sys visible",
            btf::PATH
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_only_what_is_missing() {
        assert_eq!(missing_capabilities(1 << 39 | 1 << 12), ["CAP_PERFMON"]);
        assert_eq!(missing_capabilities(0).len(), 3);
        assert!(missing_capabilities(1 << 21).is_empty());
    }
}
