//! The API server rejects the certificate. The wire hides why, so the served chain is checked.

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
            certificates::{Defect, Flaw},
            reports::Detail,
        },
        failures::failure::{Failure, Source},
        words::date,
    },
    model::{CaBundle, Cause, Hop, Symptom},
};

const RESTART: &str =
    "If the Secret is already right, the pod still serves the old certificate: restart it.";
const REISSUE: &[Repair] = &[Repair::EditSecret, Repair::RestartPods];

/// Claims a rejection whose reason is `wanted`.
fn claim<R>(
    facts: &Facts,
    failure: &Failure,
    wanted: Symptom,
    rule: impl FnOnce(Chain) -> R,
) -> Option<Claim<R>> {
    let is_counted = matches!(failure.source, Source::Counters(_));
    let may_fit = failure.symptom.is_certificate()
        || failure.symptom == Symptom::UnreadableCaBundle
        || (failure.symptom == Symptom::FailedAtOnce && is_counted && !facts.has_ever_worked());
    let chain = may_fit.then(|| Chain::of(facts, failure))?;
    let found = chain.defect.map(Defect::symptom);
    let reported = failure.report(facts).map(|report| report.reason.symptom);
    let reported = reported.filter(|&it| it.is_certificate() && it != Symptom::CertRejected);
    let is_sure = match chain.defect {
        Some(Defect::NoBundle) => chain.leaf.is_some() && !failure.is_foreseen(),
        _ => chain.leaf.is_some() || failure.is_foreseen(),
    };
    let (symptom, is_observed) = match (failure.symptom, reported, found) {
        (Symptom::UnreadableCaBundle, ..) => (Symptom::CertUntrusted, true),
        // Go gives the flaws of a chain as a mere hint after "unknown authority".
        (_, Some(Symptom::CertUntrusted), Some(found @ Symptom::CertUnacceptable)) => (found, true),
        (Symptom::CertRejected, _, Some(found)) if chain.leaf.is_some() => (found, is_sure),
        (_, Some(reported), _) => (reported, true),
        (_, None, found) => (found?, is_sure && !is_counted),
    };
    // Another program's certificate is not the webhook's to mend.
    let is_own = chain::stranger(facts, failure).is_none() && !failure.may_be_foreign(facts);
    (symptom == wanted).then(|| {
        Claim::new(rule(chain), is_observed && is_own)
            .presence(chain::presence(facts, failure))
            .at(chain::defective(facts, failure))
    })
}

pub struct Expired {
    chain: Chain,
    is_early: bool,
}

impl Rule for Expired {
    const ENTRY: &Entry = &Entry {
        cause: Cause("cert_expired"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`x509: certificate has expired or is not yet valid`.",
        known_by: "The dates of the served chain, or of the `caBundle`.",
        fix: "Renew it, and restart the pod. If it is not valid yet, check the clocks.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        claim(facts, failure, Symptom::CertExpired, |chain| Self {
            is_early: matches!(chain.defect, Some(Defect::NotYetValid(_)))
                || failure.detail(facts) == Detail::NotYetValid,
            chain,
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let state = match self.chain.defect {
            Some(Defect::Expired(time)) => format!("expired {}", scope.ago(time)),
            Some(Defect::NotYetValid(time)) => format!("is not valid until {}", date(time)),
            Some(Defect::AuthorityOutOfDate) => "has an authority that is out of date".to_owned(),
            _ if self.is_early => "is not valid yet, by the API server's clock".to_owned(),
            _ => "or its authority has expired".to_owned(),
        };
        let explanation =
            Explanation::new(format!("The certificate of {} {state}.", scope.places()))
                .observed(self.chain.clues());
        if self.is_early {
            return explanation.advise(
                "Check the clocks of the API server's node and of the certificate's issuer. A new \
                 certificate would be just as early.",
            );
        }
        let advice = match self.chain.defect {
            Some(Defect::AuthorityOutOfDate) => {
                "Renew the authority, put it into the caBundle, and issue the certificate again."
            }
            _ => "Renew it, and update the caBundle if the authority changes.",
        };
        let explanation = explanation.advise(advice).advise(RESTART).needs(REISSUE);
        match self.chain.authority() {
            Some((key, name)) if self.chain.defect == Some(Defect::AuthorityOutOfDate) => {
                explanation.shared(
                    key,
                    format!("The certificates' authority, {name}, is out of date."),
                )
            }
            _ => explanation,
        }
    }
}

pub struct Misnamed(Chain);

impl Rule for Misnamed {
    const ENTRY: &Entry = &Entry {
        cause: Cause("cert_name_mismatch"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`x509: certificate is valid for A, not B`.",
        known_by: "The served certificate lacks `SERVICE.NAMESPACE.svc`, or the URL's host.",
        fix: "Issue it again with that name among its subject alternative names.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        claim(facts, failure, Symptom::CertNameMismatch, Self)
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let host = scope.backend.destination.server_name();
        let host = host.as_deref().unwrap_or("the name that is called");
        Explanation::new(format!(
            "The certificate of {} is not for {host}.",
            scope.places()
        ))
        .observed(self.0.clues())
        .advise(format!(
            "Issue it again with {host} among its subject alternative names."
        ))
        .advise(RESTART)
        .needs(REISSUE)
    }
}

pub struct Untrusted(Chain);

impl Rule for Untrusted {
    const ENTRY: &Entry = &Entry {
        cause: Cause("cert_untrusted"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`x509: certificate signed by unknown authority`.",
        known_by: "The chain that the pod really serves does not lead to the `caBundle`, or the \
                   bundle is empty or not PEM.",
        fix: "Put the issuer into the `caBundle`. If the Secret is already right, restart the pod.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        claim(facts, failure, Symptom::CertUntrusted, Self)
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let has_none = matches!(
            self.0.bundle,
            Some((_, CaBundle::Empty | CaBundle::Unreadable))
        );
        let explanation = Explanation::new(format!(
            "The configuration's caBundle does not vouch for the certificate of {}.",
            scope.places()
        ))
        .observed(self.0.clues())
        .advise(
            "Put the issuer's certificate into the caBundle. Where an injector or a Helm hook does \
             that, see why it has not run.",
        );
        if has_none {
            return explanation;
        }
        let explanation = explanation
            .advise(
                "If the caBundle is the newer of the two, the pod still serves the old \
                 certificate: restart it.",
            )
            .needs(&[Repair::RestartPods]);
        match self.0.authority() {
            Some((key, name)) => explanation.shared(
                key,
                format!("Their caBundles hold one authority, {name}, which does not vouch for the certificates that are served."),
            ),
            None => explanation,
        }
    }
}

pub struct Unacceptable {
    chain: Chain,
    flaw: Option<Flaw>,
}

impl Rule for Unacceptable {
    const ENTRY: &Entry = &Entry {
        cause: Cause("cert_unacceptable"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`x509: certificate signed by unknown authority (possibly because of …)`, or \
                  `incompatible key usage`.",
        known_by: "The chain leads to the `caBundle`, and has what Go refuses: SHA-1 or MD5, an \
                   issuer that may not sign, no `serverAuth`, or a broken constraint.",
        fix: "Issue the certificate, or its authority, again without that flaw.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        claim(facts, failure, Symptom::CertUnacceptable, |chain| Self {
            flaw: match (chain.defect, failure.detail(facts)) {
                (Some(Defect::Unacceptable(flaw)), _) | (_, Detail::Flaw(flaw)) => Some(flaw),
                _ => None,
            },
            chain,
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let new_authority = "put it into the caBundle, and issue the certificate from it";
        let (why, advice) = match self.flaw {
            Some(Flaw::Sha1) => (
                "it is signed with SHA-1",
                "Issue it again, signed with SHA-256".to_owned(),
            ),
            Some(Flaw::Md5) => (
                "it is signed with MD5",
                "Issue it again, signed with SHA-256".to_owned(),
            ),
            Some(Flaw::NotAnAuthority) => (
                "its issuer is not marked as an authority (CA:TRUE)",
                format!("Make an authority with CA:TRUE, {new_authority}"),
            ),
            Some(Flaw::NoKeyCertSign) => (
                "its issuer may not sign certificates (that takes CA:TRUE and the key usage keyCertSign)",
                format!("Make an authority with the key usage keyCertSign, {new_authority}"),
            ),
            Some(Flaw::NoServerAuth) => (
                "its extended key usage lacks serverAuth",
                "Issue it again with the extended key usage serverAuth".to_owned(),
            ),
            Some(Flaw::NameConstraint) => (
                "its authority's name constraints exclude the name that is called",
                format!("Pick an authority that may sign for that name, {new_authority}"),
            ),
            Some(Flaw::PathLength) => (
                "its chain is longer than an authority in it allows",
                "Issue it from an authority nearer to the root".to_owned(),
            ),
            None => (
                "it breaks one of Go's rules for certificates",
                "Issue it again without the flaw that the error names".to_owned(),
            ),
        };
        Explanation::new(format!(
            "The API server refuses the certificate of {}: {why}.",
            scope.places()
        ))
        .observed(self.chain.clues())
        .advise(advice + ".")
        .advise(RESTART)
        .needs(REISSUE)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        CertificateParams, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyUsagePurpose,
        NameConstraints, date_time_ymd,
    };

    use crate::{
        diagnose::tests::scene::Scene,
        model::{CaBundle, Outcome::TlsCertRejected},
    };

    type Edit = fn(&mut CertificateParams);
    const SOUND: Edit = |_| ();
    const EXPIRED: Edit = |it| it.not_after = date_time_ymd(2020, 1, 1);

    fn rejected(authority: Edit, leaf: Edit) -> Scene {
        Scene::new()
            .on_both(TlsCertRejected)
            .serves(authority, leaf)
    }

    #[test]
    fn the_chain_is_checked_as_go_checks_it() {
        let barred: Edit = |it| {
            it.name_constraints = Some(NameConstraints {
                permitted_subtrees: vec![GeneralSubtree::DnsName("example.com".into())],
                excluded_subtrees: Vec::new(),
            });
        };
        let cases: [(Edit, Edit, &str, &str); 8] = [
            (SOUND, EXPIRED, "cert_expired", "Renew it"),
            (EXPIRED, SOUND, "cert_expired", "Renew the authority"),
            (
                SOUND,
                |it| it.not_before = date_time_ymd(2090, 1, 1),
                "cert_expired",
                "clocks",
            ),
            (
                SOUND,
                |it| it.subject_alt_names.clear(),
                "cert_name_mismatch",
                "webhook.shop.svc",
            ),
            (
                |it| it.key_usages = vec![KeyUsagePurpose::CrlSign],
                SOUND,
                "cert_unacceptable",
                "keyCertSign",
            ),
            (
                |it| it.is_ca = IsCa::ExplicitNoCa,
                SOUND,
                "cert_unacceptable",
                "CA:TRUE",
            ),
            (
                SOUND,
                |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
                "cert_unacceptable",
                "serverAuth",
            ),
            (barred, SOUND, "cert_unacceptable", "name constraints"),
        ];
        for (authority, leaf, cause, says) in cases {
            rejected(authority, leaf)
                .is(&format!("broken {cause}"))
                .says(says);
            // Nobody has called, and the next call will fail.
            Scene::new()
                .serves(authority, leaf)
                .is(&format!("broken {cause}"));
        }
    }

    #[test]
    fn sha1_is_refused_from_kubernetes_1_24() {
        let chain = include_bytes!("../../../tests/certificates/sha1.pem");
        let scene = |version: &str| {
            Scene::new()
                .serves_pem(chain)
                .cluster(|it| it.version = Some(version.into()))
        };
        scene("v1.24.0")
            .is("broken cert_unacceptable")
            .says("SHA-1");
        scene("v1.23.17").is("idle");
    }

    #[test]
    fn another_authority_of_the_same_name_does_not_vouch() {
        let other = Scene::new()
            .serves(SOUND, SOUND)
            .evidence
            .backends
            .remove(0)
            .specs;
        rejected(SOUND, SOUND)
            .objects(|it| it.specs = other)
            .is("broken cert_untrusted");
    }

    #[test]
    fn our_own_check_does_not_overrule_the_api_server() {
        rejected(SOUND, SOUND)
            .is("broken unexplained?")
            .never("accepts it now");
        rejected(SOUND, SOUND)
            .ago(2)
            .answers()
            .is("recovered unexplained?")
            .says("accepts it now");
        let pasted = |error| Scene::new().serves(SOUND, SOUND).pasted(error);
        pasted("x509: certificate signed by unknown authority").is("unknown cert_untrusted");
        pasted("x509: certificate specifies an incompatible key usage")
            .is("broken cert_unacceptable")
            .says("serverAuth");
    }

    #[test]
    fn an_open_connection_outlives_the_certificate() {
        Scene::new()
            .serves(SOUND, EXPIRED)
            .answers()
            .is("at_risk cert_expired");
    }

    #[test]
    fn an_empty_bundle_means_the_systems_roots() {
        let empty = || Scene::new().objects(|it| it.specs[0].ca_bundle = CaBundle::Empty);
        empty().is("at_risk cert_untrusted?").never("restart");
        empty().counted(9, &[]).answers().is("healthy");
    }
}
