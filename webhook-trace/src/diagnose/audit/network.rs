//! What can stand between the API server and a pod that serves.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{IPBlock, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::subject::{Found, Subject, workload};
use crate::{
    admission::matcher::selects,
    diagnose::{facts::pods, words::all},
    model::{PodFacts, Severity},
};

const KUBELET_PORT: u16 = 10250;

/// The webhook's own pods, with the port that each is called on.
fn called<'a>(subject: &Subject<'a>) -> impl Iterator<Item = (&'a PodFacts, u16)> {
    let endpoints = subject.facts.backend.endpoints.iter();
    let called = endpoints.filter_map(|at| Some((subject.facts.pod(at)?, at.address.port())));
    called.filter(|(pod, _)| subject.pods.contains(pod))
}

pub fn kubelet_port(subject: &Subject) -> Option<Found> {
    let is_on_fargate = |pod: &PodFacts| {
        pod.labels.contains_key("eks.amazonaws.com/fargate-profile")
            || pod
                .node
                .as_ref()
                .is_some_and(|it| it.starts_with("fargate-"))
    };
    let (pod, _) = called(subject)
        .find(|(pod, port)| *port == KUBELET_PORT && (pod.host_network || is_on_fargate(pod)))?;
    let place = if pod.host_network {
        "on the host network"
    } else {
        "on Fargate"
    };
    let summary = format!(
        "{} serves on port {KUBELET_PORT} {place}, where the kubelet has that port. Calls reach the kubelet, so {}.",
        workload(pod),
        subject.harm()
    );
    let fix =
        "Move the webhook to a free port, such as 10260, and let the API server reach that port.";
    Some(Found::new(subject.lasting_stake(), summary, fix).failing_calls())
}

pub fn policy(subject: &Subject) -> Option<Found> {
    let facts = subject.facts;
    let (pod, port, names) = called(subject).find_map(|(pod, port)| {
        let names = pods::policies(facts, pod).filter(|it| !it.is_empty())?;
        let policies = facts.objects.policies.iter().flatten();
        let mut rules = policies
            .filter(|it| names.contains(&it.name))
            .flat_map(|it| &it.rules);
        let is_open = rules.any(|rule| {
            let (ports, peers) = (
                rule.ports.as_deref().unwrap_or_default(),
                rule.from.as_deref().unwrap_or_default(),
            );
            (ports.is_empty() || ports.iter().any(|it| opens(it, pod, port)))
                && (peers.is_empty() || peers.iter().any(|it| may_be_caller(subject, it, pod)))
        });
        (!is_open).then_some((pod, port, names))
    })?;
    let (names, workload, harm) = (all(names), workload(pod), subject.harm());
    let (severity, when) = if facts.has_ever_worked() {
        (
            Severity::Low,
            "Calls have worked all the same. If the pod moves or the network plugin begins to enforce policies",
        )
    } else {
        (
            subject.stake.max(Severity::Medium),
            "If the network plugin enforces policies",
        )
    };
    Some(Found::new(
        severity,
        format!(
            "The NetworkPolicy {names} isolates {workload}, and no rule lets the API server reach port {port}. {when}, {harm}."
        ),
        format!(
            "Add an ingress rule for TCP port {port} with no `from`. The API server is no pod, so a podSelector or namespaceSelector does not match it."
        ),
    ))
}

fn opens(rule: &NetworkPolicyPort, pod: &PodFacts, port: u16) -> bool {
    rule.protocol.as_deref().is_none_or(|it| it == "TCP")
        && match &rule.port {
            None => true,
            Some(IntOrString::Int(first)) => {
                (*first..=rule.end_port.unwrap_or(*first)).contains(&port.into())
            }
            Some(IntOrString::String(name)) => pod.ports.contains(&(port, name.clone())),
        }
}

fn may_be_caller(subject: &Subject, peer: &NetworkPolicyPeer, pod: &PodFacts) -> bool {
    let cluster = subject.facts.cluster;
    if let Some(block) = &peer.ip_block {
        return cluster.api_servers.is_empty()
            || cluster.api_servers.iter().any(|ip| holds(block, *ip));
    }
    // Manifests do not tell whether a tunnel's pods dial for the API server.
    let tunnel = cluster.tunnel_pod.as_ref();
    let system = cluster.namespaces.get("kube-system");
    let is_within = match &peer.namespace_selector {
        Some(selector) => system.is_none_or(|labels| selects(selector, labels)),
        None => pod.namespace == "kube-system",
    };
    let fits = |tunnel: &PodFacts| {
        peer.pod_selector
            .iter()
            .all(|it| selects(it, &tunnel.labels))
    };
    let konnectivity =
        ["k8s-app", "app"].map(|key| (key.to_owned(), "konnectivity-agent".to_owned()));
    let assumed = PodFacts {
        labels: konnectivity.into(),
        ..PodFacts::default()
    };
    is_within
        && tunnel
            .or((!subject.is_live).then_some(&assumed))
            .is_some_and(fits)
}

fn holds(block: &IPBlock, ip: IpAddr) -> bool {
    let has = |cidr: &String| cidr.parse().is_ok_and(|net: IpNet| net.contains(&ip));
    has(&block.cidr) && !block.except.iter().flatten().any(has)
}
