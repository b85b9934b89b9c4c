//! Says why the kernel refused a program.

use std::io;

use anyhow::{Result, anyhow, ensure};
use aya::{
    programs::{ProgramError, ProgramType},
    sys::{BpfHelper, is_helper_supported},
};

use super::preflight::{Kernel, OLDEST_KERNEL};

/// Older arm64 kernels cannot compile the atomic operations that claim a verdict.
const OLDEST_ARM64: (u32, u32) = (5, 18);
/// The verifier's log can run to megabytes, and its end says what matters.
const LOG_LINES: usize = 12;

/// A pod cannot read the lockdown's setting, but nothing else withdraws this helper from a process
/// that has the capabilities.
pub(super) fn rule_out_lockdown() -> Result<()> {
    let helper = BpfHelper::BPF_FUNC_probe_read_kernel;
    let is_withdrawn = matches!(
        is_helper_supported(ProgramType::SocketFilter, helper),
        Ok(false)
    );
    ensure!(
        !is_withdrawn || Kernel::running().is_older_than(OLDEST_KERNEL),
        "the kernel is in lockdown (confidentiality), which forbids eBPF programs to read kernel \
         memory. The agent can run only if the node boots with lockdown=integrity or none"
    );
    Ok(())
}

pub(super) fn explain(verb: &str, what: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return anyhow::Error::from(error).context(format!("cannot {verb} {what}"));
    };
    let log = verifier_log.to_string();
    tracing::debug!("the verifier said:\n{log}");
    let reason = reason(&Kernel::running(), &io_error, &log);
    anyhow!("cannot {verb} {what}: {reason}")
}

fn reason(kernel: &Kernel, error: &io::Error, log: &str) -> String {
    let lines: Vec<_> = log
        .lines()
        .filter(|line| !line.starts_with("subprog "))
        .collect();
    let end = &lines[lines.len().saturating_sub(LOG_LINES)..];
    let release = &kernel.release;
    if kernel.machine == "aarch64" && kernel.is_older_than(OLDEST_ARM64) {
        let (major, minor) = OLDEST_ARM64;
        format!(
            "{error}. On arm64 the programs need Linux {major}.{minor} or later, for its atomic \
             operations, and this is {release}"
        )
    } else if kernel.is_older_than(OLDEST_KERNEL) {
        let (major, minor) = OLDEST_KERNEL;
        format!("{error}. Linux {major}.{minor} or later is needed, and this is {release}")
    } else {
        let end = end.join("\n");
        format!("{error}. Linux {release} should accept it, so please report this:\n{end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_real_reason() {
        for (machine, release, words) in [
            ("aarch64", "5.15.0-1051-aws", "Linux 5.18 or later"),
            ("aarch64", "5.10.0", "Linux 5.18 or later"),
            ("x86_64", "5.4.0", "Linux 5.15 or later"),
            ("x86_64", "5.15.0-1051-aws", "please report"),
            ("aarch64", "5.18.0", "please report"),
        ] {
            let kernel = Kernel {
                release: release.to_owned(),
                machine: machine.to_owned(),
            };
            let reason = reason(&kernel, &io::ErrorKind::InvalidInput.into(), "");
            assert!(reason.contains(words), "{machine} {release}: {reason}");
        }
    }
}
