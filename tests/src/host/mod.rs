//! The Linux pieces that nodes and pods are made of.

mod cgroup;
mod netns;
mod process;

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::chdir;

pub use cgroup::Cgroup;
pub use netns::Netns;
pub use process::{Finished, Process, command};

use crate::roles::Role;

/// A place where processes run: a node, or a pod on one.
#[derive(Clone)]
pub struct Host {
    pub net: Netns,
    pub cgroup: Cgroup,
    node: Arc<NodeNamespaces>,
    logs: PathBuf,
}

struct NodeNamespaces {
    pid: File,
    others: Vec<File>,
}

impl Host {
    /// Creates a node's namespaces, rooted in `cgroup`. They last as long as the returned init.
    pub(crate) fn boot(init: &Role, cgroup: Cgroup, logs: &Path) -> Result<(Self, Process)> {
        let net = Netns::create()?;
        let mut procs = cgroup.procs()?;
        let mut command = init.command()?;
        let own = CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWCGROUP;
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                procs.write_all(b"0")?;
                Ok(unshare(own)?)
            });
        }
        let mut init = net.enter(|| {
            unshare(CloneFlags::CLONE_NEWPID)?;
            Process::spawn(command, logs, "init")
        })?;
        init.wait_for_output("ready")?;

        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", init.id()));
        let node = NodeNamespaces {
            pid: open("pid")?,
            others: vec![open("cgroup")?, open("uts")?, open("ipc")?, open("mnt")?],
        };
        let host = Self {
            net,
            cgroup,
            node: Arc::new(node),
            logs: logs.to_owned(),
        };
        Ok((host, init))
    }

    /// A place on the same node, in a cgroup below this one.
    pub fn nested(&self, cgroup: &str, net: Netns) -> Result<Self> {
        Ok(Self {
            net,
            cgroup: self.cgroup.child(cgroup)?,
            ..self.clone()
        })
    }

    /// Starts `command` here. `name` labels its log.
    pub fn spawn(&self, name: &str, mut command: Command) -> Result<Process> {
        let mut procs = self.cgroup.procs()?;
        let node = Arc::clone(&self.node);
        // Joining a mount namespace resets the working directory.
        let directory = command.get_current_dir().unwrap_or(Path::new("/"));
        let directory = CString::new(directory.as_os_str().as_bytes())?;
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                procs.write_all(b"0")?;
                for namespace in &node.others {
                    setns(namespace, CloneFlags::empty())?;
                }
                Ok(chdir(directory.as_c_str())?)
            });
        }
        self.net.enter(|| {
            setns(&self.node.pid, CloneFlags::CLONE_NEWPID)?;
            Process::spawn(command, &self.logs, name)
        })
    }

    /// Runs `command` here to its end, whatever its exit code.
    pub fn run(&self, command: Command) -> Result<Finished> {
        let program = Path::new(command.get_program()).file_name();
        let name = program.unwrap_or_default().to_string_lossy().into_owned();
        self.spawn(&name, command)?.finish()
    }

    /// Runs a shell script here, and returns its output if it succeeds.
    pub fn sh(&self, script: &str) -> Result<String> {
        let mut shell = command("sh");
        shell.args(["-ec", script]);
        self.run(shell)?.success()
    }
}

/// Mounts a new instance of a file system that needs no device.
pub(crate) fn mount_new(kind: &str, target: impl AsRef<Path>) -> Result<()> {
    let target = target.as_ref();
    mount(
        Some(kind),
        target,
        Some(kind),
        MsFlags::empty(),
        None::<&str>,
    )
    .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}
