//! A directory of the cgroup v2 tree.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::wait;

#[derive(Clone)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// The cgroup of this process.
    pub fn current() -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let root = mounts
            .lines()
            .find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, path, "cgroup2", ..] => Some(path),
                _ => None,
            })
            .context("the lab needs cgroup v2, and none is mounted")?;
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .context("this process is in no cgroup v2")?;
        Ok(Self(Path::new(root).join(own)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The cgroup at `name` below this one, created if need be.
    pub fn child(&self, name: impl AsRef<Path>) -> Result<Self> {
        let path = self.0.join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    /// A process joins the cgroup by writing `0` to this file.
    pub fn procs(&self) -> Result<File> {
        Ok(File::options()
            .write(true)
            .open(self.0.join("cgroup.procs"))?)
    }

    /// Ends every process in the subtree, and removes it.
    pub fn remove(&self) -> Result<()> {
        fs::write(self.0.join("cgroup.kill"), "1")?;
        wait::until(
            &format!("{} to empty", self.0.display()),
            || match remove_tree(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
                other => Ok(other.map(|()| true)?),
            },
        )
    }
}

fn remove_tree(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(path)
}
