//! Resolves the hosts of URL webhooks and ExternalName Services, again and again.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::sync::watch;

use super::index::Resolved;

const INTERVAL: Duration = Duration::from_secs(10);
/// Load balancers answer with changing subsets, and the API server may have got another.
const MEMORY: Duration = Duration::from_mins(1);
const AT_ONCE: usize = 8;

/// Runs until `hosts` is dropped. A lookup that fails keeps its last answer: DNS may be part of
/// the outage.
pub(super) async fn run(
    mut hosts: watch::Receiver<BTreeSet<String>>,
    results: watch::Sender<Resolved>,
) {
    let mut seen: BTreeMap<String, BTreeMap<IpAddr, Instant>> = BTreeMap::new();
    loop {
        let wanted = hosts.borrow_and_update().clone();
        seen.retain(|host, _| wanted.contains(host));
        let mut lookups = stream::iter(wanted.clone())
            .map(lookup)
            .buffer_unordered(AT_ONCE);
        while let Some((host, answer)) = lookups.next().await {
            let now = Instant::now();
            let known = seen.entry(host).or_default();
            if !answer.is_empty() {
                known.extend(answer.into_iter().map(|ip| (ip, now)));
                known.retain(|_, last| now - *last < MEMORY);
            }
            let latest = seen
                .iter()
                .map(|(host, ips)| (host.clone(), ips.keys().copied().collect()))
                .collect();
            results.send_if_modified(|resolved| std::mem::replace(resolved, latest) != *resolved);
        }
        tokio::select! {
            changed = hosts.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(INTERVAL), if !wanted.is_empty() => {}
        }
    }
}

async fn lookup(host: String) -> (String, Vec<IpAddr>) {
    let found = tokio::net::lookup_host((host.as_str(), 0)).await;
    let ips = found
        .into_iter()
        .flatten()
        .map(|address| address.ip())
        .collect();
    (host, ips)
}
