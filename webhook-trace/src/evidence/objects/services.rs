//! What stands behind each backend: its Service, endpoints, pods and NetworkPolicies.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    net::IpAddr,
};

use futures::{StreamExt, future::join_all, join, stream};
use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::NetworkPolicy,
};
use kube::{Resource, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    AT_ONCE,
    gap::{Gap, Part, note},
    reduce,
};
use crate::{
    cluster::{
        Index,
        index::{self, Resolved},
        reference::Reference,
    },
    evidence::api::{Api, Unread},
    model::{BackendEvidence, Destination, KnownFrom, PodFacts, ServiceLookup, WebhookSpec},
};

/// For more namespaces than this, one list of the whole cluster is cheaper.
const FEW: usize = 8;
const MOST_PODS: u32 = 500;

type ByNamespace<K> = BTreeMap<String, Result<Vec<K>, Unread>>;

async fn by_namespace<K>(
    api: &Api,
    namespaces: &BTreeSet<&str>,
    which: &ListParams,
) -> ByNamespace<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    if namespaces.len() <= FEW {
        let read = async |&namespace: &&str| {
            (namespace.to_owned(), api.list(Some(namespace), which).await)
        };
        return join_all(namespaces.iter().map(read))
            .await
            .into_iter()
            .collect();
    }
    let all = api.list::<K>(None, which).await;
    let share = |&namespace: &&str| {
        let is_there = |object: &&K| object.meta().namespace.as_deref() == Some(namespace);
        let objects = all
            .as_ref()
            .map(|all| all.iter().filter(is_there).cloned().collect());
        (namespace.to_owned(), objects.map_err(Unread::clone))
    };
    namespaces.iter().map(share).collect()
}

fn all<K>(lists: &ByNamespace<K>) -> impl Iterator<Item = &K> {
    lists.values().flatten().flatten()
}

pub async fn read(
    api: &Api,
    specs: &[(Reference, WebhookSpec)],
) -> (Vec<BackendEvidence>, Vec<Gap>) {
    let references = || specs.iter().map(|(reference, _)| reference);
    let mut named = index::named_services(references());
    named.retain(|(namespace, name)| {
        references().any(|reference| matches!(&reference.destination, Destination::Service { namespace: a, name: b, .. } if a == namespace && b == name))
    });
    let namespaces = named
        .iter()
        .map(|(namespace, _)| namespace.as_str())
        .collect();
    let (any, theirs) = (
        ListParams::default(),
        ListParams::default().labels(&index::slice_selector(&named)),
    );
    let (services, slices, policies) = join!(
        by_namespace::<Service>(api, &namespaces, &any),
        by_namespace::<EndpointSlice>(api, &namespaces, &theirs),
        by_namespace::<NetworkPolicy>(api, &namespaces, &any),
    );
    let index = Index::build(references(), all(&services), all(&slices), &Resolved::new());

    let backends = index.backends.into_iter().map(async |backend| {
        let mut facts = BackendEvidence::new(backend, KnownFrom::Configuration);
        let destination = facts.backend.destination.clone();
        let own = specs
            .iter()
            .filter(|(reference, _)| reference.destination == destination);
        facts.specs = own.map(|(_, spec)| spec.clone()).collect();
        let Destination::Service {
            namespace, name, ..
        } = &destination
        else {
            return (facts, Vec::new());
        };
        // No Service can have a name that `named_services` left out.
        let Some(services) = services.get(namespace) else {
            facts.service = ServiceLookup::Missing;
            return (facts, Vec::new());
        };
        let mut gaps = Vec::new();
        let services = note(&mut gaps, Part::Service, services.as_ref());
        let endpoints_known =
            note(&mut gaps, Part::EndpointSlices, slices[namespace].as_ref()).is_some();
        let policies = note(&mut gaps, Part::Policies, policies[namespace].as_ref());
        facts.policies = policies.map(|policies| policies.iter().map(reduce::policy).collect());
        match services.map(|services| {
            services
                .iter()
                .find(|service| service.metadata.name.as_ref() == Some(name))
        }) {
            None => {}
            Some(None) => facts.service = ServiceLookup::Missing,
            Some(Some(service)) => {
                // The API server dials the first family only.
                let primary = service
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.cluster_ip.as_ref()?.parse::<IpAddr>().ok());
                let endpoints = &mut facts.backend.endpoints;
                endpoints.retain(|endpoint| {
                    primary.is_none_or(|ip| ip.is_ipv4() == endpoint.address.is_ipv4())
                });
                facts.service = ServiceLookup::Found(reduce::service(service, endpoints_known));
                let pods = pods(api, namespace, &facts).await;
                facts.pods = note(&mut gaps, Part::Pods, pods);
            }
        }
        for gap in &mut gaps {
            facts.blind_spots.push(gap.to_string());
            gap.backend = Some(facts.backend.name.clone());
        }
        (facts, gaps)
    });
    let (backends, gaps): (_, Vec<_>) = stream::iter(backends).buffered(AT_ONCE).unzip().await;
    (backends, gaps.concat())
}

/// Those that the Service selects, and any other that is an endpoint.
async fn pods(
    api: &Api,
    namespace: &str,
    facts: &BackendEvidence,
) -> Result<Vec<PodFacts>, Unread> {
    let mut pods = Vec::new();
    if let ServiceLookup::Found(service) = &facts.service
        && !service.selector.is_empty()
    {
        let selector = service.selector.clone().into_iter().collect();
        let selected = ListParams::default()
            .labels_from(&selector)
            .limit(MOST_PODS);
        pods.extend(
            api.list::<Pod>(Some(namespace), &selected)
                .await?
                .iter()
                .map(reduce::pod),
        );
    }
    let mut others: BTreeSet<_> = facts
        .backend
        .endpoints
        .iter()
        .filter_map(|endpoint| endpoint.pod.as_deref())
        .collect();
    others.retain(|name| !pods.iter().any(|pod| pod.name == *name));
    if others.len() > AT_ONCE {
        return Err(Unread::Failed(
            "there are too many to read one by one".to_owned(),
        ));
    }
    for pod in join_all(
        others
            .iter()
            .map(|name| api.get::<Pod>(Some(namespace), name)),
    )
    .await
    {
        pods.extend(pod?.as_ref().map(reduce::pod));
    }
    Ok(pods)
}
