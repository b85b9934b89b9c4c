//! Reads the configurations and what stands behind them, each kind by itself.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{
    Collector,
    held::{Read, nodes, selector_keys, take_service},
};
use crate::{
    admission::matcher::NAME_LABEL,
    cluster::index::is_label,
    evidence::{
        Sources,
        agents::Scope,
        api::Unread,
        names,
        objects::{
            Objects,
            gap::{Gap, Part},
            specs,
        },
    },
    model::{Backend, BackendEvidence, ClusterFacts, WebhookKind},
};

const BACKENDS_AT_ONCE: usize = 16;

/// Which backends to read.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    Unread,
    All,
    /// By namespace and name.
    Behind(&'a BTreeSet<(String, String)>),
}

impl<S: Sources> Collector<S> {
    /// Those that the question is about.
    pub fn objects(&self) -> Objects {
        let held = self.objects.borrow();
        let picked = held.picked(&self.question);
        let unread = || {
            (
                ClusterFacts::default(),
                vec![Gap::new(Part::ApiServers, Unread::Unanswered)],
            )
        };
        let (mut cluster, mut gaps) = held.callers.clone().unwrap_or_else(unread);
        let is_found = !picked.is_empty() && !self.question.is_about_all();
        for (kind, read) in &held.specs {
            let matters = !(is_found && *kind == WebhookKind::ApiService);
            gaps.extend(
                read.as_ref()
                    .err()
                    .filter(|_| matters)
                    .map(|why| Gap::new(kind.into(), why.clone())),
            );
        }
        for (_, node) in picked.iter().flat_map(|facts| nodes(facts)) {
            match held.nodes.get(node) {
                Some(Ok(is_ready)) => drop(cluster.nodes_ready.insert(node.clone(), *is_ready)),
                Some(Err(why)) => gaps.push(Gap::new(Part::Nodes, why.clone())),
                None => {}
            }
        }
        cluster.network_pods = held.network_pods.clone().unwrap_or_default();
        let keys: BTreeSet<_> = selector_keys(&picked).collect();
        cluster.has_all_namespaces = held.all_namespaces.is_some();
        cluster.namespaces = held.all_namespaces.clone().unwrap_or_default();
        for labels in cluster.namespaces.values_mut() {
            labels.retain(|key, _| keys.contains(key) || key == NAME_LABEL);
        }
        cluster.namespaces.extend(held.namespaces.clone());
        let (backends, own): (_, Vec<_>) = picked.iter().map(|it| held.backend(it)).unzip();
        gaps.extend(own.into_iter().flatten());
        Objects {
            backends,
            cluster,
            gaps,
            complete: held.specs.values().all(Result::is_ok) && self.is_located(),
            stale: held.stale.values().next().cloned(),
        }
    }

    /// Shows every backend that is defined, asked about or not.
    pub fn with_all<T>(&self, look: impl FnOnce(&[&BackendEvidence]) -> T) -> T {
        look(&self.objects.borrow().all())
    }

    pub(super) fn with_picked<T>(&self, look: impl FnOnce(&[&BackendEvidence]) -> T) -> T {
        look(&self.objects.borrow().picked(&self.question))
    }

    /// The names of the backends that the question is about.
    pub fn picked(&self) -> BTreeSet<String> {
        self.with_picked(|all| all.iter().map(|facts| facts.backend.name.clone()).collect())
    }

    /// The namespaces and names of the Services that are worth reading.
    pub fn services(&self) -> BTreeSet<(String, String)> {
        let held = self.objects.borrow();
        let sought = held.sought(&self.question).into_iter();
        let services = sought.filter_map(|facts| names::service(&facts.backend));
        let valid = services.filter(|(namespace, name)| is_label(namespace) && is_label(name));
        valid
            .map(|(namespace, name)| (namespace.into(), name.into()))
            .collect()
    }

    pub fn scope(&self) -> Scope {
        let (held, mut scope) = (self.objects.borrow(), Scope::default());
        let picked = held.picked(&self.question);
        scope.is_unknown = picked.is_empty();
        for facts in picked {
            scope
                .nodes
                .extend(nodes(facts).map(|(_, node)| node.clone()));
            let nodeless = facts
                .backend
                .endpoints
                .iter()
                .filter(|at| at.node.is_none());
            scope.addresses.extend(nodeless.map(|at| at.address.ip()));
        }
        if let Some((cluster, _)) = &held.callers {
            scope.api_servers.extend(&cluster.api_servers);
            scope.tunnel_nodes.clone_from(&cluster.tunnel_nodes);
        }
        scope
    }

    pub(super) fn callers(&self) -> ClusterFacts {
        let held = self.objects.borrow();
        held.callers
            .as_ref()
            .map(|it| it.0.clone())
            .unwrap_or_default()
    }

    /// Why the API server has answered nothing, if it has not.
    pub fn unreachable(&self) -> Option<Unread> {
        self.objects.borrow().unreachable()
    }

    /// Whether the three small kinds of configuration have answered.
    pub fn has_definitions(&self) -> bool {
        specs::SMALL_KINDS
            .iter()
            .all(|kind| self.objects.borrow().has_answered(kind))
    }

    pub fn wants_conversions(&self) -> bool {
        self.has_definitions() && self.objects.borrow().wants_conversions(&self.question)
    }

    pub fn has_unread_backends(&self) -> bool {
        let held = self.objects.borrow();
        let mut sought = held.sought(&self.question).into_iter();
        sought.any(|facts| !held.gaps.contains_key(&facts.backend.name))
    }

    /// Whether all has answered that decides which backends are meant, and where they run.
    pub fn is_located(&self) -> bool {
        let has_conversions = self.objects.borrow().has_answered(&WebhookKind::Conversion);
        self.has_backends() && (has_conversions || !self.wants_conversions())
    }

    /// The same, apart from the CRDs.
    pub fn has_backends(&self) -> bool {
        self.has_definitions() && self.has_callers() && !self.has_unread_backends()
    }

    pub fn has_callers(&self) -> bool {
        self.objects.borrow().callers.is_some()
    }

    /// Returns once `holds`, which may depend on the objects alone.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        let mut changes = self.objects.subscribe();
        while !holds() {
            let _ = changes.changed().await;
        }
    }

    /// Reads all objects of one kind, or the one with this name.
    pub async fn refresh_specs(&self, kind: &WebhookKind, name: Option<&str>) -> Read<()> {
        self.expect_specs(kind);
        let what = match kind {
            WebhookKind::Conversion => "the CRDs",
            _ => "the webhook configurations",
        };
        let read = self.awaiting(what, self.sources.specs(kind, name)).await;
        let outcome = read.as_ref().map(drop).map_err(Unread::clone);
        self.objects
            .send_modify(|held| held.take_specs(kind, name, read));
        outcome
    }

    /// From now on, lacking them is a blind spot.
    pub fn expect_specs(&self, kind: &WebhookKind) {
        self.objects.send_modify(|held| {
            held.specs
                .entry(kind.clone())
                .or_insert(Err(Unread::Unanswered));
        });
    }

    pub fn give_up_on_specs(&self, kind: &WebhookKind) {
        let why = Unread::Failed(Unread::Unanswered.to_string());
        self.objects
            .send_modify(|held| held.take_specs(kind, None, Err(why)));
    }

    pub async fn refresh_callers(&self) {
        let read = self
            .awaiting("the API servers' addresses", self.sources.callers())
            .await;
        self.objects.send_modify(|held| held.callers = Some(read));
    }

    pub(super) fn chosen(&self, which: Which) -> Vec<BackendEvidence> {
        let held = self.objects.borrow();
        let sought = held.sought(&self.question).into_iter();
        let chosen = sought.filter(|facts| match which {
            Which::All => true,
            Which::Unread => !held.gaps.contains_key(&facts.backend.name),
            Which::Behind(services) => {
                names::service(&facts.backend).is_some_and(|(namespace, name)| {
                    services.contains(&(namespace.into(), name.into()))
                })
            }
        });
        chosen.cloned().collect()
    }

    /// Reads their Services, endpoints and pods.
    pub async fn refresh_backends(&self, which: Which<'_>) {
        let reads =
            stream::iter(self.chosen(which)).for_each_concurrent(BACKENDS_AT_ONCE, async |known| {
                let bare = Backend::bare(known.backend.destination);
                let bare = BackendEvidence::new(bare, known.known_from);
                let (read, gaps) = self.sources.backend(bare).await;
                self.objects.send_modify(|held| {
                    if let Some(facts) = held.backends.get_mut(&read.backend.name) {
                        held.gaps.insert(read.backend.name.clone(), gaps);
                        take_service(facts, read);
                    }
                });
            });
        self.awaiting("the Services and pods", reads).await;
    }
}
