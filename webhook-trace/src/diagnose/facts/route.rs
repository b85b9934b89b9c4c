//! How the API server gets to the endpoints: through the ClusterIP, directly, or through a proxy.

use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};

use super::{backend::Facts, timeline::shift};
use crate::model::{
    ChangeKind, Datapath, DatapathKind, Endpoint, Event, Outcome, ProxySettings, Side, WebhookKind,
};

/// How long kube-proxy may take to follow a change of the endpoints.
pub const PROPAGATION: SignedDuration = SignedDuration::from_secs(10);
/// From this release on, `no_proxy` is matched against the address and not the name.
const PROXY_BY_ADDRESS_SINCE: u32 = 37;

/// kube-proxy leaves a Service with this label to another program.
pub const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    ClusterIp,
    /// Aggregator routing: the API server picks an endpoint itself.
    Direct,
}

pub fn is_cluster_ip(facts: &Facts, address: Option<SocketAddr>) -> bool {
    address.is_some_and(|address| facts.backend.service_addresses.contains(&address))
}

pub fn routing(facts: &Facts) -> Option<Routing> {
    // A path probe dials the pod under any routing, so only a call tells.
    let handshakes = facts.timeline(None).handshakes.iter();
    let calls = handshakes.filter(|event| event.side == Side::Caller);
    let reported = facts.reports.iter().filter_map(|report| report.address);
    let dialled: Vec<_> = calls.filter_map(|it| it.dialed).chain(reported).collect();
    let failed = facts.wire.failures.iter().filter_map(|event| event.dialed);
    let mut all = dialled.iter().copied().chain(failed);
    if all.any(|address| is_cluster_ip(facts, Some(address))) {
        return Some(Routing::ClusterIp);
    }
    let mut endpoints = facts.backend.endpoints.iter();
    let is_eks = facts.cluster.version.iter().any(|it| it.contains("-eks-"));
    // An ExternalName's own address is dialled under the ordinary routing.
    if is_eks || endpoints.any(|at| at.pod.is_some() && dialled.contains(&at.address)) {
        return Some(Routing::Direct);
    }
    let is_direct = facts.cluster.aggregator_routing?;
    Some(if is_direct {
        Routing::Direct
    } else {
        Routing::ClusterIp
    })
}

/// Whether the agent that saw this dial would have seen its ClusterIP translated. In a pod, under
/// IPVS and in Open vSwitch that happens later.
pub fn would_see_translation(facts: &Facts, dial: &Event) -> bool {
    let mut views = facts
        .wire
        .views
        .iter()
        .filter(|view| view.node() == dial.node);
    let is_late = |it: &Datapath| matches!(it.kind, DatapathKind::Ipvs | DatapathKind::OpenVSwitch);
    let api_servers = &facts.cluster.api_servers;
    let is_on_host = api_servers.is_empty()
        || (dial.caller.address).is_some_and(|from| api_servers.contains(&from.ip()));
    is_on_host
        && views.any(|view| {
            let status = &view.agent.status;
            status.runs_api_server && !status.datapaths.iter().any(is_late)
        })
}

/// Whether the dial ended before its socket had an address, and so before any packet.
pub fn sent_nothing(dial: &Event) -> bool {
    dial.outcome == Outcome::Unreachable && dial.caller.address.is_none()
}

/// Only a router's ICMP error gives a socket this error. With no route of its own, it sends nothing.
pub fn met_no_route(dial: &Event) -> bool {
    dial.detail.error.as_deref() == Some("ENETUNREACH")
}

/// Whether a probe that reaches the pods has gone the way of a call.
pub fn probe_is_like_a_call(facts: &Facts) -> bool {
    routing(facts) == Some(Routing::Direct) && proxy(facts).is_none()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialService {
    Headless,
    ExternalName,
}

impl SpecialService {
    pub fn of(facts: &Facts) -> Option<Self> {
        if facts.service()?.external_name.is_some() {
            return Some(Self::ExternalName);
        }
        (facts.backend.service_addresses.is_empty()).then_some(Self::Headless)
    }

    /// The routing under which the API server cannot dial it.
    pub fn fails_under(self) -> Routing {
        match self {
            Self::Headless => Routing::ClusterIp,
            Self::ExternalName => Routing::Direct,
        }
    }
}

/// Whether a dial of the ClusterIP at `began` went to an endpoint that had long been removed.
pub fn was_routed_late(facts: &Facts, endpoint: &Endpoint, began: Timestamp) -> bool {
    let removals = facts.wire.changes_of(endpoint, &ChangeKind::Removed);
    let removed = removals.map(|change| change.time).max();
    facts.is_gone(endpoint)
        && !facts.routable.is_empty()
        // An agent remembers a pod's name for minutes after its endpoint has gone.
        && removed.map_or(endpoint.pod.is_none(), |at| began > shift(at, PROPAGATION * 2))
}

/// Whether the API server compares `no_proxy` with an address, and not with the Service's name.
pub fn proxy_goes_by_address(facts: &Facts) -> bool {
    let mut webhooks = facts.backend.webhooks.iter();
    facts.cluster.minor_version() >= Some(PROXY_BY_ADDRESS_SINCE)
        || webhooks.any(|webhook| webhook.kind == WebhookKind::ApiService)
}

/// The proxy that the API server's settings send this backend's calls to.
pub fn proxy<'a>(facts: &Facts<'a>) -> Option<&'a ProxySettings> {
    let proxy = facts.cluster.proxy.as_ref()?;
    let host = match facts.backend.service_addresses.first() {
        Some(address) if proxy_goes_by_address(facts) => address.ip().to_string(),
        _ => facts.backend.destination.server_name()?,
    };
    proxy.applies_to(&host).then_some(proxy)
}
