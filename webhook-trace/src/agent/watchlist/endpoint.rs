//! One address of a backend, and the pods that have held it.

use std::sync::Arc;

use jiff::Timestamp;
use webhook_trace_common::{
    outcome::{Stage, Verdict},
    record::OutcomeRecord,
};

use crate::{
    agent::observation::Placement,
    model::{Change, ChangeKind, Endpoint, Listener},
    sensor::Clock,
};

const MOST_TENANTS: usize = 4;

pub struct WatchedEndpoint {
    pub endpoint: Endpoint,
    pub local: bool,
    pub since: Timestamp,
    pub listeners: Option<Vec<Listener>>,
    pub(super) left: Option<Timestamp>,
    /// Oldest first, each with the monotonic time from which it held the address.
    tenants: Vec<(u64, Arc<Placement>)>,
}

impl WatchedEndpoint {
    /// To be followed by [`update`](Self::update).
    pub(super) fn vacant(endpoint: &Endpoint, now: Timestamp) -> Self {
        Self {
            endpoint: Endpoint::bare(endpoint.address),
            local: false,
            since: now,
            listeners: None,
            left: Some(now),
            tenants: Vec::new(),
        }
    }

    pub(super) fn leave(&mut self, now: Timestamp, note: &mut impl FnMut(&Self, ChangeKind)) {
        if self.left.is_none() {
            self.left = Some(now);
            if self.local {
                note(self, ChangeKind::Removed);
            }
        }
    }

    pub(super) fn update(
        &mut self,
        endpoint: &Endpoint,
        local: bool,
        is_live: bool,
        clock: Clock,
        note: &mut impl FnMut(&Self, ChangeKind),
    ) {
        if self.left.is_some() {
            self.since = clock.wall;
        } else if self.endpoint == *endpoint && self.local == local {
            return;
        }
        let is_new_tenant =
            (&self.endpoint.pod, &self.endpoint.node) != (&endpoint.pod, &endpoint.node);
        if is_new_tenant {
            self.leave(clock.wall, note);
        }
        if is_new_tenant || self.tenants.is_empty() {
            if self.tenants.len() == MOST_TENANTS {
                self.tenants.remove(0);
            }
            let placement = Placement {
                pod: endpoint.pod.clone(),
                node: endpoint.node.clone(),
            };
            self.tenants.push((clock.monotonic, Arc::new(placement)));
        }
        let is_new = self.left.take().is_some() || !self.local;
        let turned = is_new || self.endpoint.ready != endpoint.ready;
        (self.endpoint, self.local) = (endpoint.clone(), local);
        if is_new || !local {
            self.listeners = None;
        }
        if local && is_new {
            note(self, ChangeKind::Watched);
        }
        if local && turned && (is_live || !endpoint.ready) {
            note(
                self,
                if endpoint.ready {
                    ChangeKind::Ready
                } else {
                    ChangeKind::NotReady
                },
            );
        }
    }

    /// A connection stays with the pod that accepted it. A dial goes to whoever is there now.
    pub(super) fn placement_for(&self, record: &OutcomeRecord) -> Option<&Arc<Placement>> {
        if let [(_, only)] = &self.tenants[..] {
            return Some(only);
        }
        let time = match Verdict::from_code(record.verdict)?.stage {
            Stage::Connect => record.time,
            Stage::Tls | Stage::Request => record.origin.opened,
        };
        let held = self.tenants.iter().rfind(|(from, _)| *from <= time);
        held.or(self.tenants.first())
            .map(|(_, placement)| placement)
    }

    pub(super) fn change(
        &self,
        node: &str,
        backend: &str,
        kind: ChangeKind,
        time: Timestamp,
    ) -> Change {
        Change {
            time,
            node: node.to_owned(),
            backend: backend.to_owned(),
            endpoint: self.endpoint.address,
            pod: self.endpoint.pod.clone(),
            kind,
            listeners: Vec::new(),
        }
    }
}
