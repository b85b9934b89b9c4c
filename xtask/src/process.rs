//! Running other programs, with errors that name them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end, and fails unless the program succeeded.
    fn run(&mut self) -> Result<()>;
    /// Like [`Run::run`], and shows what the program printed only if it failed.
    fn run_quietly(&mut self) -> Result<()>;
    /// Like [`Run::run`], and returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn run_quietly(&mut self) -> Result<()> {
        let output = self.output().with_context(|| cannot_start(self))?;
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        ensure!(
            output.status.success(),
            "`{}` failed:\n{}",
            describe(self),
            printed.trim_end()
        );
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        let status = output.status;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

/// Says what is about to happen.
pub fn step(what: impl AsRef<str>) {
    eprintln!("==> {}", what.as_ref());
}

/// The root of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the checkout")
}

/// Where installed programs are. A user's `PATH` often lacks the `sbin` directories.
pub fn search_path() -> Vec<PathBuf> {
    let mut dirs = Vec::from_iter(env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from));
    dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    dirs.extend(["/usr/sbin", "/sbin"].map(PathBuf::from));
    dirs
}

pub fn which(program: &str) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|dir| dir.join(program));
    candidates.find(|path| path.is_file())
}
