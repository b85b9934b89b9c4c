//! Finds the programs that the lab runs.

use std::env;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

pub fn find(name: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not on PATH. `cargo xtask test` provides it"))
}

/// The `webhook-trace` binary under test.
pub fn product() -> Result<PathBuf> {
    let path = env::var_os("WEBHOOK_TRACE_BIN").context(
        "WEBHOOK_TRACE_BIN must name the webhook-trace binary. `cargo xtask test` sets it",
    )?;
    std::fs::canonicalize(&path).with_context(|| format!("cannot find {}", path.display()))
}

/// A link in `dir` that runs `program` with the process name `name`.
pub fn alias(program: &Path, name: &str, dir: &Path) -> Result<PathBuf> {
    let link = dir.join(name);
    std::fs::create_dir_all(dir)?;
    if !link.exists() {
        symlink(program, &link)?;
    }
    Ok(link)
}

/// The interpreter itself: a version manager's wrapper on `PATH` is slow, and needs its environment.
pub fn python() -> Result<PathBuf> {
    static FOUND: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = FOUND.get() {
        return Ok(path.clone());
    }
    let script = "import ssl, sys; print(sys.executable)";
    let output = Command::new(find("python3")?)
        .args(["-c", script])
        .output()?;
    ensure!(
        output.status.success(),
        "python3 cannot import ssl, which the OpenSSL server needs"
    );
    let path = String::from_utf8(output.stdout)?.trim().into();
    Ok(FOUND.get_or_init(|| path).clone())
}

/// Copies an executable. Another process does the writing: a descriptor that one of our threads
/// had open would leak into a child of another, and make the copy "busy".
pub fn copy(program: &Path, to: &Path) -> Result<()> {
    let status = Command::new("install")
        .arg("-m755")
        .args([program, to])
        .status()?;
    ensure!(status.success(), "cannot copy {}", program.display());
    Ok(())
}
