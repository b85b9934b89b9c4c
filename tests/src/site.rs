//! One lab's share of the sandbox: a directory, a cgroup and a place for logs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cluster::{Node, NodeId};
use crate::host::Cgroup;
use crate::sandbox;

/// Names a directory in which logs outlive the run.
const LOGS_VARIABLE: &str = "WEBHOOK_TRACE_LAB_LOGS";

pub struct Site {
    /// Has the same path on every node.
    pub dir: PathBuf,
    pub logs: PathBuf,
    pub cgroup: Cgroup,
}

impl Site {
    pub fn create(name: &str) -> Result<Self> {
        let scratch = sandbox::scratch()?;
        let dir = scratch.dir.join(name);
        fs::create_dir(&dir).with_context(|| format!("cannot create the lab {name}"))?;
        let logs = match std::env::var_os(LOGS_VARIABLE) {
            Some(kept) => std::path::absolute(kept)?.join(name),
            None => dir.join("logs"),
        };
        let cgroup = scratch.cgroup.child(name)?;
        let site = Self { dir, logs, cgroup };
        site.write_hosts(&BTreeMap::new())?;
        Ok(site)
    }

    /// Boots a node that has loopback and no other network.
    pub fn boot(&self, id: NodeId) -> Result<Node> {
        Node::boot(id, &self.cgroup, &self.dir.join("hosts"), &self.logs)
    }

    pub(crate) fn write_hosts(&self, names: &BTreeMap<String, IpAddr>) -> Result<()> {
        let mut text = b"127.0.0.1 localhost\n::1 localhost\n".to_vec();
        for (name, address) in names {
            // Lines have one width and names are never removed, so the file never has to shrink.
            writeln!(text, "{address:40} {name}")?;
        }
        // Nodes have this very file mounted, and must never find it empty.
        let mut options = File::options();
        options.create(true).truncate(false).write(true);
        Ok(options.open(self.dir.join("hosts"))?.write_all(&text)?)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Whatever stays is removed with the sandbox.
        let _ = self.cgroup.remove();
        let _ = fs::remove_dir_all(&self.dir);
    }
}
