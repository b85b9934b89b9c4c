//! What the user asked about.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::{
    Period,
    names::{self, Fit},
    pasted,
};
use crate::model::{Backend, BackendEvidence, PastedError, Subject};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub name: Option<String>,
    /// No loose match of `name` will do.
    pub is_exact: bool,
    pub namespace: Option<String>,
    pub errors: Vec<PastedError>,
    pub period: Period,
    /// Send the path probe, and fetch certificates whether or not one was rejected.
    pub probe: bool,
    pub aim: Aim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aim {
    #[default]
    Diagnosis,
    /// It needs every served certificate.
    Audit,
    /// It sends nothing to a webhook, and needs no conversion webhook.
    Chain,
}

impl Question {
    /// The indices of the backends that it is about. NAME narrows the errors down.
    pub fn picks(&self, all: &[&BackendEvidence]) -> BTreeSet<usize> {
        let within = (0..all.len()).filter(|&index| self.is_within(&all[index].backend));
        if let Some(name) = &self.name {
            let fits = within.filter_map(|index| Some((names::fit(name, all[index])?, index)));
            let fits: Vec<_> = fits.collect();
            let best = fits.iter().map(|(fit, _)| *fit).max();
            let wanted = if self.is_exact {
                Some(Fit::Exact)
            } else {
                best
            };
            let best = fits.into_iter().filter(|(fit, _)| Some(*fit) == wanted);
            best.map(|(_, index)| index).collect()
        } else if self.is_about_all() {
            within.collect()
        } else {
            let backends = || all.iter().map(|facts| &facts.backend);
            let about = self
                .errors
                .iter()
                .flat_map(|it| pasted::about(it, backends()));
            &about.collect::<BTreeSet<_>>() & &within.collect()
        }
    }

    /// Whether `-n` leaves this backend in.
    pub fn is_within(&self, backend: &Backend) -> bool {
        let own = names::service(backend).map(|(namespace, _)| namespace);
        self.namespace.is_none() || self.namespace.as_deref() == own
    }

    /// Neither a name nor an error says which webhook.
    pub fn is_about_all(&self) -> bool {
        self.name.is_none()
            && (self.errors.is_empty() || self.errors.iter().any(pasted::names_none))
    }

    /// Whether the CRDs are worth reading, given what the `others` define.
    pub fn may_be_about_conversion(&self, others: &[&BackendEvidence]) -> bool {
        let backends = || others.iter().map(|facts| &facts.backend);
        let may_be = |error: &PastedError| match error.subject {
            Subject::Conversion { .. } => true,
            Subject::Unnamed => self.name.is_none() && pasted::about(error, backends()).is_empty(),
            _ => false,
        };
        let is_open = |name: &String| {
            let mut picked = self.picks(others).into_iter();
            !picked.any(|index| names::fit(name, others[index]) == Some(Fit::Exact))
        };
        self.aim != Aim::Chain
            && (self.is_about_all()
                || self.errors.iter().any(may_be)
                || self.name.iter().any(is_open))
    }

    /// What was looked for, if the question is narrow enough for its absence to be a mistake.
    pub fn sought(&self) -> Option<String> {
        let name = (self.name.as_ref())
            .map(|name| format!("webhook, configuration or backend named {name:?}"));
        match &self.namespace {
            Some(namespace) => Some(format!(
                "{} in the namespace {namespace:?}",
                name.as_deref().unwrap_or("webhook's backend")
            )),
            None => name,
        }
    }

    /// A mistyped NAME must not pass for a quiet webhook. This is the error for picking none of `all`.
    pub fn not_found(&self, all: &[&BackendEvidence]) -> Option<anyhow::Error> {
        Some(anyhow!(
            "there is no {}.{}",
            self.sought()?,
            self.suggestion(all)
        ))
    }

    /// Sentences to follow a full stop.
    pub fn suggestion(&self, all: &[&BackendEvidence]) -> String {
        let name = self
            .name
            .as_deref()
            .or(self.namespace.as_deref())
            .unwrap_or_default();
        let elsewhere = all.iter().filter(|it| names::fit(name, it).is_some());
        let mut alike: Vec<_> = elsewhere
            .take(3)
            .map(|it| it.backend.name.as_str())
            .collect();
        if alike.is_empty() {
            alike = names::alike(name, all);
        }
        let guess = (!alike.is_empty()).then(|| format!(" Did you mean {}?", alike.join(" or ")));
        guess.unwrap_or_default() + " Leave the name out to see all that there are"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Destination, KnownFrom, PodFacts, Webhook, WebhookKind};

    /// As their charts name them.
    fn cluster() -> Vec<BackendEvidence> {
        let installed = [
            (
                "ingress-nginx",
                "ingress-nginx-controller-admission",
                "ingress-nginx-admission",
                "validate.nginx.ingress.kubernetes.io",
                "ingress-nginx-controller",
            ),
            (
                "kyverno",
                "kyverno-svc",
                "kyverno-resource-validating-webhook-cfg",
                "validate.kyverno.svc-fail",
                "kyverno-admission-controller",
            ),
            (
                "kyverno",
                "kyverno-cleanup-controller",
                "kyverno-cleanup-validating-webhook-cfg",
                "kyverno-cleanup-controller.kyverno.svc",
                "kyverno-cleanup-controller",
            ),
            (
                "istio-system",
                "istiod",
                "istio-validator-istio-system",
                "rev.validation.istio.io",
                "istiod",
            ),
            (
                "secrets",
                "vault-agent-injector-svc",
                "vault-agent-injector-cfg",
                "vault.hashicorp.com",
                "vault-agent-injector",
            ),
            ("shop", "hook", "vault", "a.shop.example", "cashier"),
        ];
        let backends = installed.map(|(namespace, name, configuration, webhook, workload)| {
            let (namespace, name, port) = (namespace.into(), name.into(), 443);
            let destination = Destination::Service {
                namespace,
                name,
                port,
            };
            let backend = Backend {
                webhooks: vec![Webhook {
                    kind: WebhookKind::Validating,
                    configuration: configuration.into(),
                    name: webhook.into(),
                    failure_policy: "Fail".into(),
                }],
                ..Backend::bare(destination)
            };
            let mut facts = BackendEvidence::new(backend, KnownFrom::Configuration);
            let workload = Some(format!("deployment/{workload}"));
            facts.pods = Some(vec![PodFacts {
                workload,
                ..PodFacts::default()
            }]);
            facts
        });
        backends.into()
    }

    fn named(name: &str) -> Question {
        Question {
            name: Some(name.into()),
            ..Question::default()
        }
    }

    #[test]
    fn an_exact_name_wins_and_any_part_will_do_otherwise() {
        let cluster = cluster();
        let all = Vec::from_iter(&cluster);
        for (name, picked, reads_crds) in [
            ("ingress-nginx", &[0][..], true),
            ("Kyverno", &[1, 2], true),
            ("istiod", &[3], true),
            ("vault", &[5], false),
            ("vault-agent", &[4], true),
            ("secrets", &[4], true),
            ("cashier", &[5], true),
            ("kyverno/kyverno-svc", &[1], false),
            ("deployment.apps/kyverno-admission-controller", &[1], true),
            ("deploy/istiod", &[3], true),
            ("statefulset/istiod", &[], true),
            ("svc/hook", &[5], true),
            ("ns/kyverno", &[1, 2], true),
            (
                "validatingwebhookconfiguration.admissionregistration.k8s.io/vault",
                &[5],
                false,
            ),
            ("mutatingwebhookconfigurations/vault", &[], true),
            ("", &[], true),
        ] {
            assert_eq!(Vec::from_iter(named(name).picks(&all)), picked, "{name}");
            assert_eq!(
                named(name).may_be_about_conversion(&all),
                reads_crds,
                "{name}"
            );
        }
        let namespace = Some("secrets".into());
        assert_eq!(
            Question {
                namespace,
                ..named("vault")
            }
            .picks(&all),
            [4].into()
        );
    }

    #[test]
    fn a_loose_name_or_a_typo_leads_to_the_right_one() {
        let cluster = cluster();
        let all = Vec::from_iter(&cluster);
        assert!(
            Question {
                is_exact: true,
                ..named("istiod")
            }
            .picks(&all)
            .is_empty()
        );
        assert_eq!(
            names::near("ingress-nginx", &all),
            ["ingress-nginx-admission"]
        );
        assert_eq!(
            names::near("ingres-ngnix", &all),
            ["ingress-nginx-admission"]
        );
        let error = |name| named(name).not_found(&all).unwrap().to_string();
        assert!(error("kyvreno").contains("Did you mean kyverno?"));
        assert!(!error("gatekeeper").contains("Did you mean"));
    }
}
