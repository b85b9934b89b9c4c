//! What listens in each local endpoint's pod. This tells "not yet" from "wrong port" from "only
//! on loopback".
//!
//! The kernel says when some socket begins or ceases to listen; `/proc` says whose it is, and
//! also knows those that are older than the agent.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use webhook_trace_common::record::ListenRecord;

use super::procfs;
use crate::{
    model::Listener,
    sensor::{Clock, cgroup::Cgroup},
};

const MOST_REMEMBERED: usize = 4096;
/// A pod can start or die without any listener changing.
const FRESH: Duration = Duration::from_secs(1);

pub(super) struct Listeners {
    cgroup: Cgroup,
    /// When each socket began to listen, by inode.
    since: BTreeMap<u32, Timestamp>,
    found: HashMap<IpAddr, Vec<(SocketAddr, u32)>>,
    scanned: Option<Instant>,
    /// The node's processes are hidden from us.
    pub(super) is_blind: bool,
}

impl Listeners {
    pub(super) fn new(cgroup: Cgroup) -> Self {
        let processes = cgroup.processes();
        let hidden = processes.iter().filter(|pid| **pid == 0).count();
        Self {
            cgroup,
            since: BTreeMap::new(),
            found: HashMap::new(),
            scanned: None,
            is_blind: hidden > 0 && hidden * 2 >= processes.len(),
        }
    }

    pub(super) fn note(&mut self, record: &ListenRecord, clock: &Clock) {
        if record.listening == 0 {
            self.since.remove(&record.inode);
        } else {
            self.since.insert(record.inode, clock.at(record.time));
            if self.since.len() > MOST_REMEMBERED {
                self.since.pop_first();
            }
        }
        self.invalidate();
    }

    pub(super) fn invalidate(&mut self) {
        self.scanned = None;
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.scanned.is_some_and(|at| at.elapsed() < FRESH)
    }

    /// Whether a process of this node has that address.
    pub(super) fn has_pod(&self, ip: IpAddr) -> bool {
        self.found.contains_key(&ip)
    }

    pub(super) fn of(&self, ip: IpAddr) -> Option<Vec<Listener>> {
        let listeners = self
            .found
            .get(&ip)?
            .iter()
            .map(|(address, inode)| Listener {
                address: *address,
                since: self.since.get(inode).copied(),
            });
        let mut listeners: Vec<_> = listeners.collect();
        // `SO_REUSEPORT` makes several sockets of one listener.
        listeners.dedup_by_key(|listener| listener.address);
        Some(listeners)
    }

    /// Returns true if the set of addresses that were found has changed.
    pub(super) fn scan(&mut self, wanted: &HashSet<IpAddr>) -> bool {
        let mut found = HashMap::new();
        let mut add = |process: &str, ips: Vec<IpAddr>| {
            if !ips.is_empty()
                && let Some(listeners) = procfs::listeners(process)
            {
                found.extend(ips.into_iter().map(|ip| (ip, listeners.clone())));
            }
        };
        let host_ips = procfs::host_ips();
        let (on_host, in_pods): (Vec<_>, Vec<_>) = wanted
            .iter()
            .partition(|ip| ip.is_loopback() || host_ips.contains(ip));
        add("self", on_host);

        // Only this node's cgroup: a node that shares our kernel may use the same addresses.
        let processes = if in_pods.is_empty() {
            Vec::new()
        } else {
            self.cgroup.processes()
        };
        let mut seen = HashSet::from([procfs::namespace_id("self"), None]);
        for process in processes.iter().map(u32::to_string) {
            if seen.insert(procfs::namespace_id(&process)) {
                let mut ips = procfs::ips(&process);
                ips.retain(|ip| in_pods.contains(ip));
                add(&process, ips);
            }
        }
        self.scanned = Some(Instant::now());
        let before = std::mem::replace(&mut self.found, found);
        before.len() != self.found.len() || before.keys().any(|ip| !self.has_pod(*ip))
    }
}
