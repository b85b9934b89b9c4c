//! What stands behind a backend: its Service, endpoints and pods.

use std::{collections::BTreeSet, net::IpAddr};

use futures::{future::try_join_all, join};
use k8s_openapi::api::{
    core::v1::{Pod, Service},
    discovery::v1::EndpointSlice,
};

use super::{
    gap::{Gap, Part, note},
    reduce,
};
use crate::{
    cluster::index::{self, Resolved, SERVICE_NAME_LABEL, is_label},
    evidence::api::{Api, List, Unread},
    model::{BackendEvidence, Destination, Labels, PodFacts, ServiceLookup},
};

const MOST_PODS: u32 = 500;
const MOST_PODS_BY_NAME: usize = 16;

/// Host names are left unresolved: a laptop's DNS is not the cluster's.
pub async fn read(api: &Api, mut facts: BackendEvidence) -> (BackendEvidence, Vec<Gap>) {
    let mut gaps = Vec::new();
    match facts.backend.destination.clone() {
        Destination::Service {
            namespace,
            name,
            port,
        } if is_label(&namespace) && is_label(&name) => {
            add_service(api, (&namespace, &name, port), &mut facts, &mut gaps).await;
        }
        Destination::Service { .. } => facts.service = ServiceLookup::Missing,
        Destination::Url { host, port } => {
            facts.backend.endpoints = index::host_endpoints(&host, port, &Resolved::new());
        }
        Destination::Target { .. } => {}
    }
    (facts, gaps)
}

async fn add_service(
    api: &Api,
    (namespace, name, port): (&str, &str, u16),
    facts: &mut BackendEvidence,
    gaps: &mut Vec<Gap>,
) {
    let theirs = format!("{SERVICE_NAME_LABEL}={name}");
    let (services, slices) = join!(
        api.list(
            List::of::<Service>(Some(namespace)).named(name),
            Service::clone
        ),
        api.list(
            List::of::<EndpointSlice>(Some(namespace)).labels(&theirs),
            EndpointSlice::clone
        ),
    );
    let (services, slices) = (
        note(gaps, Part::Service, services),
        note(gaps, Part::EndpointSlices, slices),
    );
    let service = match services.as_deref() {
        None => return,
        Some([]) => return facts.service = ServiceLookup::Missing,
        Some([service, ..]) => service,
    };
    let (backend, known) = (
        &mut facts.backend,
        slices.iter().flatten().collect::<Vec<_>>(),
    );
    index::add_service(backend, service, port, &known, &Resolved::new());
    // The API server dials the first family only.
    let primary = service.spec.as_ref().and_then(|it| it.cluster_ip.as_ref());
    if let Some(ip) = primary.and_then(|ip| ip.parse::<IpAddr>().ok()) {
        backend
            .endpoints
            .retain(|at| at.address.is_ipv4() == ip.is_ipv4());
    }
    let service = reduce::service(service, slices.is_some());
    let named = backend.endpoints.iter().filter_map(|at| at.pod.as_deref());
    let pods = pods(api, namespace, &service.selector, named.collect()).await;
    facts.pods = note(gaps, Part::Pods, pods);
    facts.service = ServiceLookup::Found(service);
}

/// Those that the Service selects, and any other that is an endpoint.
async fn pods(
    api: &Api,
    namespace: &str,
    selector: &Labels,
    mut endpoints: BTreeSet<&str>,
) -> Result<Vec<PodFacts>, Unread> {
    let (mut pods, all) = (Vec::new(), || List::of::<Pod>(Some(namespace)));
    if !selector.is_empty() {
        let selector = kube::core::Selector::from_iter(selector.clone()).to_string();
        let selected = all().labels(&selector).page_size(MOST_PODS);
        pods = api.page(&selected, reduce::pod).await?.items;
    }
    endpoints.retain(|name| !pods.iter().any(|pod| pod.name == *name));
    if endpoints.len() > MOST_PODS_BY_NAME {
        return Err(Unread::Failed(
            "there are too many to read one by one".to_owned(),
        ));
    }
    let others = endpoints
        .iter()
        .map(|name| api.list(all().named(name), reduce::pod));
    pods.extend(try_join_all(others).await?.concat());
    Ok(pods)
}
