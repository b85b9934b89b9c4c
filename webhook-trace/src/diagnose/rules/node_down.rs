//! The pods' node is not Ready.

use std::collections::BTreeSet;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::{Scope, words},
};
use crate::{
    diagnose::{
        facts::{backend::Facts, connections::DropKind, pods::is_node_down},
        failures::failure::Failure,
        words::{all, list},
    },
    model::{Cause, Hop, Side, Symptom},
};

pub struct NodeDown {
    nodes: Vec<String>,
    has_endpoints: bool,
}

impl Rule for NodeDown {
    const ENTRY: &Entry = &Entry {
        cause: Cause("node_down"),
        specificity: Specificity::Root,
        hop: Some(Hop::WebhookNode),
        section: Section::Objects,
        symptom: "`context deadline exceeded` or `no route to host`, and later `no endpoints \
                  available for service`.",
        known_by: "The node of the failing pods is not Ready, or no longer exists.",
        fix: "Bring the node back, or let the pods move. Spread the replicas over nodes.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let is_down = |node: &Option<String>| is_node_down(facts, node.as_ref());
        let has_endpoints = !facts.routable.is_empty();
        let found = |nodes: Vec<String>| {
            (!nodes.is_empty()).then_some(Self {
                nodes,
                has_endpoints,
            })
        };
        let is_lost = failure.symptom.is_timeout()
            || matches!(failure.symptom, Symptom::Unreachable | Symptom::Discarded);
        let discard = failure
            .connection()
            .and_then(|it| it.discard(&Side::Caller));
        let was_forbidden = discard.is_some_and(|it| DropKind::of(it) != DropKind::DeadEnd);
        if !has_endpoints
            && failure.endpoint.is_none()
            && (is_lost || failure.symptom == Symptom::NoEndpoints)
        {
            // Replacements that cannot be scheduled have no node.
            let placed = || facts.pods().iter().filter(|pod| pod.node.is_some());
            let nodes = placed().filter_map(|pod| pod.node.clone());
            let found =
                found(nodes.collect()).filter(|_| placed().all(|pod| is_down(&pod.node)))?;
            return Some(Claim::observed(found).presence(Presence::Still));
        }
        let mut down = failure.suspects(facts);
        down.retain(|at| at.pod.is_some() && is_down(&at.node));
        let found = found(down.iter().filter_map(|at| at.node.clone()).collect())?;
        // Pods can go on serving on a node whose kubelet has stopped.
        (is_lost && !failure.has_arrived() && !was_forbidden).then(|| {
            Claim::new(found, !failure.is_foreseen() || is_reported(facts, failure)).at(down)
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (nodes, first) = (list(&self.nodes), format!("node/{}", self.nodes[0]));
        let effect = if self.has_endpoints {
            format!("Calls to {} cannot be expected to arrive", scope.places())
        } else {
            format!(
                "That leaves the Service {} with no ready endpoint",
                scope.service_name()
            )
        };
        Explanation::new(format!(
            "The webhook's node {nodes} is not Ready. {effect}."
        ))
        .observed([format!(
            "The API server has {nodes} as not Ready, or has no such node"
        )])
        .inspect(
            "Bring the node or its kubelet back. Its conditions say what stopped",
            Some(words(&["kubectl", "describe", &first])),
        )
        .advise(
            "Otherwise its pods are replaced after five minutes, if another node has room. Run \
                 two replicas on different nodes.",
        )
        .shared(
            all(self.nodes.iter().collect::<BTreeSet<_>>()),
            format!("The webhooks' node {nodes} is not Ready."),
        )
    }
}

fn is_reported(facts: &Facts, failure: &Failure) -> bool {
    failure.report(facts).is_some() || facts.are_failures_rising()
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{RequestTimeout, SynTimeout},
    };

    #[test]
    fn the_node_is_blamed_and_not_the_readiness_probes() {
        (Scene::new().node_down().unready().is("broken node_down"))
            .says("describe node/worker1")
            .never("readiness probe");
        Scene::new()
            .node_down()
            .at_caller(SynTimeout)
            .is("broken node_down");
        (Scene::new()
            .node_down()
            .no_agents()
            .pasted("context deadline exceeded"))
        .is("broken node_down");
    }

    #[test]
    fn a_pod_may_serve_on_a_node_whose_kubelet_has_stopped() {
        Scene::new().node_down().is("at_risk node_down?");
        Scene::new()
            .node_down()
            .counted(9, &[])
            .answers()
            .is("healthy");
        Scene::new()
            .node_down()
            .on_both(RequestTimeout)
            .is("broken handler_slow");
    }
}
