//! Keeps an index current, over a fixed number of watches.

use std::{collections::BTreeSet, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Service,
        discovery::v1::EndpointSlice,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, Client, api::ListParams};
use tokio::{sync::watch, time::Instant};

use super::{
    Index,
    index::{self, Resolved, ServiceKey},
    reference::{Reference, References},
    resolve,
    store::{Store, Trouble},
};

/// Changes come in bursts, and a new name costs a new list.
const SETTLE: Duration = Duration::from_millis(15);
/// With more new names than this, one list is cheaper than a request for each.
const MOST_LOOKUPS: usize = 16;

pub struct Update {
    /// `None` until everything has been listed once.
    pub index: Option<Index>,
    /// Why the index may be out of date.
    pub stale: Option<String>,
    /// The API server refuses a watch that the agent cannot do without.
    pub denied: bool,
    pub blind_spots: Vec<String>,
    /// No list or lookup is under way, so what appears next has only just appeared.
    pub is_settled: bool,
}

/// An object's webhooks.
type Defined = Vec<Reference>;

type Lookup = BoxFuture<'static, (ServiceKey, kube::Result<Option<Service>>)>;

pub struct Watcher {
    client: Client,
    mutating: Store<MutatingWebhookConfiguration, Defined>,
    validating: Store<ValidatingWebhookConfiguration, Defined>,
    api_services: Store<APIService, Defined>,
    definitions: Store<CustomResourceDefinition, Defined>,
    services: Store<Service, Service>,
    slices: Store<EndpointSlice, EndpointSlice>,
    named: BTreeSet<ServiceKey>,
    /// Named after the Service watch had discarded them, so they are asked for one by one.
    unknown: BTreeSet<ServiceKey>,
    lookup: Option<Lookup>,
    hosts: watch::Sender<BTreeSet<String>>,
    resolved: watch::Receiver<Resolved>,
    settled: Option<Instant>,
}

impl Watcher {
    pub fn start(client: Client, conversion_webhooks: bool) -> Self {
        let (hosts, wanted) = watch::channel(BTreeSet::new());
        let (results, resolved) = watch::channel(Resolved::new());
        tokio::spawn(resolve::run(wanted, results));
        let mut watcher = Self {
            mutating: Store::new(&client, 100),
            validating: Store::new(&client, 100),
            api_services: Store::new(&client, 100),
            definitions: Store::new(&client, 10),
            services: Store::new(&client, 200),
            slices: Store::new(&client, 100),
            client,
            named: BTreeSet::new(),
            unknown: BTreeSet::new(),
            lookup: None,
            hosts,
            resolved,
            settled: None,
        };
        watcher.mutating.start();
        watcher.validating.start();
        watcher.api_services.start();
        if conversion_webhooks {
            watcher.definitions.start();
        } else {
            watcher.definitions.listed = true;
        }
        watcher
    }

    /// Waits for the next change. Safe to cancel.
    pub async fn next(&mut self) -> Update {
        loop {
            let settled = self.settled;
            tokio::select! {
                () = self.changed() => self.settled = settled.or_else(|| Some(Instant::now() + SETTLE)),
                () = tokio::time::sleep_until(settled.unwrap_or_else(Instant::now)), if settled.is_some() => {
                    self.settled = None;
                    self.follow_references();
                    return self.update();
                }
            }
        }
    }

    async fn changed(&mut self) {
        if let (None, Some(key)) = (&self.lookup, self.unknown.first().cloned()) {
            let client = self.client.clone();
            self.lookup =
                Some(async move { (key.clone(), read_service(&client, &key).await) }.boxed());
        }
        let (named, unknown) = (&self.named, &mut self.unknown);
        let owned = |(namespace, name): ServiceKey<&str>| (namespace.to_owned(), name.to_owned());
        let keep_service = |service: Service| {
            let key = owned(index::key_of_service(&service));
            // What the watch says is at least as new as an answer that is on its way.
            unknown.remove(&key);
            named.contains(&key).then(|| slim_service(service))
        };
        let keep_slice = |slice: EndpointSlice| {
            named
                .contains(&owned(index::service_of_slice(&slice)))
                .then(|| slim_slice(slice))
        };
        let lookup = futures::future::OptionFuture::from(self.lookup.as_mut());
        let (key, found) = tokio::select! {
            () = self.mutating.changed(references) => return,
            () = self.validating.changed(references) => return,
            () = self.api_services.changed(references) => return,
            () = self.definitions.changed(references) => return,
            () = self.services.changed(keep_service) => return,
            () = self.slices.changed(keep_slice) => return,
            Ok(()) = self.resolved.changed() => return,
            Some(answer) = lookup => answer,
        };
        self.lookup = None;
        match found {
            _ if !self.unknown.remove(&key) => {}
            Ok(found) => self
                .services
                .items
                .extend(found.map(|service| (key, slim_service(service)))),
            Err(_) => self.relist_services(),
        }
    }

    fn references(&self) -> impl Iterator<Item = &Reference> {
        let stores = [
            &self.mutating.items,
            &self.validating.items,
            &self.api_services.items,
            &self.definitions.items,
        ];
        stores
            .into_iter()
            .flat_map(|items| items.values().flatten())
    }

    /// A kind that we can do without does not hold up the rest by being forbidden.
    fn has_references(&self) -> bool {
        self.mutating.listed
            && self.validating.listed
            && (self.api_services.listed || is_denied(self.api_services.trouble.as_ref()))
            && (self.definitions.listed || is_denied(self.definitions.trouble.as_ref()))
    }

    fn follow_references(&mut self) {
        if !self.has_references() {
            return;
        }
        let named = index::named_services(self.references());
        if named != self.named {
            let is_first = self.named.is_empty();
            let new: Vec<_> = named.difference(&self.named).cloned().collect();
            self.services.items.retain(|key, _| named.contains(key));
            self.unknown.retain(|key| named.contains(key));
            self.unknown.extend(new);
            if is_first || self.unknown.len() > MOST_LOOKUPS {
                self.relist_services();
            }
            self.slices.select(&index::slice_selector(&named));
            self.named = named;
        }
        let hosts = index::host_names(self.references(), self.services.items.values());
        if hosts != *self.hosts.borrow() {
            self.hosts.send_replace(hosts);
        }
    }

    fn relist_services(&mut self) {
        self.unknown.clear();
        self.services.start();
    }

    fn update(&self) -> Update {
        let needed = [
            &self.mutating.trouble,
            &self.validating.trouble,
            &self.services.trouble,
            &self.slices.trouble,
        ];
        let (forbidden, failing): (Vec<_>, Vec<_>) =
            [&self.api_services.trouble, &self.definitions.trouble]
                .into_iter()
                .flatten()
                .partition(|trouble| trouble.denied);
        let worst = needed
            .into_iter()
            .flatten()
            .chain(failing)
            .min_by_key(|trouble| !trouble.denied);
        let is_whole = self.has_references() && self.services.listed && self.slices.listed;
        let (services, slices) = (self.services.items.values(), self.slices.items.values());
        Update {
            index: is_whole.then(|| {
                Index::build(self.references(), services, slices, &self.resolved.borrow())
            }),
            stale: worst.map(|trouble| trouble.message.clone()),
            denied: is_denied(worst),
            is_settled: self.unknown.is_empty()
                && !self.services.is_listing
                && !self.slices.is_listing,
            blind_spots: forbidden
                .into_iter()
                .map(|trouble| trouble.message.clone())
                .collect(),
        }
    }
}

fn is_denied(trouble: Option<&Trouble>) -> bool {
    trouble.is_some_and(|trouble| trouble.denied)
}

#[expect(
    clippy::needless_pass_by_value,
    reason = "a store hands its objects over"
)]
fn references(object: impl References) -> Option<Defined> {
    Some(object.references()).filter(|references| !references.is_empty())
}

/// A list of one, because the agent's role has no `get`.
async fn read_service(
    client: &Client,
    (namespace, name): &ServiceKey,
) -> kube::Result<Option<Service>> {
    let only = ListParams::default().fields(&format!("metadata.name={name}"));
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    Ok(services.list(&only).await?.items.pop())
}

/// Managed fields are most of an object, and its version changes with every write.
fn slim(metadata: ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        namespace: metadata.namespace,
        name: metadata.name,
        labels: metadata.labels,
        ..ObjectMeta::default()
    }
}

fn slim_service(service: Service) -> Service {
    Service {
        metadata: slim(service.metadata),
        spec: service.spec,
        status: None,
    }
}

fn slim_slice(mut slice: EndpointSlice) -> EndpointSlice {
    slice.metadata = slim(slice.metadata);
    slice
}
