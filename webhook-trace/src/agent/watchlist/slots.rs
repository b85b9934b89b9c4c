//! Gives each set of backends that share an address a number, under which the kernel counts.

use std::{
    collections::{BTreeMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use foldhash::HashMap;
use webhook_trace_common::{
    target::{Slot, Target},
    tls::hello::name_hash,
};

use super::Watched;
use crate::{
    model::{Destination, WebhookKind},
    sensor::Plan,
};

/// Where a service mesh redirects a pod's incoming connections: Istio and Kuma, Linkerd, Consul.
const MESH_PORTS: [u16; 3] = [15006, 4143, 20000];

type Names = Arc<[Arc<str>]>;

/// The backends at each address, and its [`Target`] flags.
type Addresses<'a> = HashMap<SocketAddr, (Vec<&'a Watched>, u32)>;

#[derive(Default)]
pub(super) struct Slots {
    by_names: HashMap<Names, Slot>,
    names: HashMap<Slot, Names>,
    issued: u32,
}

impl Slots {
    pub(super) fn members(&self, slot: Slot) -> Option<&Names> {
        self.names.get(&slot)
    }

    /// A slot stays while any of its backends does, because its counts are part of theirs.
    pub(super) fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.names
            .retain(|_, names| names.iter().any(|name| exists(name)));
        self.by_names
            .retain(|_, slot| self.names.contains_key(slot));
    }

    fn slot(&mut self, backends: &[&Watched]) -> Slot {
        let mut names: Vec<_> = backends
            .iter()
            .map(|backend| backend.identity.name.clone())
            .collect();
        names.sort();
        names.dedup();
        *self
            .by_names
            .entry(names.into())
            .or_insert_with_key(|names| {
                self.issued += 1;
                self.names.insert(Slot(self.issued), names.clone());
                Slot(self.issued)
            })
    }

    pub(super) fn plan(
        &mut self,
        backends: &HashMap<Arc<str>, Watched>,
        host_ips: &HashSet<IpAddr>,
    ) -> Plan {
        let mut at = Addresses::default();
        for backend in backends.values().filter(|backend| backend.left.is_none()) {
            let services = backend
                .service_addresses
                .iter()
                .map(|address| (*address, Target::SERVICE));
            let endpoints = backend.endpoints().map(|known| {
                let (address, ip) = (known.endpoint.address, known.endpoint.address.ip());
                let is_host = ip.is_loopback() || host_ips.contains(&ip);
                (
                    address,
                    flag(known.local, Target::LOCAL) | flag(is_host, Target::HOST),
                )
            });
            let is_aggregated = backend
                .identity
                .webhooks
                .iter()
                .any(|webhook| webhook.kind == WebhookKind::ApiService);
            for (address, flags) in services.chain(endpoints) {
                let (sharing, all_flags) = at.entry(address).or_default();
                sharing.push(backend);
                *all_flags |= flags
                    | flag(
                        is_aggregated || address.ip().is_loopback(),
                        Target::MULTIPLEXED,
                    );
            }
        }

        add_mesh_proxies(&mut at);

        let mut plan = Plan::default();
        for (address, (sharing, flags)) in at {
            let slot = self.slot(&sharing);
            // A URL with an address in it sends no name.
            let is_named = sharing
                .iter()
                .all(|backend| matches!(backend.destination, Destination::Service { .. }));
            let flags =
                flags | flag(sharing.len() > 1, Target::SHARED) | flag(is_named, Target::NAMED);
            plan.targets.insert(address.into(), Target { slot, flags });
            if sharing.len() > 1 {
                self.plan_names(slot, &sharing, &mut plan);
            }
        }
        for (slot, names) in &self.names {
            let timeouts = names
                .iter()
                .filter_map(|name| backends.get(name))
                .map(|backend| backend.timeout_seconds);
            plan.timeouts_ms.extend(
                timeouts
                    .min()
                    .map(|seconds| (*slot, seconds.saturating_mul(1000))),
            );
        }
        plan
    }

    fn plan_names(&mut self, shared: Slot, sharing: &[&Watched], plan: &mut Plan) {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for backend in sharing {
            if let Some(name) = backend.destination.server_name() {
                by_name.entry(name).or_default().push(*backend);
            }
        }
        for (name, named) in by_name {
            plan.names
                .insert(shared.name_key(name_hash(&name)), self.slot(&named));
        }
    }
}

/// Behind a redirect, a local pod's socket has the proxy's port and not the endpoint's.
fn add_mesh_proxies(at: &mut Addresses) {
    let mut proxies = Addresses::default();
    for (address, (sharing, flags)) in at.iter() {
        if flags & (Target::LOCAL | Target::HOST) != Target::LOCAL {
            continue;
        }
        for port in MESH_PORTS {
            let proxy = proxies.entry(SocketAddr::new(address.ip(), port));
            let (all, all_flags) = proxy.or_default();
            all.extend(sharing);
            *all_flags |= flags | Target::MESH_PROXY;
        }
    }
    for (address, proxy) in proxies {
        at.entry(address).or_insert(proxy);
    }
}

fn flag(condition: bool, flag: u32) -> u32 {
    if condition { flag } else { 0 }
}
