//! Reads what is around the backends: policies, nodes, namespaces and the network's pods.

use std::collections::{BTreeMap, BTreeSet};

use futures::{
    future::{OptionFuture, join_all},
    join,
};

use super::{
    Collector, Which,
    held::{Read, nodes, selector_keys},
};
use crate::{
    cluster::index::is_label,
    evidence::{Sources, api::Unread, names},
};

const MOST_NODES: usize = 64;

impl<S: Sources> Collector<S> {
    pub async fn refresh_surroundings(&self, which: Which<'_>) {
        let (mut namespaces, mut nodes) = (BTreeSet::new(), Vec::new());
        let (is_fresh_wanted, picked) = (!matches!(which, Which::Unread), self.picked());
        let mut chosen = self.chosen(if is_fresh_wanted { which } else { Which::All });
        chosen.retain(|facts| picked.contains(&facts.backend.name));
        // Where a pod is not ready, its node is the first suspect.
        let by_suspicion = chosen.iter().flat_map(self::nodes).collect::<BTreeSet<_>>();
        self.objects.send_modify(|held| {
            let own = chosen
                .iter()
                .filter_map(|facts| names::service(&facts.backend));
            namespaces.extend(own.map(|it| it.0.to_owned()).filter(|it| is_label(it)));
            namespaces.retain(|it| expect(&mut held.policies, it) || is_fresh_wanted);
            for (_, node) in by_suspicion.into_iter().take(MOST_NODES) {
                if (expect(&mut held.nodes, node) || is_fresh_wanted) && !nodes.contains(&node) {
                    nodes.push(node);
                }
            }
        });
        let policies = namespaces.iter().map(async |namespace| {
            let read = self.sources.policies(namespace).await;
            self.objects
                .send_modify(|held| drop(held.policies.insert(namespace.clone(), read)));
        });
        let nodes = nodes.into_iter().map(async |node| {
            let read = self.sources.is_node_ready(node).await;
            self.objects
                .send_modify(|held| drop(held.nodes.insert(node.clone(), read)));
        });
        let reads = async {
            join!(
                join_all(policies),
                join_all(nodes),
                self.refresh_namespaces(&namespaces)
            )
        };
        self.awaiting("the nodes, namespaces and policies", reads)
            .await;
    }

    /// Reads the labels of `own`, and of those that a webhook's recovery may depend on.
    async fn refresh_namespaces(&self, own: &BTreeSet<String>) {
        let is_known = self.objects.borrow().network_pods.is_some();
        if own.is_empty() && (is_known || self.picked().is_empty()) {
            return;
        }
        let known = self.objects.borrow().network_pods.clone();
        let pods = match known {
            Some(pods) => pods,
            None => self.sources.network_pods().await,
        };
        let tunnel_pod = self.callers().tunnel_pod;
        let needed = pods
            .iter()
            .chain(&tunnel_pod)
            .map(|pod| pod.namespace.clone());
        let system = ["kube-system", "kube-node-lease"].map(String::from);
        let names = own.iter().cloned().chain(needed).chain(system).collect();
        let all = async {
            let is_wanted = self.with_picked(|picked| selector_keys(picked).next().is_some());
            OptionFuture::from(is_wanted.then(|| self.sources.namespaces(None))).await
        };
        let (some, all) = join!(self.sources.namespaces(Some(names)), all);
        self.objects.send_modify(|held| {
            held.network_pods = Some(pods);
            held.namespaces.extend(some.unwrap_or_default());
            held.all_namespaces = all.flatten();
        });
    }
}

/// Notes that `key` is being read. Returns whether it is for the first time.
fn expect<T>(reads: &mut BTreeMap<String, Read<T>>, key: &str) -> bool {
    let read = reads
        .entry(key.to_owned())
        .or_insert(Err(Unread::Unanswered));
    matches!(read, Err(Unread::Unanswered))
}
