//! Packets reach the webhook's node, and vanish there without a drop that the kernel reports.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
    shared::policies::Policies,
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            coverage::{Doubt, Lapse},
            pods::absence,
        },
        failures::{
            failure::Failure,
            passage::{Passage, Swallowed},
            silence,
        },
        words::count,
    },
    model::{Cause, Datapath, DatapathKind, Endpoint, Hop},
};

pub struct LostOnNode {
    seen: Option<Swallowed>,
    /// Those of the node that discard packets without a trace.
    datapaths: Vec<Datapath>,
    policies: Policies,
}

impl Rule for LostOnNode {
    const ENTRY: &Entry = &Entry {
        cause: Cause("lost_on_webhook_node"),
        specificity: Specificity::Broad,
        hop: Some(Hop::WebhookNode),
        section: Section::Network,
        symptom: "`context deadline exceeded`.",
        known_by: "While the agent was [armed](why.md#watching-the-interface), packets reached one \
                   of the node's devices, and neither a socket nor a drop followed. The last device \
                   that saw them is named.",
        fix: "No security group is at fault. Check the node's route to the pod, and the network \
              plugin's own datapath and policies.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        if !silence::never_arrived(facts, failure) {
            return None;
        }
        let found = |seen, at: &Endpoint| {
            let view = facts.wire.beside(at).map(|(view, _)| view);
            let datapaths = view.into_iter().flat_map(|it| &it.agent.status.datapaths);
            Self {
                seen,
                datapaths: datapaths.filter(|it| it.hides_drops).cloned().collect(),
                policies: Policies::of(facts, failure),
            }
        };
        match Passage::of(facts, failure) {
            Passage::Swallowed(seen) => {
                let at = seen.endpoint.clone();
                // A packet for a pod that has gone waits for its neighbour, and is dropped later.
                let has_pod = !silence::is_pod_unseen(facts, &at) && absence(facts, &at).is_none();
                let is_observed = seen.is_callers && has_pod;
                let claim = Claim::new(found(Some(seen), &at), is_observed);
                Some(claim.presence(Presence::Still).at([&at]))
            }
            passage => {
                let Doubt::Agent(node, Lapse::DropsHidden(_)) = passage.doubt(facts, failure)?
                else {
                    return None;
                };
                let is_there =
                    |at: &&Endpoint| facts.wire.beside(at).is_some_and(|it| it.0.node() == node);
                let at = failure.suspects(facts).into_iter().find(is_there)?;
                Some(Claim::possible(found(None, at)))
            }
        }
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (nodes, places) = (scope.nodes(), scope.places());
        let Some(seen) = &self.seen else {
            return Explanation::new(format!(
                "Packets reach {nodes}, and its own datapath discards them before they reach {places}."
            ));
        };
        let packets = count(seen.packets, if seen.is_dial { "SYN" } else { "segment" });
        let (source, node) = (seen.source, seen.endpoint.node.as_ref().unwrap_or(&nodes));
        let last = seen
            .device
            .as_ref()
            .map_or("as it left its socket".to_owned(), |it| format!("at {it}"));
        let whose =
            (!seen.is_callers).then(|| format!("{source} is not known to be the API server"));
        let hiding = self.datapaths.iter().map(|it| {
            let (kind, device) = (it.kind.title(), &it.device);
            format!("{node} has {kind} ({device}), which can discard packets unseen")
        });
        let has = |kind| self.datapaths.iter().any(|it| it.kind == kind);
        let ip = seen.endpoint.address.ip();
        let shared = Explanation::new(format!(
            "Packets reach {node}, and vanish there before they reach the pods. It is not a \
             security group."
        ))
        .advise(format!(
            "On {node}, check the routes to the pods, and the network plugin."
        ));
        Explanation::new(format!(
            "Packets reach {nodes}, and vanish there before they reach {places}. It is not a \
             security group."
        ))
        .observed([format!(
            "{packets} from {source} came to {node}, and neither a socket nor a drop followed. The \
             last was seen {last}"
        )])
        .inferred(whose)
        .observed(hiding.chain(self.policies.clue()))
        .advise(format!(
            "On {node}, check that `ip route get {ip}` leads to the pod, and that the network plugin \
             there is well."
        ))
        .advise_if(has(DatapathKind::OpenVSwitch).then(|| {
            format!(
                "Look for a flow that drops them (`ovs-ofctl dump-flows`). If a NetworkPolicy made \
                 it, allow {} from {}.",
                scope.tcp_ports(),
                scope.sources()
            )
        }))
        .shared_as(node, shared)
        .inspect("For proof, capture both ends", Some(scope.capture()))
        .last_seen(Some((Hop::WebhookNode, last)))
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::{DatapathKind, Outcome::SynTimeout},
    };

    fn hanging() -> Scene {
        Scene::new().ago(4).at_caller(SynTimeout).armed(3)
    }

    #[test]
    fn what_reaches_a_device_and_nothing_else_is_lost_on_the_node() {
        (hanging().sends().arrives("vxlan0"))
            .is("broken lost_on_webhook_node")
            .says("last was seen at vxlan0")
            .never("Allow TCP");
        (hanging().sends().arrives("eth0").trail(|it| {
            it.was_handled = true;
            it.unhandled.clear();
        }))
        .is("broken dropped_in_network?")
        .says("was not watched");
    }

    #[test]
    fn another_clients_packets_settle_nothing_where_the_caller_is_seen() {
        let strangers = |scene: Scene| {
            scene.arrives("eth0").trail(|it| {
                (it.caller, it.seq, it.connection) = ("10.9.9.9:1".parse().unwrap(), 99, None);
            })
        };
        strangers(hanging().sends())
            .is("broken dropped_in_network?")
            .says("other packets arrived");
        strangers(Scene::new().no_caller_agent().timed_out(3).armed(3))
            .is("broken lost_on_webhook_node?")
            .says("10.9.9.9 is not known to be the API server")
            .or_else("dropped_in_network");
    }

    #[test]
    fn an_agent_that_lost_packets_may_have_lost_the_socket() {
        (hanging()
            .sends()
            .arrives("eth0")
            .armed_worker(|it| it.lost = 1))
        .is("broken dropped_in_network?")
        .says("more than it could report");
    }

    #[test]
    fn unwatched_on_a_datapath_that_hides_drops_it_is_either() {
        let scene = || {
            Scene::new()
                .at_caller(SynTimeout)
                .hides_drops(DatapathKind::Tun)
        };
        scene()
            .is("broken unexplained?")
            .or_else("lost_on_webhook_node")
            .or_else("dropped_in_network")
            .says("why shop/webhook:443 --probe");
        (scene().refuses_arming("it is too old"))
            .is("broken unexplained?")
            .says("was not armed, as it is too old")
            .says("tcpdump -ni any")
            .never("--probe");
    }
}
