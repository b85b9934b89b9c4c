//! The call never set out for the webhook.

use super::{Account, Rule, is};
use crate::{
    diagnose::{
        case::Case,
        failure::{Failure, Source},
        words::{list, observed},
    },
    model::{Basis, Cause, ProxySettings, Side, Symptom},
};

/// The proxy that the API server sends this backend's calls to, by Go's reading of `no_proxy`.
pub(super) fn proxy<'a>(case: &Case<'a>) -> Option<&'a ProxySettings> {
    let proxy = case.evidence.cluster.proxy.as_ref()?;
    let host = case.backend.destination.server_name()?.to_lowercase();
    let address = host.parse::<std::net::IpAddr>().ok();
    let exempts = |entry: &str| {
        let entry = entry.trim().to_lowercase();
        if let Some(address) = address {
            return entry == "*"
                || entry == host
                || entry
                    .parse::<ipnet::IpNet>()
                    .is_ok_and(|net| net.contains(&address));
        }
        let name = entry
            .split(':')
            .next()
            .unwrap_or_default()
            .trim_start_matches("*.");
        let domain = name.trim_start_matches('.');
        entry == "*"
            || name == host
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
    };
    let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    (!is_local && !proxy.no_proxy.split(',').any(exempts)).then_some(proxy)
}

fn claims_proxy(case: &Case, failure: &Failure) -> Option<Basis> {
    match (&failure.source, failure.symptom) {
        (Source::Pasted(error), Symptom::Proxy) => {
            let is_named = error.reason.text.starts_with("proxyconnect") || proxy(case).is_some();
            Some(super::observed_if(is_named))
        }
        (Source::Pasted(_) | Source::Counters, Symptom::Timeout | Symptom::FailedAtOnce) => {
            (proxy(case).is_some() && case.wire.last_success(None).is_none())
                .then_some(Basis::Inferred)
        }
        _ => None,
    }
}

pub static PROXY: Rule = Rule::new(Cause::ProxyDetour, claims_proxy, |case, _| {
    let settings = proxy(case).map(|proxy| {
        observed(format!(
            "The API server's pod has https_proxy={} and no_proxy={}",
            proxy.https_proxy, proxy.no_proxy
        ))
    });
    let exempt = if case.service_name().is_some() {
        ".svc".to_owned()
    } else {
        case.backend
            .destination
            .server_name()
            .unwrap_or_else(|| ".svc".to_owned())
    };
    Account::new(
        "The API server sends the call to its HTTPS proxy, which does not get it to the webhook.",
    )
    .clues(settings)
    .fix(format!(
        "Add {exempt} to no_proxy in the API server's environment, and restart it. The name is \
         matched, so a Service CIDR there is not enough."
    ))
});

pub static TUNNEL: Rule = Rule::new(
    Cause::TunnelDown,
    |_, failure| is(failure, Symptom::NoTunnel),
    |case, _| {
        Account::new(
            "The API server reaches the cluster through a tunnel (konnectivity), and no agent of \
             that tunnel is connected.",
        )
        .fix(
            "See why the konnectivity-agent pods are not running or cannot reach the control \
             plane:",
        )
        .fix(case.command(&["kubectl", "-n", "kube-system", "get", "pods", "-o", "wide"]))
        .fix("If this webhook blocks the creation of those pods, exempt kube-system from it first.")
    },
);

fn claims_unroutable(_: &Case, failure: &Failure) -> Option<Basis> {
    let at_caller = failure
        .connection()
        .and_then(|connection| connection.on(&Side::Caller));
    let has_no_route = at_caller.is_some_and(|event| {
        event.detail.error.as_deref() == Some("ENETUNREACH")
            && event.caller.translated_address.is_none()
            && event.endpoint.is_none()
    });
    is(failure, Symptom::AddressNotAllowed).or(has_no_route.then_some(Basis::Observed))
}

pub static UNROUTABLE: Rule =
    Rule::new(Cause::EndpointUnroutable, claims_unroutable, |_, group| {
        let nodes = list(
            group
                .connections()
                .map(|connection| &connection.main().node),
        );
        if nodes.is_empty() {
            Account::new(format!(
                "The control plane will not dial {}: on EKS it reaches only addresses of the VPC, \
                 and not those of an overlay network.",
                group.places()
            ))
            .fix(
                "Run the webhook with hostNetwork: true, on a port that is free on the nodes (the \
                 kubelet has 10250), and allow that port from the control plane.",
            )
        } else {
            Account::new(format!(
                "The caller's node {nodes} has no route to the address that it dials."
            ))
            .fix(
                "Run kube-proxy and the network plugin on that node, give it a route to the \
                 Service range, or start the API server with --enable-aggregator-routing.",
            )
        }
    });

pub static UNRESOLVED: Rule = Rule::new(
    Cause::NameUnresolved,
    |_, failure| is(failure, Symptom::Unresolved),
    |_, _| {
        Account::new("The API server cannot resolve the webhook's host name.").fix(
            "The API server uses its host's DNS, not the cluster's. For a webhook inside the \
             cluster use clientConfig.service instead of a URL; otherwise correct the name or its \
             record.",
        )
    },
);
