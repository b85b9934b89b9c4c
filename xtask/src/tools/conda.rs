//! Packages from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, which};

/// Installs the space-separated `specs` below `dir`.
pub fn install(specs: &str, dir: &Path) -> Result<()> {
    Command::new(which("micromamba").context("micromamba is not installed")?)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix(dir))
        .args(specs.split(' '))
        .run()
}

/// micromamba wants to create its directory itself.
pub fn prefix(dir: &Path) -> PathBuf {
    dir.join("root")
}
