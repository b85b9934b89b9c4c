//! A node's own kernel stopped the connection.

use super::{Account, Group, Rule};
use crate::{
    diagnose::{
        case::Case,
        deadlock::selects,
        failure::{Failure, Source},
        words::{list, observed, place},
    },
    model::{Basis, Cause, Clue, Endpoint, Outcome, Side, Symptom},
};

/// The kernel had nowhere to send the packet, as against a rule that forbade it.
fn is_dead_end(reason: &str) -> bool {
    reason.starts_with("NEIGH_")
        || reason.ends_with("NOROUTES")
        || matches!(reason, "DEV_READY" | "NO_TX_TARGET")
}

fn reasons(group: &Group, side: &Side) -> String {
    let discards = group
        .connections()
        .filter_map(|connection| connection.discard(side));
    let reasons = list(discards.filter_map(|event| event.drop_reason.as_ref()));
    if reasons.is_empty() {
        "no reason given".to_owned()
    } else {
        reasons
    }
}

/// The fix where what `node` discarded was a tunnel's packet, which has other addresses and ports
/// than the call inside it.
fn tunnel_fix(group: &Group, side: &Side, node: &str) -> Option<String> {
    let mut discards = group.connections().filter_map(|it| it.discard(side));
    let (event, tunnel) =
        discards.find_map(|event| Some((event, event.detail.tunnel.as_ref()?)))?;
    let (name, packets) = (tunnel.title(), tunnel.outer_packets()?);
    Some(if event.drop_reason.as_deref() == Some("NO_SOCKET") {
        format!(
            "Nothing on {node} takes the {name} packets that carry the calls: its {name} device is \
             down or has another port. Check the network plugin on {node}."
        )
    } else {
        format!(
            "{node} discards the {name} packets that carry the calls. In its firewall, allow \
             {name} between the nodes (usually {packets})."
        )
    })
}

/// Why the pod behind an endpoint seems not to be there.
pub(super) fn absence(case: &Case, endpoint: &Endpoint) -> Option<String> {
    let name = endpoint.pod.as_ref()?;
    let pod = case.pod(endpoint);
    if case.is_gone(endpoint) {
        return None;
    }
    if case.facts.pods.is_some() && pod.is_none() {
        return Some(format!(
            "The pod {name} no longer exists, and is still an endpoint"
        ));
    }
    if let Some(pod) = pod
        .filter(|pod| !pod.addresses.is_empty() && !pod.addresses.contains(&endpoint.address.ip()))
    {
        return Some(format!(
            "The pod {name} has the address {}, not {}",
            list(&pod.addresses),
            endpoint.address.ip()
        ));
    }
    let Some((view, watched)) = case.wire.beside(endpoint.address) else {
        let node = endpoint.node.as_ref()?;
        let is_down = case.evidence.cluster.nodes_ready.get(node) == Some(&false);
        return is_down.then(|| {
            format!("The node {node} is not Ready, and its pod {name} is still an endpoint")
        });
    };
    let sees_pods = view.agent.status.own_blind_spots().next().is_none()
        && !pod.is_some_and(|pod| pod.sandboxed);
    (sees_pods && watched.listeners.is_none()).then(|| {
        format!(
            "No process on {} has the address {}",
            view.node(),
            endpoint.address.ip()
        )
    })
}

fn claims_stale(case: &Case, failure: &Failure) -> Option<Basis> {
    let arrived = failure
        .connection()
        .and_then(|connection| connection.on(&Side::Webhook));
    let discard = failure.connection().and_then(|connection| {
        connection
            .discard(&Side::Webhook)
            .or_else(|| connection.discard(&Side::Caller))
    });
    if let Some(discard) = discard {
        let is_local = discard.side == Side::Webhook;
        if discard.drop_reason.as_deref().is_some_and(is_dead_end) && is_local {
            return Some(Basis::Observed);
        }
        if discard
            .drop_reason
            .as_deref()
            .is_some_and(|reason| !is_dead_end(reason) && reason != "NOT_SPECIFIED")
        {
            return None;
        }
    } else if arrived.is_some() {
        return None;
    }
    let is_silence = matches!(
        failure.symptom,
        Symptom::Unreachable
            | Symptom::DialTimeout
            | Symptom::Discarded
            | Symptom::RequestUnacked
            | Symptom::Timeout
    );
    let suspects = failure.suspects(case);
    (is_silence
        && suspects
            .iter()
            .any(|endpoint| absence(case, endpoint).is_some()))
    .then_some(Basis::Inferred)
}

pub static STALE: Rule = Rule::new(Cause::StaleEndpoint, claims_stale, |case, group| {
    let absent: Vec<_> = group
        .endpoints
        .iter()
        .filter_map(|&endpoint| Some((endpoint, absence(case, endpoint)?)))
        .collect();
    let places = if absent.is_empty() {
        group.places()
    } else {
        list(absent.iter().map(|(endpoint, _)| place(endpoint)))
    };
    let first = absent
        .first()
        .map(|(endpoint, _)| *endpoint)
        .or(group.endpoints.first().copied());
    let pod = first.and_then(|endpoint| case.pod(endpoint));
    let dropped = group
        .connections()
        .any(|connection| connection.discard(&Side::Webhook).is_some());
    let account = Account::new(format!(
        "Calls go to {places}, and nothing is at that address any more."
    ))
    .clues(dropped.then(|| {
        observed(format!(
            "{} found nowhere to deliver the packets ({})",
            group.nodes(),
            reasons(group, &Side::Webhook)
        ))
    }))
    .clues(absent.into_iter().map(|(_, absence)| observed(absence)));
    match pod {
        Some(pod) => account
            .fix("Check the kubelet and the network plugin on that node, and the pod's events:")
            .then(case.kubectl(&["describe", "pod", &pod.name])),
        None => account.fix(
            "The EndpointSlice is behind. Check that kube-controller-manager runs, and that no \
             webhook blocks its writes.",
        ),
    }
});

pub static ON_CALLER: Rule =
    Rule::new(
        Cause::DroppedOnCallerNode,
        |_, failure| {
            let connection = failure.connection()?;
            // A node with both ends reports one drop on both sides.
            connection
                .discard(&Side::Caller)
                .filter(|_| connection.discard(&Side::Webhook).is_none())?;
            Some(Basis::Observed)
        },
        |case, group| {
            let nodes = list(
                group
                    .connections()
                    .map(|connection| &connection.main().node),
            );
            let account = Account::new(format!(
                "The caller's own node, {nodes}, discards the packets for {}.",
                group.places()
            ))
            .clues([observed(format!(
                "The kernel on {nodes} gives the reason {}",
                reasons(group, &Side::Caller)
            ))]);
            if group.failures.iter().all(|failure| {
                failure.endpoint.is_none() && failure.symptom == Symptom::Unreachable
            }) {
                return account.fix(format!(
                    "It rejects the Service's address although there are ready endpoints: check \
                     that kube-proxy on {nodes} is running and in step."
                ));
            }
            if let Some(fix) = tunnel_fix(group, &Side::Caller, &nodes) {
                return account.fix(fix);
            }
            let to = list(group.endpoints.iter().map(|endpoint| endpoint.address.ip()));
            account.fix(format!(
                "On {nodes}, allow outgoing TCP from {} to {to}, {}. Look at `nft list ruleset` \
                 or `iptables-save`, and at the network plugin's host policies.",
                group.sources(case),
                group.ports()
            ))
        },
    );

pub static ON_WEBHOOK: Rule = Rule::new(
    Cause::DroppedOnWebhookNode,
    |_, failure| {
        failure
            .connection()?
            .discard(&Side::Webhook)
            .map(|_| Basis::Observed)
    },
    on_webhook_node,
);

fn on_webhook_node(case: &Case, group: &Group) -> Account {
    let (nodes, sources, ports) = (group.nodes(), group.sources(case), group.ports());
    let rejects = group
        .failures
        .iter()
        .any(|failure| matches!(failure.symptom, Symptom::Refused | Symptom::Unreachable));
    let is_syn = group
        .connections()
        .any(|connection| connection.saw(&Side::Webhook, &Outcome::SynDropped));
    let verb = match (rejects, is_syn) {
        (true, _) => "rejects them before they reach",
        (false, true) => "discards them before they reach",
        (false, false) => "discards later packets to or from",
    };
    let reasons = reasons(group, &Side::Webhook);
    let account = Account::new(format!(
        "Connections arrive at {nodes}, which {verb} {}.",
        group.places()
    ))
    .clues([observed(format!(
        "The kernel on {nodes} gives the reason {reasons}, for traffic from {sources}"
    ))])
    .clues(policies_clue(case, group));
    let policies = policies(case, group);
    if let Some(fix) = tunnel_fix(group, &Side::Webhook, &nodes) {
        account.fix(fix)
    } else if reasons.contains("RPFILTER") {
        account.fix(format!(
            "The reply to {sources} would leave {nodes} by another interface. Correct the routes, \
             or set rp_filter to 2."
        ))
    } else if policies.is_empty() {
        account.fix(format!(
            "On {nodes}, allow TCP {ports} from {sources}, and its replies. Look at the host's \
             firewall (ufw, firewalld, nftables) and at the network plugin's own policies."
        ))
    } else {
        account.fix(format!(
            "Allow ingress to TCP {ports} from {sources} with an ipBlock, in the NetworkPolicy \
             {policies} or in a new one. No pod selector matches the API server."
        ))
    }
}

/// The NetworkPolicies that isolate the group's pods. None applies on the host network.
fn policies(case: &Case, group: &Group) -> String {
    let pods: Vec<_> = group
        .endpoints
        .iter()
        .filter_map(|endpoint| case.pod(endpoint))
        .filter(|pod| !pod.host_network)
        .collect();
    let policies = case.facts.policies.iter().flatten().filter(|policy| {
        policy.ingress
            && pods
                .iter()
                .any(|pod| selects(&policy.pod_selector, &pod.labels))
    });
    list(policies.map(|policy| &policy.name))
}

pub(super) fn policies_clue(case: &Case, group: &Group) -> Option<Clue> {
    case.facts.policies.as_ref()?;
    group
        .endpoints
        .iter()
        .find_map(|endpoint| case.pod(endpoint))?;
    let policies = policies(case, group);
    Some(observed(if policies.is_empty() {
        "No NetworkPolicy restricts ingress to the pod".to_owned()
    } else {
        format!("Ingress to the pod is restricted by the NetworkPolicy {policies}")
    }))
}

pub static QUEUE_FULL: Rule = Rule::new(
    Cause::AcceptQueueFull,
    |_, failure| match &failure.source {
        Source::Wire(connection) if connection.saw(&Side::Webhook, &Outcome::SynIgnored) => {
            Some(Basis::Observed)
        }
        _ => None,
    },
    |case, group| {
        Account::new(format!(
            "The listener in {} has a full queue: the process is not accepting connections.",
            group.places()
        ))
        .fix(
            "The process is hung, starved of CPU or out of file descriptors. Restart it, then \
             raise its limits or add replicas.",
        )
        .then(case.logs(&group.endpoints, &["--tail=50"]))
    },
);
