//! Something other than the webhook owns the port.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
    shared::chain::{self, Chain},
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            strangers::{KUBELET_PORT, Stranger},
        },
        failures::failure::Failure,
    },
    model::{Cause, Hop},
};

pub struct WrongServer {
    stranger: Stranger,
    chain: Chain,
}

impl Rule for WrongServer {
    const ENTRY: &Entry = &Entry {
        cause: Cause("wrong_server"),
        specificity: Specificity::Root,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`x509: certificate is valid for` a node's name or `ingress.local`.",
        known_by: "The certificate is the kubelet's or an ingress controller's. It is `inferred` \
                   where a pod on Fargate or on the host network merely uses port 10250.",
        fix: "Move the webhook to a free port, or point the Service at the webhook's own port. A \
              new certificate does not help.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let (stranger, is_certain) = chain::stranger(facts, failure)?;
        let chain = Chain::of(facts, failure);
        Some(
            Claim::new(Self { stranger, chain }, is_certain)
                .presence(chain::presence(facts, failure)),
        )
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let whom = match scope.endpoints[..] {
            [] => "the call".to_owned(),
            _ => format!("for {}", scope.places()),
        };
        let is = if scope.is_observed {
            "is"
        } else {
            "seems to be"
        };
        let explanation = |who| {
            Explanation::new(format!(
                "What answers {whom} {is} {who}, and not the webhook."
            ))
            .observed(self.chain.clues().take(self.chain.leaf.iter().count()))
        };
        match self.stranger {
            Stranger::Kubelet => explanation("the kubelet")
                .inferred([format!(
                    "On Fargate and on the host network a pod shares its address with the kubelet, \
                     which has port {KUBELET_PORT}"
                )])
                .advise(
                    "Move the webhook and the Service's targetPort from 10250 to a free port, such as 10260, \
                     and allow that port from the control plane. A new certificate does not help.",
                )
                .needs(&[Repair::EditWorkload, Repair::EditService]),
            Stranger::IngressController => explanation("an ingress controller's HTTPS port")
                .advise(
                    "Point the Service's targetPort, or the URL, at the webhook's own port. A new \
                     certificate does not help.",
                )
                .needs(&[Repair::EditService]),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::tests::scene::Scene, model::Outcome::TlsCertRejected};

    const NODE: &str = "ip-10-1-0-2.eu-west-1.compute.internal";

    fn valid_for(scene: Scene, name: &str) -> Scene {
        scene.no_agents().pasted(&format!(
            "x509: certificate is valid for {name}, not webhook.shop.svc"
        ))
    }

    #[test]
    fn a_nodes_certificate_on_10250_is_the_kubelets() {
        valid_for(Scene::new().port(10250), NODE)
            .is("broken wrong_server")
            .never("Issue it again");
        (Scene::new().port(10250).on_both(TlsCertRejected))
            .serves(
                |_| (),
                |it| {
                    it.subject_alt_names =
                        vec![rcgen::SanType::DnsName("worker1".try_into().unwrap())];
                },
            )
            .is("broken wrong_server");
        valid_for(Scene::new(), "ingress.local").is("broken wrong_server");
    }

    #[test]
    fn a_webhook_may_have_that_port_or_such_a_name_itself() {
        valid_for(Scene::new().port(10250), "webhook.old.svc").is("broken cert_name_mismatch");
        valid_for(Scene::new(), NODE).is("broken cert_name_mismatch");
        Scene::new().port(10250).is("idle");
    }

    #[test]
    fn on_fargate_the_objects_alone_raise_the_suspicion() {
        let on_fargate = || {
            let scene = Scene::new().no_agents().port(10250);
            scene.objects(|it| it.backend.endpoints[0].node = Some(format!("fargate-{NODE}")))
        };
        on_fargate().is("at_risk wrong_server?");
        on_fargate()
            .counted(0, &[(503, 2)])
            .is("broken wrong_server?");
    }
}
