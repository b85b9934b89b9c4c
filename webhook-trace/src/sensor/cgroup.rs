//! Finds the cgroup v2 tree that holds the whole node.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, TMPFS_MAGIC, statfs};

const USUAL: &str = "/sys/fs/cgroup";
const HOST_MOUNT: &str =
    "Mount the host's /sys/fs/cgroup, read-only, and pass that path as --cgroup";

#[derive(Clone, Debug)]
pub struct Cgroup(PathBuf);

pub struct Member {
    /// Zero if it is outside our PID namespace.
    pub pid: u32,
    /// As the programs name the cgroup that it is in.
    pub cgroup: u64,
}

impl Cgroup {
    /// `in_pod` makes it an error to see less than the node: the agent would be ready and blind.
    pub fn find(chosen: Option<&Path>, in_pod: bool) -> Result<Self> {
        if in_pod && chosen.is_none() {
            bail!(
                "in a pod, {USUAL} holds only this container, so the agent would see nothing. \
                 {HOST_MOUNT}"
            );
        }
        let cgroup = Self::at(chosen.unwrap_or(Path::new(USUAL)))?;
        if in_pod && cgroup.holds_only_us() {
            bail!(
                "{cgroup} holds only this container, so the agent would see nothing. {HOST_MOUNT}"
            );
        }
        Ok(cgroup)
    }

    fn at(path: &Path) -> Result<Self> {
        let kind = |path: &Path| statfs(path).map(|found| found.filesystem_type());
        let shown = path.display();
        let found = kind(path).map_err(io::Error::from).map_err(|error| {
            anyhow::anyhow!(
                "cannot attach to {shown}: {error}. Pass the root of the cgroup v2 tree as \
                 --cgroup"
            )
        })?;
        // Where both versions are mounted, v2 is one level down.
        let unified = path.join("unified");
        if found == CGROUP2_SUPER_MAGIC {
            Ok(Self(path.to_owned()))
        } else if kind(&unified) == Ok(CGROUP2_SUPER_MAGIC) {
            Ok(Self(unified))
        } else if found == CGROUP_SUPER_MAGIC || (found == TMPFS_MAGIC && path == Path::new(USUAL))
        {
            bail!(
                "cannot attach to {shown}: it is cgroup v1. Mount cgroup v2 (mount -t cgroup2 \
                 none DIR) and pass --cgroup DIR"
            )
        } else {
            bail!(
                "cannot attach to {shown}: it is not cgroup v2. Mount cgroup v2 (mount -t cgroup2 \
                 none DIR) and pass --cgroup DIR"
            )
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn open(&self) -> Result<fs::File> {
        fs::File::open(&self.0).with_context(|| format!("cannot open {self}"))
    }

    pub fn holds_only_us(&self) -> bool {
        let ours = [std::process::id(), std::os::unix::process::parent_id()];
        let processes: Vec<_> = self.processes().iter().map(|member| member.pid).collect();
        processes.contains(&ours[0]) && processes.iter().all(|pid| *pid != 0 && ours.contains(pid))
    }

    /// Every process in the tree. One outside our PID namespace is listed as 0.
    pub fn processes(&self) -> Vec<Member> {
        let mut processes = Vec::new();
        let mut directories = vec![self.0.clone()];
        while let Some(directory) = directories.pop() {
            let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            let cgroup = fs::metadata(&directory).map_or(0, |directory| directory.ino());
            let pids = listed.lines().filter_map(|pid| pid.parse().ok());
            processes.extend(pids.map(|pid| Member { pid, cgroup }));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let children =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            directories.extend(children.map(|entry| entry.path()));
        }
        processes
    }
}

impl std::fmt::Display for Cgroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}
