//! Packets are lost between the two nodes, where no agent is.

use std::collections::BTreeSet;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
    shared::interface,
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            coverage::{Doubt, Lapse, hidden_drops},
            route,
        },
        failures::{
            failure::Failure,
            passage::{Passage, Sent},
            silence,
        },
        words::{count, span},
    },
    model::{Cause, DatapathKind, Hop, Outcome, Side, Symptom},
};

pub struct Dropped {
    lost: Lost,
    is_rejected: bool,
    /// Those that the pods' traffic may take. None for pods on the host network.
    tunnels: BTreeSet<DatapathKind>,
    hidden_on_caller: Option<Doubt>,
    passage: Passage,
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
        known_by: "Packets were sent while the agent beside the pod was \
                   [armed](why.md#watching-the-interface), and none reached its node's interface. \
                   If the interface was not watched, the finding says so. It is then given only if \
                   that agent was already watching the address, missed no packet, and is on a \
                   datapath whose drops it can see. Always `inferred`.",
        fix: "In the security group, NACL or cloud firewall, allow the printed source to the pod's \
              own port, which is rarely the Service's 443. Over an overlay, allow the tunnel \
              itself, which the fix names.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        if !silence::never_arrived(facts, failure) {
            return None;
        }
        let passage = Passage::of(facts, failure);
        let is_only_possible = match (&passage, passage.doubt(facts, failure)) {
            (Passage::Swallowed(seen), _) if seen.is_callers => return None,
            (Passage::Swallowed(_), _) | (_, Some(Doubt::Agent(_, Lapse::DropsHidden(_)))) => true,
            (_, Some(_)) => return None,
            (_, None) => false,
        };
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
            hidden_on_caller: hidden_on_caller(facts, failure),
            passage,
        };
        if is_only_possible {
            return Some(Claim::possible(found));
        }
        let is_absent = found.passage.is_settled();
        Some(Claim::inferred(found).presence(match is_open {
            false if is_absent => Presence::Still,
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
        let has_left = !matches!(self.lost, Lost::Calls);
        let is_other = |port: &u16| scope.endpoints.iter().all(|at| at.address.port() != *port);
        let service_port = scope.service().map(|(.., port)| port).filter(is_other);
        let not = service_port.map(|port| format!(" (not {port}, which is only the Service's)"));
        let tunnels = self.tunnels.iter();
        let tunnels =
            tunnels.filter_map(|it| Some(format!("{} is {}", it.title(), it.outer_packets()?)));
        let instead = (!self.tunnels.is_empty()).then(|| {
            format!(
                "If pod traffic is tunnelled, allow the tunnel between the nodes instead ({}).",
                tunnels.collect::<Vec<_>>().join("; ")
            )
        });
        let walled = scope.with_unproven();
        let shared = Explanation::new(
            "Packets are lost between the API server and the webhooks' nodes: typically a security \
             group, NACL or cloud firewall.",
        )
        .advise(
            "Allow these connections. The ports are the pods' own. Pods' addresses change, so \
             allow the ranges that hold them:",
        )
        .open(walled.openings())
        .advise_if(instead.clone())
        .advise("A backend that nobody has called may be cut off too: --probe checks them all.");
        Explanation::new(format!(
            "Packets are {fate} between {from} and {nodes}: typically a security group, NACL or \
             cloud firewall."
        ))
        .inferred(Some(lost).filter(|_| !self.passage.is_settled()))
        .observed(self.silence(scope))
        .inferred(self.hidden_on_caller.iter().map(|it| format!("But {it}")))
        .advise(format!(
            "Allow {}{} from {} to {} on {}.",
            walled.tcp_ports(),
            not.unwrap_or_default(),
            walled.sources(),
            walled.addresses(),
            walled.all_nodes()
        ))
        .advise_if(instead)
        .shared_as("", shared)
        .inspect(
            "For the network team, capture both ends",
            Some(scope.capture()),
        )
        .last_seen(has_left.then(|| (Hop::CallerNode, "as it left".to_owned())))
    }
}

impl Dropped {
    /// What the webhook's node did not see.
    fn silence(&self, scope: &Scope) -> Option<String> {
        let (from, nodes) = (scope.callers(), scope.nodes());
        Some(match &self.passage {
            Passage::Absent { sent, watched } => {
                let sent = match sent {
                    Sent::Seen(packets) => format!("{} left {from}", count(*packets, "packet")),
                    Sent::Probe => "the API server's probe dialled the pod".to_owned(),
                    Sent::TimedOutCalls => "the API server counted calls that timed out".to_owned(),
                    Sent::Dial => format!("a dial from {from} went on"),
                };
                format!(
                    "The interface of {nodes} was watched for {}. Meanwhile {sent}, and nothing of \
                     that reached the interface",
                    span(*watched)
                )
            }
            Passage::Unwatched(why) => format!(
                "The agent on {nodes} saw the sockets and the kernel's drops for {}, and missed no \
                 packet. {}",
                scope.places(),
                interface::unwatched(why, &nodes)
            ),
            Passage::Swallowed(_) => return None,
        })
    }
}

/// A packet is seen to leave its socket, and not the caller's node.
fn hidden_on_caller(facts: &Facts, failure: &Failure) -> Option<Doubt> {
    let caller = failure.seen_on(&Side::Caller)?;
    let mut views = facts.wire.views.iter();
    let view = views.find(|view| view.node() == caller.node)?;
    hidden_drops(view, caller.began(), |kind| *kind != DatapathKind::Xdp)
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
        let shared = Explanation::new(
            "Packets reach the webhooks, and their replies are lost on the way back: typically a \
             stateless ACL or a missing return route.",
        )
        .advise("Allow the replies of these connections, to ports 1024-65535, and check the route back:")
        .open(scope.with_unproven().openings());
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
            scope.all_nodes()
        ))
        .shared_as("", shared)
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::{
            DatapathKind,
            Outcome::{PacketDropped, SynTimeout, SynackTimeout},
        },
    };

    #[test]
    fn a_watched_interface_settles_it_on_any_datapath_that_comes_after() {
        let scene = |kind| {
            Scene::new()
                .ago(4)
                .at_caller(SynTimeout)
                .hides_drops(kind)
                .armed(3)
        };
        (scene(DatapathKind::OpenVSwitch).sends())
            .is("broken dropped_in_network?")
            .says("watched for 3.0 s. Meanwhile 1 packet left cp");
        scene(DatapathKind::OpenVSwitch)
            .is("broken unexplained?")
            .says("none is known to have been sent");
        (scene(DatapathKind::Xdp).sends())
            .is("broken unexplained?")
            .or_else("lost_on_webhook_node");
    }

    #[test]
    fn an_agent_that_is_seconds_old_needs_only_to_know_that_packets_were_sent() {
        let fresh = || {
            Scene::new()
                .no_caller_agent()
                .timed_out(3)
                .counted_for_a_day()
                .ago(14)
                .installed()
        };
        fresh().armed(12).is("unknown unexplained?");
        (fresh().armed(12).ago(8).times_out_while_armed())
            .is("broken dropped_in_network?")
            .says("counted calls that timed out");
        // Its last SYN before the timeout may have come earlier, and the next has not come yet.
        (fresh().armed(3).ago(1).times_out_while_armed()).is("unknown unexplained?");
        // A slow handler's caller closes the connection.
        (fresh()
            .armed(12)
            .ago(8)
            .times_out_while_armed()
            .arrives("eth0"))
        .trail(|it| (it.was_handled, it.unhandled) = (true, Vec::new()))
        .is("unknown unexplained?");
        (fresh().armed(4).ago(4).probe_hangs())
            .is("broken dropped_in_network?")
            .says("probe dialled the pod");
    }

    #[test]
    fn under_ipvs_a_dial_is_known_to_go_on() {
        let scene = |ago| {
            Scene::new()
                .datapath(DatapathKind::Ipvs)
                .ago(ago)
                .untranslated(SynTimeout)
                .armed(5)
        };
        scene(7)
            .is("broken dropped_in_network?")
            .says("a dial from cp went on");
        scene(40)
            .is("broken dropped_in_network?")
            .says("was not watched");
    }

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
