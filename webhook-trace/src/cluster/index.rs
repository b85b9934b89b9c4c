//! Joins references, Services and EndpointSlices into backends. Pure.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use serde::{Deserialize, Serialize};

use super::reference::Reference;
use crate::model::{Backend, Destination, Endpoint};

pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// Its endpoints are the API servers.
const KUBERNETES: ServiceKey<&str> = ("default", "kubernetes");

/// Namespace and name.
pub type ServiceKey<S = String> = (S, S);

/// Host names, and what they resolve to.
pub type Resolved = BTreeMap<String, BTreeSet<IpAddr>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub backends: Vec<Backend>,
    pub api_servers: BTreeSet<IpAddr>,
}

impl Index {
    pub fn build<'a>(
        references: impl IntoIterator<Item = &'a Reference>,
        services: impl IntoIterator<Item = &'a Service>,
        slices: impl IntoIterator<Item = &'a EndpointSlice>,
        resolved: &Resolved,
    ) -> Self {
        let services: HashMap<_, _> = services
            .into_iter()
            .map(|service| (key_of_service(service), service))
            .collect();
        let mut slices_of: HashMap<_, Vec<_>> = HashMap::new();
        for slice in slices {
            slices_of
                .entry(service_of_slice(slice))
                .or_default()
                .push(slice);
        }
        let slices_of = |key| slices_of.get(&key).map_or(&[][..], Vec::as_slice);

        let mut by_destination: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for reference in references {
            by_destination
                .entry(&reference.destination)
                .or_default()
                .push(reference);
        }
        let backends = by_destination.into_iter().map(|(destination, references)| {
            let mut backend = bare_backend(destination, &references);
            match destination {
                Destination::Service {
                    namespace,
                    name,
                    port,
                } => {
                    let key = (namespace.as_str(), name.as_str());
                    if let Some(service) = services.get(&key) {
                        add_service(&mut backend, service, *port, slices_of(key), resolved);
                    }
                }
                Destination::Url { host, port } => {
                    backend.endpoints = host_endpoints(host, *port, resolved);
                }
                Destination::Target { .. } => {}
            }
            backend
        });
        let api_servers = slices_of(KUBERNETES)
            .iter()
            .flat_map(|slice| slice_endpoints(slice, 0));
        Self {
            backends: backends.collect(),
            api_servers: api_servers.map(|endpoint| endpoint.address.ip()).collect(),
        }
    }
}

/// The Services that an index needs. Names that no Service can have are left out, because one
/// would spoil the selector for all.
pub fn named_services<'a>(
    references: impl IntoIterator<Item = &'a Reference>,
) -> BTreeSet<ServiceKey> {
    let named = references
        .into_iter()
        .filter_map(|reference| match &reference.destination {
            Destination::Service {
                namespace, name, ..
            } => Some((namespace.as_str(), name.as_str())),
            _ => None,
        });
    let valid = named
        .chain([KUBERNETES])
        .filter(|(namespace, name)| is_label(namespace) && is_label(name));
    valid
        .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
        .collect()
}

pub fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Selects those Services' EndpointSlices, and those of their namesakes in other namespaces.
pub fn slice_selector(services: &BTreeSet<ServiceKey>) -> String {
    /// A URL holds 64 KiB, and escaping triples each comma.
    const LONGEST: usize = 32 << 10;
    let names: BTreeSet<_> = services.iter().map(|(_, name)| name.as_str()).collect();
    let list = Vec::from_iter(names).join(",");
    if list.len() > LONGEST {
        SERVICE_NAME_LABEL.to_owned()
    } else {
        format!("{SERVICE_NAME_LABEL} in ({list})")
    }
}

/// The names that only DNS can turn into addresses.
pub fn host_names<'a>(
    references: impl IntoIterator<Item = &'a Reference>,
    services: impl IntoIterator<Item = &'a Service>,
) -> BTreeSet<String> {
    let urls = references
        .into_iter()
        .filter_map(|reference| match &reference.destination {
            Destination::Url { host, .. } => Some(host.as_str()),
            _ => None,
        });
    let hosts = urls.chain(services.into_iter().filter_map(external_name));
    hosts
        .filter(|host| host.parse::<IpAddr>().is_err())
        .map(str::to_owned)
        .collect()
}

pub fn key_of_service(service: &Service) -> ServiceKey<&str> {
    let meta = &service.metadata;
    (
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
    )
}

pub fn service_of_slice(slice: &EndpointSlice) -> ServiceKey<&str> {
    let name = slice
        .metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get(SERVICE_NAME_LABEL));
    (
        slice.metadata.namespace.as_deref().unwrap_or_default(),
        name.map_or("", String::as_str),
    )
}

pub fn bare_backend(destination: &Destination, references: &[&Reference]) -> Backend {
    let mut webhooks: Vec<_> = references
        .iter()
        .map(|reference| reference.webhook.clone())
        .collect();
    webhooks.sort();
    Backend {
        name: destination.backend_name(),
        destination: destination.clone(),
        webhooks,
        timeout_seconds: references
            .iter()
            .map(|reference| reference.timeout_seconds)
            .min()
            .unwrap_or_default(),
        service_addresses: Vec::new(),
        endpoints: Vec::new(),
    }
}

fn external_name(service: &Service) -> Option<&str> {
    let spec = service
        .spec
        .as_ref()
        .filter(|spec| spec.type_.as_deref() == Some("ExternalName"))?;
    spec.external_name.as_deref()
}

pub fn host_endpoints(host: &str, port: u16, resolved: &Resolved) -> Vec<Endpoint> {
    let literal = host.parse::<IpAddr>().ok();
    let ips = literal
        .iter()
        .chain(resolved.get(host).into_iter().flatten());
    ips.map(|ip| Endpoint::bare(SocketAddr::new(ip.to_canonical(), port)))
        .collect()
}

fn is_tcp(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|protocol| protocol == "TCP")
}

pub fn add_service(
    backend: &mut Backend,
    service: &Service,
    port: u16,
    slices: &[&EndpointSlice],
    resolved: &Resolved,
) {
    if let Some(host) = external_name(service) {
        backend.endpoints = host_endpoints(host, port, resolved);
        return;
    }
    let Some(spec) = &service.spec else {
        return;
    };
    let mut ports = spec.ports.iter().flatten();
    let Some(served) =
        ports.find(|served| served.port == i32::from(port) && is_tcp(served.protocol.as_deref()))
    else {
        return;
    };
    let ips: BTreeSet<IpAddr> = spec
        .cluster_ips
        .iter()
        .flatten()
        .chain(&spec.cluster_ip)
        .filter_map(|ip| ip.parse().ok())
        .collect();
    backend.service_addresses = ips
        .into_iter()
        .map(|ip| SocketAddr::new(ip, port))
        .collect();

    // A slice gives the number behind a port's name, which may differ from pod to pod.
    let name = served.name.as_deref().unwrap_or_default();
    for slice in slices {
        let mut ports = slice.ports.iter().flatten();
        let target = ports.find(|port| port.name.as_deref().unwrap_or_default() == name);
        if let Some(number) = target.and_then(|port| u16::try_from(port.port?).ok()) {
            backend.endpoints.extend(slice_endpoints(slice, number));
        }
    }
    // While slices are rewritten, or an address is reused, it is listed twice. The live pod wins.
    backend
        .endpoints
        .sort_by_key(|endpoint| (endpoint.address, endpoint.terminating, !endpoint.ready));
    backend.endpoints.dedup_by_key(|endpoint| endpoint.address);
}

fn slice_endpoints(slice: &EndpointSlice, port: u16) -> impl Iterator<Item = Endpoint> {
    slice.endpoints.iter().flat_map(move |endpoint| {
        let conditions = endpoint.conditions.clone().unwrap_or_default();
        let pod = endpoint
            .target_ref
            .as_ref()
            .filter(|to| to.kind.as_deref().is_none_or(|kind| kind == "Pod"));
        endpoint.addresses.iter().filter_map(move |ip| {
            Some(Endpoint {
                address: SocketAddr::new(ip.parse().ok()?, port),
                pod: pod.and_then(|pod| pod.name.clone()),
                node: endpoint.node_name.clone(),
                ready: conditions.ready.unwrap_or(true),
                terminating: conditions.terminating.unwrap_or(false),
            })
        })
    })
}

#[cfg(test)]
mod tests;
