//! A failure that the evidence does not settle: what it may be, and what would tell.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::{Scope, words},
    shared::{
        chain::{self, Chain},
        hints::{Hint, is_unnamed},
        interface,
        policies::Policies,
    },
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            coverage::{Doubt, has_undecided_arrival},
            reports::Detail,
        },
        failures::{
            failure::{Failure, Source},
            passage::{Passage, Unwatched},
            silence,
        },
    },
    model::{Cause, Symptom},
};

pub struct Unexplained {
    symptom: Symptom,
    hint: Option<Hint>,
    was_sent: bool,
    path: Path,
    doubt: Option<Doubt>,
    unwatched: Option<Unwatched>,
    policies: Policies,
    chain: Option<Chain>,
    missing: Vec<Missing>,
}

/// What is known of the way to the pods.
#[derive(Clone, Copy, PartialEq)]
enum Path {
    ProbeFailed,
    ProbePassed,
    /// The probe's connection has arrived, and has no outcome yet.
    Undecided,
    NothingArrived,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Error,
    Probe,
    Agent,
    /// Its agent cannot be armed.
    Interface,
}

impl Rule for Unexplained {
    const ENTRY: &Entry = &Entry {
        cause: Cause("unexplained"),
        specificity: Specificity::Fallback,
        hop: None,
        section: Section::Handler,
        symptom: "Any.",
        known_by: "Calls fail, and the evidence does not settle why. The finding lists what it may be.",
        fix: "Add what the finding asks for: `--error`, `--probe`, or an agent on the node that it \
              names.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let (symptom, suspects) = (failure.symptom, failure.suspects(facts));
        let passage = Passage::of(facts, failure);
        let doubt = passage.doubt(facts, failure);
        let has_agent = suspects.iter().any(|at| facts.wire.beside(at).is_some());
        let unwatched = match passage {
            Passage::Unwatched(why) if has_agent && silence::never_arrived(facts, failure) => {
                Some(why)
            }
            _ => None,
        };
        let is_refused = matches!(unwatched, Some(Unwatched::Refused(..)));
        let path = match failure.source {
            Source::Probe(_) if suspects.iter().any(|at| has_undecided_arrival(facts, at)) => {
                Path::Undecided
            }
            Source::Probe(_) => Path::ProbeFailed,
            _ if facts.probe_passed(failure.endpoint.as_ref()) => Path::ProbePassed,
            _ if doubt.is_none() => Path::NothingArrived,
            _ => Path::Unknown,
        };
        let can_be_probed = facts.service_name().is_some()
            && (failure.connection().is_none() || (unwatched.is_some() && !is_refused));
        let is_unwatched =
            suspects.is_empty() || suspects.iter().any(|at| facts.wire.beside(at).is_none());
        let missing = [
            (facts.reports.is_empty() && !symptom.is_timeout()).then_some(Missing::Error),
            (facts.objects.probes.is_empty() && can_be_probed).then_some(Missing::Probe),
            (is_unwatched && !matches!(symptom, Symptom::Unavailable | Symptom::CutOff))
                .then_some(Missing::Agent),
            is_refused.then_some(Missing::Interface),
        ];
        let found = Self {
            symptom,
            hint: Hint::of(facts, failure),
            was_sent: failure.detail(facts) != Detail::NoConnection,
            path,
            doubt: doubt.filter(|_| !facts.evidence.agents.is_empty()),
            unwatched,
            policies: Policies::of(facts, failure),
            chain: symptom.is_certificate().then(|| Chain::of(facts, failure)),
            missing: missing.into_iter().flatten().collect(),
        };
        Some(Claim::inferred(found).presence(chain::presence(facts, failure)))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let plain = || Explanation::new(self.summary(&scope.places()));
        let mut explanation = (self.hint.map_or_else(plain, |hint| hint.explain(scope)))
            .observed(self.chain.iter().flat_map(Chain::clues));
        if self.hint.is_none()
            && (self.symptom.is_timeout() || self.symptom == Symptom::Unreachable)
        {
            let doubt = (self.doubt.as_ref())
                .map(|doubt| format!("Silence on the webhook's side proves nothing here: {doubt}"));
            let advice = match self.path {
                Path::ProbePassed => None,
                Path::Undecided => Some(
                    "Ask again in ten seconds, when that connection has an outcome.".to_owned(),
                ),
                _ if scope.endpoints.is_empty() && scope.service().is_some() => Some(format!(
                    "Check that the pods' own port, which is the Service's targetPort, is open to {}, \
                     in security groups and in NetworkPolicies.",
                    scope.sources()
                )),
                _ => Some(format!(
                    "Check that {} on {} is open to {}, in security groups and in NetworkPolicies.",
                    scope.tcp_ports(),
                    scope.all_nodes(),
                    scope.sources()
                )),
            };
            explanation = explanation
                .inferred(doubt)
                .observed(
                    (self.unwatched.iter()).map(|why| interface::unwatched(why, &scope.nodes())),
                )
                .observed(self.policies.clue())
                .advise_if(advice);
        }
        if is_unnamed(scope) {
            let command = words(&["webhook-trace", "why"]);
            return explanation.inspect(
                "With the cluster at hand, check every webhook",
                Some(command),
            );
        }
        for missing in &self.missing {
            explanation = match missing {
                Missing::Error => explanation.advise(
                    "The error's text tells these apart. Pass it with --error; under failurePolicy \
                     Ignore it is in the API server's log.",
                ),
                Missing::Probe => explanation.inspect(
                    "Have the API server dial the pods now",
                    Some(words(&[
                        "webhook-trace",
                        "why",
                        &scope.backend.name,
                        "--probe",
                    ])),
                ),
                Missing::Interface => explanation.advise(format!(
                    "To settle it, run `tcpdump -ni any` for TCP {} on {}, and repeat the write. \
                     If nothing comes, the packets are lost in the network.",
                    scope.ports(),
                    scope.nodes()
                )),
                Missing::Agent => explanation.advise(format!(
                    "Run the agent on {}, repeat the write, and ask again.",
                    scope.nodes()
                )),
            };
        }
        let is_worth_repeating = !self.missing.contains(&Missing::Agent)
            && (explanation.steps.is_empty() || self.symptom.is_timeout());
        explanation.advise_if(
            is_worth_repeating.then_some("Repeat the write, and ask again while it is failing."),
        )
    }
}

impl Unexplained {
    fn summary(&self, places: &str) -> String {
        let text = match (self.symptom, self.path) {
            (Symptom::DialTimeout | Symptom::RequestUnacked, _) => &format!(
                "Packets to {places} go unanswered, so it is not a slow handler. They are lost in \
                 the network, on that node, or on the way back."
            ),
            (Symptom::Timeout, _) if !self.was_sent => {
                "Calls time out before they have a connection, so the request is never sent. A \
                 security group or another firewall does that, and so does a stalled TLS handshake."
            }
            (Symptom::Timeout, Path::ProbeFailed | Path::Undecided) => &format!(
                "The probe of {places} goes unanswered, so it is not a slow handler. Either the pod \
                 stalls in the TLS handshake, or packets are lost on the way there or back."
            ),
            (Symptom::Timeout, Path::ProbePassed) => {
                "Calls timed out, and the pods can be reached now. That leaves a slow handler, an \
                 MTU hole, the way through the ClusterIP, or a fault that has passed."
            }
            (Symptom::Timeout, _) => {
                "Calls time out. A security group, a NetworkPolicy, an MTU hole and a slow handler \
                 all do that."
            }
            (Symptom::Unreachable, _) => &format!(
                "The dial to {places} is rejected with an error. A firewall, a missing route and a \
                 pod that has gone all do that."
            ),
            (Symptom::Refused, _) => {
                "A connection was refused, and not by the pods as they are now. The Service may \
                 have had no endpoint then, or a firewall rejects."
            }
            (Symptom::Cut, _) => {
                "The webhook's end closes the connection, either during the TLS handshake or with \
                 the request outstanding."
            }
            (Symptom::HandshakeFailure, _) => {
                "The webhook refuses the TLS handshake. It demands a client certificate, has no \
                 cipher suite in common with the API server, or has no certificate."
            }
            (Symptom::CertRejected, _) => &format!(
                "The API server rejected the certificate of {places}, and only its error says why."
            ),
            (Symptom::FailedAtOnce, Path::NothingArrived) => {
                "Calls fail at once, and no failure reaches the webhook's node. That is no silent \
                 drop: suspect a proxy, a tunnel that is down, an address that the control plane \
                 will not dial, or a firewall that rejects."
            }
            (Symptom::FailedAtOnce, _) => {
                "Calls fail before their timeout, as after a refusal, a rejected certificate or a \
                 proxy's error."
            }
            _ => "Calls fail, in a way that webhook-trace does not recognise.",
        };
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use crate::diagnose::tests::scene::Scene;

    #[test]
    fn asks_only_for_what_is_missing() {
        let timeout = || Scene::new().no_agents().pasted("context deadline exceeded");
        timeout()
            .is("broken unexplained?")
            .says("--probe --context=lab")
            .says("Run the agent on worker1");
        timeout()
            .probe_passes()
            .is("broken unexplained?")
            .never("why shop")
            .never("is open to");
    }
}
