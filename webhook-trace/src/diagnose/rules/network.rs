//! Packets are lost between the two nodes, where no agent is.

use std::collections::BTreeSet;

use super::{Account, Group, Rule, detour, observed_if};
use crate::{
    diagnose::{
        case::Case,
        connection::Connection,
        failure::{Failure, Source, is_fresh},
        wire::View,
        words::{count, inferred, list, observed},
    },
    model::{Basis, Cause, Clue, DatapathKind, Event, Outcome, Side, Symptom, Transfer},
};

/// No MTU in use stops a segment below this.
const LARGE_SEGMENT: u32 = 1000;

fn is_stuck(transfer: Transfer) -> bool {
    transfer.unacked_bytes > 0 && transfer.largest_retransmit_bytes >= LARGE_SEGMENT
}

/// The directions of an event, each with the side that sends.
fn transfers(event: &Event) -> impl Iterator<Item = (Side, Transfer)> {
    let both = [
        (Side::Caller, event.detail.from_caller),
        (Side::Webhook, event.detail.from_webhook),
    ];
    both.into_iter()
        .filter_map(|(sender, transfer)| Some((sender, transfer?)))
}

fn claims_mtu(_: &Case, failure: &Failure) -> Option<Basis> {
    let connection = failure.connection()?;
    if !matches!(
        failure.symptom,
        Symptom::TlsTimeout | Symptom::RequestUnacked | Symptom::RequestTimeout
    ) {
        return None;
    }
    let any = |test: fn(Transfer) -> bool| {
        connection
            .events()
            .flat_map(transfers)
            .any(|(_, transfer)| test(transfer))
    };
    // A path that is cut altogether also leaves large segments stuck. A handshake has just shown
    // that small packets pass, and so has a request that the webhook's side saw end.
    let small_ones_pass = failure.symptom == Symptom::TlsTimeout
        || (connection.on(&Side::Caller).is_some() && connection.on(&Side::Webhook).is_some());
    (any(|transfer| transfer.gap) || (any(is_stuck) && small_ones_pass)).then_some(Basis::Inferred)
}

pub static MTU: Rule = Rule::new(Cause::MtuBlackhole, claims_mtu, |_, group| {
    let events = group
        .best()
        .connection()
        .into_iter()
        .flat_map(Connection::events);
    let clues = events.flat_map(|event| {
        transfers(event).filter_map(move |(sender, transfer)| {
            if is_stuck(transfer) && sender == event.side {
                let Transfer {
                    largest_retransmit_bytes: size,
                    retransmits,
                    unacked_bytes,
                    ..
                } = transfer;
                let times = count(retransmits, "retransmission");
                Some(format!(
                    "The {sender} made {times} of up to {size} bytes, and {unacked_bytes} bytes \
                     were never acknowledged"
                ))
            } else {
                transfer.gap.then(|| {
                    format!(
                        "Seen from {}: some of the {sender}'s packets arrived, and the data \
                         between them never did",
                        event.node
                    )
                })
            }
        })
    });
    Account::new(format!(
        "Small packets pass between the API server and {}, and large ones are lost: typically an \
         MTU that is too high for the path.",
        group.places()
    ))
    .clues(clues.map(observed))
    .fix(
        "Lower the network plugin's MTU to the smallest on the path, less its tunnel's overhead \
         (50 bytes for VXLAN), and restart the pods.",
    )
    .fix(
        "Allow ICMP \"fragmentation needed\" (ICMPv6 \"packet too big\") between the nodes. A \
         longer timeout will not help.",
    )
});

fn claims_reply(case: &Case, failure: &Failure) -> Option<Basis> {
    let connection = failure.connection()?;
    if connection.saw(&Side::Webhook, &Outcome::SynackTimeout) {
        return Some(observed_if(
            connection.saw(&Side::Caller, &Outcome::SynTimeout),
        ));
    }
    // On a pooled connection the webhook's side answers, and that has no event.
    let at = Some(failure.endpoint.as_ref()?.address);
    let last = |side| {
        case.wire
            .answers(at)
            .filter(|answers| answers.side == side)
            .map(|answers| answers.last)
            .max()
    };
    let began = connection.began();
    let was_answered =
        last(Side::Webhook).is_some_and(|answer| (began..=connection.ended()).contains(&answer));
    let is_unanswered = matches!(
        failure.symptom,
        Symptom::RequestUnacked | Symptom::RequestTimeout
    ) && connection.on(&Side::Webhook).is_none();
    let surplus = |side| {
        case.wire
            .answers(at)
            .filter(|answers| answers.side == side)
            .map(|answers| answers.count)
            .fold(0, u64::saturating_add)
    };
    (is_unanswered
        && was_answered
        && last(Side::Caller) < Some(began)
        && surplus(Side::Webhook) > surplus(Side::Caller))
    .then_some(Basis::Inferred)
}

pub static REPLY: Rule = Rule::new(Cause::ReplyDropped, claims_reply, |case, group| {
    let (sources, ports) = (group.sources(case), group.ports());
    Account::new(format!(
        "Packets reach {}, and its replies are lost on the way back: typically a stateless ACL or \
         a missing return route.",
        group.places()
    ))
    .clues([inferred(format!(
        "The webhook's side replied to {sources}, and no reply was acknowledged"
    ))])
    .fix(format!(
        "Allow TCP from {ports} on {} to the ephemeral ports (1024-65535) of {sources}, and check \
         the route back.",
        group.nodes()
    ))
});

/// The agents on the nodes that a failed call left from, or may have been bound for.
fn on_path<'a>(case: &'a Case, failure: &'a Failure) -> impl Iterator<Item = View<'a>> {
    let caller = failure.connection().and_then(|it| it.on(&Side::Caller));
    let views = case.wire.views.iter().copied();
    let from = views.filter(move |view| caller.is_some_and(|event| event.node == view.node()));
    let suspects = failure.suspects(case).into_iter();
    suspects
        .filter_map(|endpoint| Some(case.wire.beside(endpoint.address)?.0))
        .chain(from)
}

/// Says why it is not certain that a failed call never reached the webhook's node.
pub(super) fn doubt(case: &Case, failure: &Failure) -> Option<String> {
    let since = failure.visible_from(case);
    let suspects = failure.suspects(case);
    if suspects.is_empty() {
        return Some("the webhook's endpoints are unknown".to_owned());
    }
    for endpoint in suspects {
        match case.witness(endpoint, since) {
            Err(doubt) => return Some(doubt),
            Ok(view) if matches!(failure.source, Source::Probe) && view.has_undecided_arrival() => {
                return Some(format!(
                    "a connection has reached {} and has no outcome yet",
                    view.node()
                ));
            }
            Ok(view)
                if case.wire.listeners(endpoint.address).is_none() && endpoint.pod.is_some() =>
            {
                return Some(format!(
                    "the agent on {} cannot tell whether the pod is still there",
                    view.node()
                ));
            }
            Ok(_) => {}
        }
    }
    if let Some(doubt) = on_path(case, failure).find_map(|view| view.hidden_drops(since)) {
        return Some(doubt);
    }
    failure
        .connection()
        .is_some_and(|connection| is_fresh(case, connection))
        .then(|| "the failure is too fresh for the webhook's side to have reported it".to_owned())
}

fn claims_dropped(case: &Case, failure: &Failure) -> Option<Basis> {
    let never_arrived = match &failure.source {
        Source::Wire(connection) => {
            connection.on(&Side::Webhook).is_none()
                && matches!(
                    failure.symptom,
                    Symptom::DialTimeout
                        | Symptom::RequestUnacked
                        | Symptom::Unreachable
                        | Symptom::Refused
                )
                && (failure.endpoint.is_some() || failure.symptom.is_timeout())
        }
        Source::Probe => matches!(
            failure.symptom,
            Symptom::Timeout | Symptom::DialTimeout | Symptom::Unreachable
        ),
        Source::Pasted(_) | Source::Counters => {
            // With an agent beside the API server, a call that set out would have been seen to.
            let since = failure.visible_from(case);
            let calls_deny_it = case
                .calls
                .as_ref()
                .is_some_and(|calls| calls.complete && calls.total.slow == 0);
            // An arrival before the window has no event here, and is only in the agent's counts.
            let failed_there = since < case.evidence.window_start()
                && case
                    .wire
                    .views
                    .iter()
                    .any(|view| view.has_failures(&Side::Webhook));
            matches!(failure.symptom, Symptom::Timeout | Symptom::DialTimeout)
                && !case.sees_callers(since)
                && !calls_deny_it
                && !failed_there
                && detour::proxy(case).is_none()
        }
        Source::Objects | Source::Foreseen => false,
    };
    (never_arrived && doubt(case, failure).is_none()).then_some(Basis::Inferred)
}

pub static DROPPED: Rule =
    Rule::new(Cause::DroppedInNetwork, claims_dropped, dropped).present(|case, failure| {
        (!case.facts.probes.is_empty()
            && failure.symptom != Symptom::RequestUnacked
            && case.probe_passed(failure.endpoint.as_ref()))
        .then_some(false)
    });

fn dropped(case: &Case, group: &Group) -> Account {
    let callers = list(
        group
            .connections()
            .map(|connection| &connection.main().node),
    );
    let from = if callers.is_empty() {
        "the API server"
    } else {
        &callers
    };
    let (nodes, sources, ports) = (group.nodes(), group.sources(case), group.ports());
    let is_rejected = group
        .failures
        .iter()
        .all(|failure| matches!(failure.symptom, Symptom::Refused | Symptom::Unreachable));
    let fate = if is_rejected { "rejected" } else { "lost" };
    let to = list(group.endpoints.iter().map(|endpoint| endpoint.address.ip()));
    let service_port = case
        .service_name()
        .map(|(.., port)| port)
        .filter(|&port| group.endpoints.iter().all(|at| at.address.port() != port));
    let not = service_port
        .map(|port| format!(" (not {port}, which is only the Service's)"))
        .unwrap_or_default();
    let on_pod_network = group
        .endpoints
        .iter()
        .any(|endpoint| case.pod(endpoint).is_some_and(|pod| !pod.host_network));
    Account::new(format!(
        "Packets are {fate} between {from} and {nodes}: typically a security group, NACL or cloud \
         firewall."
    ))
    .clues(silence(group, from, &nodes))
    .fix(format!(
        "Allow TCP {ports}{not} from {sources} to {to} on {nodes}."
    ))
    .then(on_pod_network.then(|| {
        format!(
            "If pod traffic is tunnelled, allow the tunnel between the nodes instead ({}).",
            tunnels(case, group)
        )
    }))
}

/// Those that the nodes on the path have, or all if they report none.
fn tunnels(case: &Case, group: &Group) -> String {
    use DatapathKind::{Geneve, Ipip, Vxlan, WireGuard};
    let describe =
        |kind: &DatapathKind| Some(format!("{} is {}", kind.title(), kind.outer_packets()?));
    let datapaths = on_path(case, group.best()).flat_map(|view| &view.agent.status.datapaths);
    let mut tunnels: BTreeSet<_> = datapaths.filter_map(|on| describe(&on.kind)).collect();
    if tunnels.is_empty() {
        tunnels.extend([Geneve, Ipip, Vxlan, WireGuard].iter().filter_map(describe));
    }
    Vec::from_iter(tunnels).join("; ")
}

fn silence(group: &Group, from: &str, nodes: &str) -> Vec<Clue> {
    let dials = group
        .connections()
        .filter(|connection| connection.symptom() != Symptom::RequestUnacked);
    let syns = dials
        .map(|connection| u64::from(connection.main().retransmits) + 1)
        .sum::<u64>();
    let lost = match (syns, group.connections().next()) {
        (0, Some(_)) => {
            format!("A request left {from} on an open connection, and never reached {nodes}")
        }
        (0, None) => format!(
            "No failed connection or request reached {nodes}, so it is not the handler, the pod \
             or that node's firewall"
        ),
        _ => format!(
            "{} left {from}, and none reached {nodes}",
            count(syns, "SYN")
        ),
    };
    vec![
        inferred(lost),
        observed(format!(
            "The agent on {nodes} was watching {}, and missed no packet",
            group.places()
        )),
    ]
}
