//! A node's own kernel discarded a packet, and said why.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
    shared::policies::Policies,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{backend::Facts, connections::DropKind, pods::absence, route},
        failures::failure::Failure,
        words::selector,
    },
    model::{Cause, DatapathKind, Event, Hop, Labels, Outcome, Side, Symptom},
};

struct Discard {
    node: String,
    kind: DropKind,
    reason: String,
    /// What was discarded is this tunnel's packet, which has other addresses than the call in it.
    tunnel: Option<DatapathKind>,
}

impl Discard {
    fn of(event: &Event) -> Self {
        Self {
            node: event.node.clone(),
            kind: DropKind::of(event),
            reason: (event.drop_reason.clone()).unwrap_or_else(|| "NOT_SPECIFIED".to_owned()),
            tunnel: event.detail.tunnel.clone(),
        }
    }

    /// `None` where a rule forbade the call's own packet.
    fn advice(&self, scope: &Scope) -> Option<String> {
        let node = &self.node;
        let tunnel = (self.tunnel.as_ref()).and_then(|it| Some((it.title(), it.outer_packets()?)));
        Some(match (self.kind, tunnel) {
            (DropKind::Checksum, _) => format!(
                "The packets reach {node} with a wrong checksum, which no firewall rule cures. Turn \
                 checksum offload off on the sending node's tunnel device or network card (ethtool \
                 -K DEVICE tx-checksum-ip-generic off)."
            ),
            (DropKind::ReversePath, _) => format!(
                "The reply to {} would leave {node} by another interface. Correct the routes, or \
                 set rp_filter to 2.",
                scope.sources()
            ),
            (DropKind::NotForwarding, _) => format!(
                "{node} does not forward packets. Turn forwarding on (net.ipv4.ip_forward), and \
                 see what turned it off."
            ),
            (DropKind::TooBig, _) => format!(
                "The packets are too large for a link of {node}. Lower the network plugin's MTU."
            ),
            (DropKind::Overload, _) => format!(
                "A queue or a buffer on {node} is full. Look at its load and memory, and at any \
                 bandwidth limit on the pod."
            ),
            (DropKind::Ipsec, _) => format!(
                "An IPsec policy on {node} refuses the packets. Check the network plugin's \
                 encryption keys on both nodes."
            ),
            (DropKind::DeadEnd, _) => format!(
                "{node} has no route to {}, or its next hop does not answer. Check the network \
                 plugin on both nodes, and that the pod's node is up.",
                scope.addresses()
            ),
            (DropKind::NoSocket, Some((name, _))) => format!(
                "Nothing on {node} takes the {name} packets that carry the calls: its {name} device \
                 is down or has another port. Check the network plugin on {node}."
            ),
            (_, Some((name, packets))) => format!(
                "{node} discards the {name} packets that carry the calls. In its firewall, allow \
                 {name} between the nodes (usually {packets})."
            ),
            (DropKind::NoSocket | DropKind::Other, None) => format!(
                "The reason {} is not one of a firewall. Look it up in the kernel's \
                 dropreason-core.h, and read the kernel's log on {node}.",
                self.reason
            ),
            (DropKind::Firewall | DropKind::Plugin | DropKind::Unspecified, None) => return None,
        })
    }

    /// For a drop that is no policy's, and so may hit every backend on the node.
    fn share(&self, explanation: Explanation, scope: &Scope) -> Explanation {
        let (node, reason) = (&self.node, &self.reason);
        let shared = Explanation::new(format!(
            "{node} discards the packets, with the reason {reason}."
        ));
        let shared = match self.advice(scope) {
            Some(_) if self.kind == DropKind::DeadEnd => return explanation,
            Some(advice) => shared.advise(advice),
            None => shared
                .advise(format!(
                    "Allow these connections on {node}. Look at its firewall (ufw, firewalld, \
                     nftables) and at the network plugin's own policies:"
                ))
                .open(scope.openings())
                .advise_if(self.conntrack_hint()),
        };
        explanation.shared_as(format!("{node} {reason} {:?}", self.tunnel), shared)
    }

    fn conntrack_hint(&self) -> Option<String> {
        (self.kind == DropKind::Firewall).then(|| {
            format!(
                "If no rule forbids it, look for \"nf_conntrack: table full\" in the kernel's log \
                 on {}.",
                self.node
            )
        })
    }
}

pub struct OnCallerNode(Discard);

impl Rule for OnCallerNode {
    const ENTRY: &Entry = &Entry {
        cause: Cause("dropped_on_caller_node"),
        specificity: Specificity::Broad,
        hop: Some(Hop::CallerNode),
        section: Section::Network,
        symptom: "`context deadline exceeded`, or an immediate error.",
        known_by: "The caller's own kernel discarded the packet, and gave its reason.",
        fix: "It follows from the reason. For a firewall, allow the printed source, destination \
              and port on that node.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let connection = failure.connection()?;
        let event = connection.discard(&Side::Caller)?;
        let is_kube_proxys = failure.symptom == Symptom::Unreachable
            && failure.endpoint.is_none()
            && route::is_cluster_ip(facts, event.dialed);
        // A node with both ends reports one drop on both sides.
        if is_kube_proxys || connection.discard(&Side::Webhook).is_some() {
            return None;
        }
        let discard = Discard::of(event);
        let is_observed = discard.kind != DropKind::DeadEnd;
        Some(Claim::new(Self(discard), is_observed))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (discard, nodes) = (&self.0, scope.callers());
        let explanation = Explanation::new(format!(
            "The caller's own node, {nodes}, discards the packets for {}.",
            scope.places()
        ))
        .observed([format!(
            "The kernel on {} gives the reason {}",
            discard.node, discard.reason
        )])
        .last_seen(Some((Hop::CallerNode, "as it was dropped".to_owned())));
        let explanation = discard.share(explanation, scope);
        match discard.advice(scope) {
            Some(advice) => explanation.advise(advice),
            None => explanation
                .advise(format!(
                    "On {nodes}, allow outgoing TCP from {} to {}, {}. Look at `nft list ruleset` \
                     or `iptables-save`, and at the network plugin's host policies.",
                    scope.sources(),
                    scope.addresses(),
                    scope.ports()
                ))
                .advise_if(discard.conntrack_hint()),
        }
    }
}

pub struct OnWebhookNode {
    discard: Discard,
    verb: &'static str,
    policies: Policies,
    peer: Peer,
}

/// How a policy has to name the caller.
enum Peer {
    Address,
    /// The namespace and labels of the pods that dial for the API server.
    TunnelPods(String, Labels),
    /// Cilium matches no `ipBlock` against an address of the cluster.
    CiliumEntity,
}

impl Rule for OnWebhookNode {
    const ENTRY: &Entry = &Entry {
        cause: Cause("dropped_on_webhook_node"),
        specificity: Specificity::Broad,
        hop: Some(Hop::WebhookNode),
        section: Section::Network,
        symptom: "`context deadline exceeded`. With a rule that rejects, `connection refused` or \
                  `no route to host`.",
        known_by: "The webhook's node discarded the SYN or a later packet, and gave its reason. \
                   The NetworkPolicies that select the pod are named.",
        fix: "It follows from the reason. A policy must allow the API server by an `ipBlock`, by \
              `fromEntities` on Cilium, or by a pod selector behind konnectivity. A wrong checksum \
              calls for turning offload off. If a tunnel's packet was discarded, allow the tunnel.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let connection = failure.connection()?;
        let discard = Discard::of(connection.discard(&Side::Webhook)?);
        let is_absent = failure
            .endpoint
            .iter()
            .any(|at| absence(facts, at).is_some());
        let is_observed = match discard.kind {
            DropKind::DeadEnd => return None,
            DropKind::Unspecified => !is_absent,
            _ => true,
        };
        let verb = match failure.symptom {
            Symptom::Refused | Symptom::Unreachable => "rejects them before they reach",
            _ if connection.saw(&Side::Webhook, &Outcome::SynDropped) => {
                "discards them before they reach"
            }
            _ => "discards later packets to or from",
        };
        let found = Self {
            discard,
            verb,
            policies: Policies::of(facts, failure),
            peer: Peer::of(facts),
        };
        Some(Claim::new(found, is_observed))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (nodes, sources, ports) = (scope.nodes(), scope.sources(), scope.tcp_ports());
        let Discard { node, reason, .. } = &self.discard;
        let explanation = Explanation::new(format!(
            "Connections arrive at {nodes}, which {} {}.",
            self.verb,
            scope.places()
        ))
        .observed([format!(
            "The kernel on {node} gives the reason {reason}, for traffic from {sources}"
        )])
        .last_seen(Some((Hop::WebhookNode, "as it was dropped".to_owned())));
        if let Some(advice) = self.discard.advice(scope) {
            return self.discard.share(explanation, scope).advise(advice);
        }
        let explanation = explanation.observed(self.policies.clue());
        let on_cilium = format!(
            "allow {ports} in a CiliumNetworkPolicy with fromEntities: [kube-apiserver, host, \
             remote-node]. Cilium ignores an ipBlock for addresses of the cluster."
        );
        let Some(policies) = self.policies.names() else {
            let is_cilium = matches!(self.peer, Peer::CiliumEntity);
            let nodes = scope.all_nodes();
            return (self.discard.share(explanation, scope))
                .advise(format!(
                    "On {nodes}, allow {ports} from {sources}, and its replies. Look at the \
                     host's firewall (ufw, firewalld, nftables) and at the network plugin's own \
                     policies."
                ))
                .advise_if(
                    is_cilium
                        .then(|| format!("If a policy of Cilium's selects the pod, {on_cilium}")),
                )
                .advise_if(self.discard.conntrack_hint());
        };
        let place = format!("in the NetworkPolicy {policies} or in a new one");
        explanation.needs(&[Repair::EditPolicy]).advise(match &self.peer {
            Peer::Address => format!(
                "Allow ingress to {ports} from {sources} with an ipBlock, {place}. No pod \
                 selector matches the API server."
            ),
            Peer::TunnelPods(namespace, labels) => format!(
                "The calls come from the konnectivity pods, whose addresses change. Allow ingress \
                 to {ports} with a namespaceSelector for {namespace} and a podSelector for {}, \
                 {place}.",
                selector(labels)
            ),
            Peer::CiliumEntity => format!("Besides the NetworkPolicy {policies}, {on_cilium}"),
        })
    }
}

impl Peer {
    fn of(facts: &Facts) -> Self {
        let mut plugins = facts.cluster.network_pods.iter();
        if let Some(pod) = facts
            .cluster
            .tunnel_pod
            .as_ref()
            .filter(|pod| !pod.host_network)
        {
            let mut labels = pod.labels.clone();
            labels.retain(|key, _| matches!(key.as_str(), "k8s-app" | "app"));
            Self::TunnelPods(pod.namespace.clone(), labels)
        } else if plugins.any(|pod| pod.labels.get("k8s-app").is_some_and(|it| it == "cilium")) {
            Self::CiliumEntity
        } else {
            Self::Address
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::{Scene, system_pod},
        model::{
            DatapathKind,
            Outcome::{SynDropped, SynTimeout},
        },
    };

    fn dropped(reason: &str) -> Scene {
        Scene::new().fails(SynTimeout, SynDropped).reason(reason)
    }

    #[test]
    fn the_fix_follows_from_the_kernels_reason() {
        for (reason, advice) in [
            ("UDP_CSUM", "checksum offload"),
            ("TCP_CSUM", "checksum offload"),
            ("IP_RPFILTER", "rp_filter"),
            ("IP_INADDRERRORS", "ip_forward"),
            ("CPU_BACKLOG", "is full"),
            ("XFRM_POLICY", "IPsec"),
            ("TCP_MD5FAILURE", "not one of a firewall"),
        ] {
            (dropped(reason).policy().last(|it| {
                it.detail.tunnel = reason.starts_with("UDP").then_some(DatapathKind::Vxlan);
            }))
            .is("broken dropped_on_webhook_node")
            .says(advice)
            .never("llow ");
        }
        dropped("NETFILTER_DROP")
            .is("broken dropped_on_webhook_node")
            .says("allow TCP port 9443");
    }

    #[test]
    fn a_policy_must_name_the_caller_as_the_platform_sees_it() {
        let scene = || dropped("NETFILTER_DROP").policy();
        scene()
            .is("broken dropped_on_webhook_node")
            .says("from 10.0.0.1 with an ipBlock");
        (scene().cluster(|it| it.tunnel_pod = Some(system_pod("konnectivity-agent"))))
            .is("broken dropped_on_webhook_node")
            .says("podSelector for k8s-app=konnectivity-agent")
            .never("ipBlock");
        (scene().cluster(|it| it.network_pods = vec![system_pod("cilium")]))
            .is("broken dropped_on_webhook_node")
            .says("fromEntities")
            .never("with an ipBlock");
    }

    #[test]
    fn the_callers_node_is_blamed_for_its_own_rules_only() {
        let dropped = |reason| Scene::new().at_caller(SynDropped).reason(reason);
        dropped("NETFILTER_DROP")
            .is("broken dropped_on_caller_node")
            .says("allow outgoing TCP");
        dropped("NEIGH_FAILED")
            .is("broken dropped_on_caller_node?")
            .never("allow outgoing");
        dropped("NEIGH_FAILED").node_down().is("broken node_down");
    }
}
