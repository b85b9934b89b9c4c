//! The only things a sandbox leaves on the machine while it runs: a mount point and a cgroup.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::host::Cgroup;

const PREFIX: &str = "webhook-trace-lab.";

pub struct Scratch {
    /// In memory, and visible only inside the sandbox.
    pub dir: PathBuf,
    pub cgroup: Cgroup,
    /// Held by every process of the sandbox itself. An unlocked cgroup has lost its owner.
    _lock: File,
}

impl Scratch {
    pub(super) fn create() -> Result<Self> {
        let parent = Cgroup::current()?;
        // Keeps another sandbox from sweeping ours between its creation and its lock.
        let guard = File::open(parent.path())?;
        guard.lock()?;
        sweep(&parent)?;

        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
        let name = dir.path().file_name().context("a nameless directory")?;
        let cgroup = parent.child(name)?;
        let lock = File::open(cgroup.path())?;
        lock.lock()?;
        Ok(Self {
            dir: dir.keep(),
            cgroup,
            _lock: lock,
        })
    }

    pub(super) fn remove(&self) -> Result<()> {
        remove(&self.cgroup, &self.dir)
    }
}

/// Removes what is left of sandboxes whose sweeper was killed too.
fn sweep(parent: &Cgroup) -> Result<()> {
    for entry in fs::read_dir(parent.path())? {
        let entry = entry?;
        let name = entry.file_name();
        if name.to_string_lossy().starts_with(PREFIX)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            remove(&parent.child(&name)?, &std::env::temp_dir().join(&name))?;
        }
    }
    Ok(())
}

fn remove(cgroup: &Cgroup, dir: &Path) -> Result<()> {
    // The directory goes first, as only the cgroup leads a later sweep to it.
    if dir.exists() {
        fs::remove_dir(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    cgroup.remove()
}
