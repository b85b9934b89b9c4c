//! Running one program as root, through sudo unless xtask is root already.

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, stdin};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::Run;

const WHY: &str = "the lab creates namespaces and loads eBPF programs, which needs root";
const NEEDED: [(u32, &str); 2] = [(12, "CAP_NET_ADMIN"), (21, "CAP_SYS_ADMIN")];

pub struct Root {
    sudo: bool,
}

impl Root {
    /// Fails now, instead of after a long build, if root cannot be had.
    pub fn obtain() -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the lab needs Linux");
        let root = Self {
            sudo: fs::metadata("/proc/self")?.uid() != 0,
        };
        if root.sudo {
            eprintln!("Using sudo: {WHY}. Nothing is built as root.");
        }
        let status = root
            .command(Path::new("cat"), &[])
            .arg("/proc/self/status")
            .read();
        let status =
            status.with_context(|| format!("{WHY}. Run this as root, or with sudo rights"))?;
        let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let mask = u64::from_str_radix(mask.context("no CapEff in /proc/self/status")?.trim(), 16)?;
        for (bit, name) in NEEDED {
            ensure!(
                mask & (1 << bit) != 0,
                "{WHY}, and root lacks {name} here. Use a privileged container or a virtual \
                 machine"
            );
        }
        Ok(root)
    }

    /// `variables` go through `env`, because sudo resets the environment.
    pub fn command(&self, program: &Path, variables: &[(&str, OsString)]) -> Command {
        let mut command = Command::new(if self.sudo { "sudo" } else { "env" });
        if self.sudo {
            command
                .args((!stdin().is_terminal()).then_some("--non-interactive"))
                .arg("env");
        }
        let inherited = env::vars_os().filter(|(name, _)| is_passed_on(name));
        let given = variables
            .iter()
            .map(|(name, value)| (name.into(), value.clone()));
        for (name, value) in inherited.chain(given) {
            command.arg([name, value].join(OsStr::new("=")));
        }
        command.arg(program);
        command
    }
}

fn is_passed_on(name: &OsStr) -> bool {
    let prefixes = ["WEBHOOK_TRACE_", "LAB_", "RUST_", "NO_COLOR"];
    prefixes
        .iter()
        .any(|prefix| name.to_string_lossy().starts_with(prefix))
}
