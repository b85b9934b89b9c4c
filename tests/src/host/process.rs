//! A child process with its output in files, ended when it is dropped.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait;

/// A command that inherits only `PATH`: the machine's proxies and kubeconfig stay outside.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(Stdio::null());
    command
}

pub struct Process {
    child: Child,
    name: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub fn spawn(mut command: Command, logs: &Path, name: &str) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        fs::create_dir_all(logs)?;
        let stdout = logs.join(format!("{name}.{serial}.out"));
        let stderr = logs.join(format!("{name}.{serial}.err"));
        let child = command
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?)
            .spawn()
            .with_context(|| {
                format!(
                    "cannot run {}. Is it on PATH?",
                    command.get_program().display()
                )
            })?;
        Ok(Self {
            child,
            name: name.to_owned(),
            stdout,
            stderr,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id().try_into()?), signal)?)
    }

    pub fn stdout_path(&self) -> &Path {
        &self.stdout
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Fails, with the end of the log, if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status}):\n{}", self.name, self.log_tail()),
        }
    }

    /// Waits until `ready` holds, but no longer than the process lives.
    pub fn wait_until(&mut self, ready: impl FnMut(&Self) -> bool) -> Result<()> {
        self.wait_within(wait::LONGEST_WAIT, ready)
    }

    pub fn wait_within(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut(&Self) -> bool,
    ) -> Result<()> {
        wait::within(limit, &format!("{} to be ready", self.name), || {
            Ok((ready(self) || self.ensure_running().map(|()| false)?).then_some(()))
        })
        .with_context(|| format!("{} logged:\n{}", self.name, self.log_tail()))
    }

    pub fn wait_for_output(&mut self, text: &str) -> Result<()> {
        self.wait_until(|process| process.stdout().contains(text))
    }

    /// Waits for the process to end by itself.
    pub fn finish(mut self) -> Result<Finished> {
        let status = wait::some(&format!("{} to end", self.name), || {
            Ok(self.child.try_wait()?)
        })
        .with_context(|| format!("{} logged:\n{}", self.name, self.log_tail()))?;
        Ok(Finished {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        })
    }

    fn log_tail(&self) -> String {
        let log = self.stderr();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        // Bounded, because a node's init cannot end before the node's other processes are reaped.
        let _ = wait::some("a killed process to end", || Ok(self.child.try_wait()?));
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Standard output, if the exit code was 0.
    pub fn success(self) -> Result<String> {
        ensure!(self.status.success(), "{self}");
        Ok(self.stdout)
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\nstdout: {}\nstderr: {}",
            self.status, self.stdout, self.stderr
        )
    }
}
