//! Packets are lost between the two nodes, where no agent is.

use std::collections::BTreeSet;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            coverage::{failures, sees_callers},
            route,
        },
        failures::{
            failure::{Failure, Source},
            silence,
        },
        words::count,
    },
    model::{Cause, DatapathKind, Hop, Outcome, Side, Symptom},
};

pub struct Dropped {
    lost: Lost,
    is_rejected: bool,
    /// Those that the pods' traffic may take. None for pods on the host network.
    tunnels: BTreeSet<DatapathKind>,
}

enum Lost {
    Syns(u64),
    Request,
    /// The caller's side was not seen.
    Calls,
}

impl Rule for Dropped {
    const ENTRY: &Entry = &Entry {
        cause: Cause("dropped_in_network"),
        specificity: Specificity::Broad,
        hop: Some(Hop::Network),
        section: Section::Network,
        symptom: "`context deadline exceeded`, often only with more than one node.",
        known_by: "SYNs left the caller, or calls failed at their timeout, and the agent beside \
                   the pod saw nothing arrive. Always `inferred`, and only if that agent was \
                   already watching the address, missed no packet, and is on a datapath whose \
                   drops it can see.",
        fix: "In the security group, NACL or cloud firewall, allow the printed source to the pod's \
              own port, which is rarely the Service's 443. Over an overlay, allow the tunnel \
              itself, which the fix names.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        if !never_arrived(facts, failure) || silence::doubt(facts, failure).is_some() {
            return None;
        }
        let dials = failure.connections().iter();
        let lost = match failure.connection() {
            None => Lost::Calls,
            Some(_) if failure.symptom == Symptom::RequestUnacked => Lost::Request,
            Some(_) => Lost::Syns(dials.map(|it| u64::from(it.main().retransmits) + 1).sum()),
        };
        let is_open = failure.symptom != Symptom::RequestUnacked
            && facts.probe_passed(failure.endpoint.as_ref());
        let found = Self {
            lost,
            is_rejected: matches!(failure.symptom, Symptom::Refused | Symptom::Unreachable),
            tunnels: tunnels(facts, failure),
        };
        Some(Claim::inferred(found).presence(match is_open {
            false => Presence::Unknown,
            true if failure.is_hearsay() && failure.is_of_this_moment(facts) => Presence::Unknown,
            true if failure.endpoint.is_some() || route::probe_is_like_a_call(facts) => {
                Presence::Gone
            }
            true => Presence::Doubtful,
        }))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (from, nodes) = (scope.callers(), scope.nodes());
        let fate = if self.is_rejected { "rejected" } else { "lost" };
        let lost = match self.lost {
            Lost::Syns(syns) => format!(
                "{} left {from}, and none reached {nodes}",
                count(syns, "SYN")
            ),
            Lost::Request => {
                format!("A request left {from} on an open connection, and never reached {nodes}")
            }
            Lost::Calls => format!(
                "No failed connection or request reached {nodes}, so it is not the handler, the \
                 pod or that node's firewall"
            ),
        };
        let is_other = |port: &u16| scope.endpoints.iter().all(|at| at.address.port() != *port);
        let service_port = scope.service().map(|(.., port)| port).filter(is_other);
        let not = service_port.map(|port| format!(" (not {port}, which is only the Service's)"));
        let tunnels = self.tunnels.iter();
        let tunnels =
            tunnels.filter_map(|it| Some(format!("{} is {}", it.title(), it.outer_packets()?)));
        Explanation::new(format!(
            "Packets are {fate} between {from} and {nodes}: typically a security group, NACL or \
             cloud firewall."
        ))
        .inferred([lost])
        .observed([format!(
            "The agent on {nodes} was watching {}, and missed no packet",
            scope.places()
        )])
        .advise(format!(
            "Allow {}{} from {} to {} on {nodes}.",
            scope.tcp_ports(),
            not.unwrap_or_default(),
            scope.sources(),
            scope.addresses()
        ))
        .advise_if((!self.tunnels.is_empty()).then(|| {
            format!(
                "If pod traffic is tunnelled, allow the tunnel between the nodes instead ({}).",
                tunnels.collect::<Vec<_>>().join("; ")
            )
        }))
    }
}

fn never_arrived(facts: &Facts, failure: &Failure) -> bool {
    let symptom = failure.symptom;
    match &failure.source {
        Source::Wire(_) => {
            !failure.has_arrived()
                && failure.discard().is_none()
                && (symptom.is_dial() || symptom == Symptom::RequestUnacked)
                && (failure.endpoint.is_some() || symptom.is_timeout())
        }
        Source::Probe(_) => matches!(
            symptom,
            Symptom::Timeout | Symptom::DialTimeout | Symptom::Unreachable
        ),
        Source::Reported(_) | Source::Counters(_) => {
            let since = failure.visible_from(facts);
            let none_waited =
                (facts.counts.as_ref()).is_some_and(|it| it.complete && it.total.slow == 0);
            // An arrival before the window has no event here, and is only in the agent's counts.
            let mut views = facts.wire.views.iter();
            let failed_there = since < facts.evidence.window_start()
                && views.any(|view| failures(view, &Side::Webhook, |_| true) > 0);
            // With an agent beside the API server, a call that set out would have been seen to.
            matches!(symptom, Symptom::Timeout | Symptom::DialTimeout)
                && !sees_callers(facts, since)
                && !none_waited
                && !failed_there
                && (route::proxy(facts).is_none() || facts.has_ever_worked())
        }
        Source::Objects | Source::Foreseen => false,
    }
}

/// Those that the nodes on the path have, or all if they report none.
fn tunnels(facts: &Facts, failure: &Failure) -> BTreeSet<DatapathKind> {
    use DatapathKind::{Geneve, Ipip, Vxlan, WireGuard};
    let mut pods = failure
        .suspects(facts)
        .into_iter()
        .filter_map(|at| facts.pod(at));
    if pods.all(|pod| pod.host_network) {
        return BTreeSet::new();
    }
    let datapaths = silence::on_path(facts, failure).flat_map(|it| &it.agent.status.datapaths);
    let mut tunnels: BTreeSet<_> = datapaths.map(|datapath| datapath.kind.clone()).collect();
    tunnels.retain(|kind| kind.outer_packets().is_some());
    if tunnels.is_empty() {
        tunnels.extend([Geneve, Ipip, Vxlan, WireGuard]);
    }
    tunnels
}

pub struct ReplyDropped;

impl Rule for ReplyDropped {
    const ENTRY: &Entry = &Entry {
        cause: Cause("reply_dropped"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Network),
        section: Section::Network,
        symptom: "`context deadline exceeded`.",
        known_by: "The webhook's side answered, and nothing acknowledged the answer.",
        fix: "Allow the way back, to the caller's ephemeral ports, in the stateless ACL. Check the \
              return route.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let connection = failure.connection().filter(|_| !failure.lost_packets())?;
        if connection.saw(&Side::Webhook, &Outcome::SynackTimeout) {
            return Some(Claim::new(
                Self,
                connection.saw(&Side::Caller, &Outcome::SynTimeout),
            ));
        }
        // On a pooled connection the webhook's side answers, and that has no event.
        let timeline = facts.timeline(Some(failure.endpoint.as_ref()?));
        let last = |side| timeline.answers_on(&side).map(|it| it.last).max();
        let total = |side| timeline.sum(&side, |it| it.count);
        let began = connection.began();
        (matches!(
            failure.symptom,
            Symptom::RequestUnacked | Symptom::RequestTimeout
        ) && !failure.has_arrived()
            && last(Side::Webhook).is_some_and(|it| (began..=connection.ended()).contains(&it))
            && last(Side::Caller) < Some(began)
            && total(Side::Webhook) > total(Side::Caller))
        .then(|| Claim::inferred(Self))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let sources = scope.sources();
        Explanation::new(format!(
            "Packets reach {}, and its replies are lost on the way back: typically a stateless ACL \
             or a missing return route.",
            scope.places()
        ))
        .inferred([format!(
            "The webhook's side replied to {sources}, and no reply was acknowledged"
        )])
        .advise(format!(
            "Allow TCP from {} on {} to the ephemeral ports (1024-65535) of {sources}, and check \
             the route back.",
            scope.ports(),
            scope.nodes()
        ))
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{PacketDropped, SynTimeout, SynackTimeout},
    };

    #[test]
    fn silence_counts_only_from_an_agent_that_was_watching() {
        let scene = || Scene::new().at_caller(SynTimeout);
        scene()
            .is("broken dropped_in_network?")
            .says("Allow TCP port 9443 (not 443");
        scene()
            .worker(|it| it.hooks[0].attached = false)
            .is("broken unexplained?");
    }

    #[test]
    fn a_call_that_another_timer_ended_is_still_a_timeout() {
        // A dial through konnectivity is given up after 5 s, of a timeout of 10.
        let slow = |it: &mut crate::model::CallCounts| it.slower_than = vec![(2.5, 3), (10.0, 0)];
        (Scene::new()
            .no_caller_agent()
            .counted(0, &[(503, 3)])
            .counts(slow))
        .is("broken dropped_in_network?")
        .says("another timer");
        Scene::new()
            .no_caller_agent()
            .counted(0, &[(503, 3)])
            .is("broken unexplained?");
    }

    #[test]
    fn a_reply_that_the_node_itself_drops_is_not_lost_in_the_network() {
        let scene = || Scene::new().fails(SynTimeout, SynackTimeout);
        scene().is("broken reply_dropped").says("ephemeral ports");
        scene()
            .also_at_webhook(PacketDropped)
            .is("broken dropped_on_webhook_node");
    }
}
