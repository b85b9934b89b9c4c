//! What listens in each local endpoint's pod. This tells "not yet" from "wrong port" from "only
//! on loopback".
//!
//! The kernel says when some socket begins or ceases to listen; `/proc` says whose it is, and
//! also knows those that are older than the agent. Reading a pod's listeners there walks the whole
//! kernel's table of connections, so it is done only for a pod in which one has begun.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use webhook_trace_common::record::ListenRecord;

use super::procfs;
use crate::{model::Listener, sensor::cgroup::Cgroup};

pub(super) const MOST_REMEMBERED: usize = 4096;
/// The kernel tells of a listener just before `/proc` can show it.
const SHOWN_WITHIN: Duration = Duration::from_secs(1);

/// A record may be lost, or a listener be made from outside its pod. So when somebody asks, a few
/// of the pods that were read this long ago are read again.
const DOUBTFUL: Duration = Duration::from_secs(10);
const MOST_REVISITS: usize = 2;

pub(super) type Pods = HashMap<IpAddr, Vec<Listener>>;

#[derive(Clone)]
struct Reading {
    time: Instant,
    /// With their inodes.
    sockets: Vec<(SocketAddr, u32)>,
    /// An address may pass to another pod.
    namespace: Option<u64>,
}

/// A listener that has begun, and that no reading has shown yet.
struct Begun {
    time: Instant,
    cgroup: u64,
    inode: u32,
}

/// A network namespace with a wanted address.
struct Place {
    namespace: Option<u64>,
    process: String,
    ips: Vec<IpAddr>,
    has_news: bool,
}

pub(super) struct Listeners {
    cgroup: Cgroup,
    /// When each socket began to listen, by inode.
    since: BTreeMap<u32, Timestamp>,
    found: HashMap<IpAddr, Reading>,
    begun: Vec<Begun>,
    /// The node's processes are hidden from us.
    pub(super) is_blind: bool,
}

impl Listeners {
    pub(super) fn new(cgroup: Cgroup) -> Self {
        let processes = cgroup.processes();
        let hidden = processes.iter().filter(|member| member.pid == 0).count();
        Self {
            cgroup,
            since: BTreeMap::new(),
            found: HashMap::new(),
            begun: Vec::new(),
            is_blind: hidden > 0 && hidden * 2 >= processes.len(),
        }
    }

    pub(super) fn note(&mut self, record: &ListenRecord, began: Timestamp) {
        if record.listening == 0 {
            self.since.remove(&record.inode);
            self.begun.retain(|begun| begun.inode != record.inode);
            for reading in self.found.values_mut() {
                reading.sockets.retain(|(_, inode)| *inode != record.inode);
            }
        } else {
            let (time, cgroup, inode) = (Instant::now(), record.cgroup, record.inode);
            self.begun.push(Begun {
                time,
                cgroup,
                inode,
            });
            self.since.insert(record.inode, began);
            if self.since.len() > MOST_REMEMBERED {
                self.since.pop_first();
            }
        }
    }

    fn shown_by(&self, reading: &Reading) -> Vec<Listener> {
        let listeners = reading.sockets.iter().map(|(address, inode)| Listener {
            address: *address,
            since: self.since.get(inode).copied(),
        });
        let mut listeners: Vec<_> = listeners.collect();
        // `SO_REUSEPORT` makes several sockets of one listener.
        listeners.dedup_by_key(|listener| listener.address);
        listeners
    }

    /// What listens at each of the wanted addresses that a process of this node has.
    pub(super) fn scan(&mut self, wanted: &HashSet<IpAddr>, is_asked: bool) -> Pods {
        let now = Instant::now();
        let mut places = self.places(wanted);
        let read_at = |place: &Place| {
            let times = place.ips.iter().map(|ip| {
                self.found
                    .get(ip)
                    .filter(|reading| reading.namespace == place.namespace)
                    .map(|reading| reading.time)
            });
            times.min().flatten()
        };
        places.sort_by_key(read_at);
        let mut found = HashMap::new();
        for (rank, place) in places.iter().enumerate() {
            let is_doubted = |time| is_asked && rank < MOST_REVISITS && now - time > DOUBTFUL;
            let held = read_at(place).filter(|&time| !place.has_news && !is_doubted(time));
            let reading = match held {
                Some(_) => self.found.get(&place.ips[0]).cloned(),
                None => procfs::listeners(&place.process).map(|sockets| Reading {
                    time: now,
                    sockets,
                    namespace: place.namespace,
                }),
            };
            if let Some(reading) = reading {
                found.extend(place.ips.iter().map(|ip| (*ip, reading.clone())));
            }
        }
        let sockets = || found.values().flat_map(|reading| &reading.sockets);
        self.begun.retain(|begun| {
            now - begun.time < SHOWN_WITHIN && !sockets().any(|(_, inode)| *inode == begun.inode)
        });
        self.found = found;
        let found = self.found.iter();
        found
            .map(|(ip, reading)| (*ip, self.shown_by(reading)))
            .collect()
    }

    fn places(&self, wanted: &HashSet<IpAddr>) -> Vec<Place> {
        let host_ips = if wanted.is_empty() {
            HashSet::new()
        } else {
            procfs::host_ips()
        };
        let (on_host, in_pods): (Vec<_>, Vec<_>) = wanted
            .iter()
            .partition(|ip| ip.is_loopback() || host_ips.contains(ip));
        let host = Place {
            namespace: procfs::namespace_id("self"),
            process: "self".to_owned(),
            ips: on_host,
            has_news: self.is_blind && !self.begun.is_empty(),
        };
        // Only this node's cgroup: a node that shares our kernel may use the same addresses.
        let members = if wanted.is_empty() {
            Vec::new()
        } else {
            self.cgroup.processes()
        };
        let mut places = HashMap::from([(host.namespace, host)]);
        for member in members {
            let process = member.pid.to_string();
            let id @ Some(_) = procfs::namespace_id(&process) else {
                continue;
            };
            let place = places.entry(id).or_insert_with(|| {
                let mut ips = procfs::ips(&process);
                ips.retain(|ip| in_pods.contains(ip));
                Place {
                    namespace: id,
                    process,
                    ips,
                    has_news: false,
                }
            });
            place.has_news |= self.begun.iter().any(|begun| begun.cgroup == member.cgroup);
        }
        places
            .into_values()
            .filter(|place| !place.ips.is_empty())
            .collect()
    }
}
