//! The static binary that ships.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::cargo;
use crate::process::{root, step, which};
use crate::toolchain::Toolchain;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where archives are written.
pub fn output_dir() -> PathBuf {
    root().join("target/dist")
}

/// Builds it, unless `WEBHOOK_TRACE_RELEASE_BIN` names a binary to stand in for it.
pub fn binary(arch: Arch) -> Result<PathBuf> {
    if let Some(given) = env::var_os("WEBHOOK_TRACE_RELEASE_BIN") {
        return Ok(std::path::absolute(given)?);
    }
    let target = format!("{}-unknown-linux-gnu", arch.machine());
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    // Panic messages would otherwise carry the builder's home directory.
    if let Some(home) = env::home_dir() {
        flags.push(format!("--remap-path-prefix={}=~", home.display()));
    }

    let mut cargo = if arch == Arch::host()? {
        cargo::cargo()
    } else {
        let linker = format!("{}-linux-gnu-gcc", arch.machine());
        ensure!(
            which(&linker).is_some(),
            "{linker} is not on PATH. On Debian: apt install gcc-{}-linux-gnu libc6-dev-{}-cross",
            arch.machine().replace('_', "-"),
            arch.name()
        );
        flags.push(format!("-Clinker={linker}"));
        let mut cargo = Toolchain::pinned()?.cargo_with_std_source()?;
        cargo.arg("-Zbuild-std=std,panic_abort");
        cargo
    };
    step(format!(
        "Building the static binary for {} (some minutes, the first time)",
        arch.name()
    ));
    cargo.args([
        "build",
        "--release",
        "--package=webhook-trace",
        "--target",
        &target,
    ]);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo::build(&mut cargo)?.program("webhook-trace")
}
