//! The API server rejects the certificate. The wire hides why, so the served chain is checked as
//! Go checks it: the date, then the name, then the signatures.

use jiff::Timestamp;
use x509_parser::error::X509Error;

use super::{Account, Group, Rule};
use crate::{
    diagnose::{
        case::Case,
        failure::{Failure, Source},
        words::{date, list, observed},
    },
    model::{Basis, CaBundle, Cause, Certificate, Clue, Endpoint, Outcome, Symptom, WebhookSpec},
};

/// Longer chains do not occur, and a served one may be a loop.
const LONGEST_CHAIN: usize = 6;

fn served<'a>(case: &Case<'a>, endpoint: &Endpoint) -> Option<&'a [Certificate]> {
    let served = case
        .facts
        .certificates
        .iter()
        .find(|served| served.endpoint == endpoint.address)?;
    (!served.chain.is_empty() && !case.is_gone(endpoint)).then_some(&served.chain)
}

pub fn is_in_question(case: &Case) -> bool {
    case.wire
        .events
        .iter()
        .any(|event| event.outcome == Outcome::TlsCertRejected)
        || case
            .facts
            .errors
            .iter()
            .any(|error| error.reason.symptom.is_certificate())
}

fn is_for(certificate: &Certificate, host: &str) -> bool {
    let parent = host.split_once('.').map(|(_, parent)| parent);
    certificate
        .names
        .iter()
        .any(|name| match name.strip_prefix("*.") {
            Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
            None => name.eq_ignore_ascii_case(host),
        })
}

/// An algorithm that we cannot verify gets the benefit of the doubt.
fn signed(certificate: &Certificate, by: &Certificate) -> bool {
    let parse = x509_parser::parse_x509_certificate;
    let (Ok((_, child)), Ok((_, parent))) = (parse(&certificate.der.0), parse(&by.der.0)) else {
        return false;
    };
    let may_sign = parent.is_ca() || parent.version().0 < 2;
    let verdict = || child.verify_signature(Some(parent.public_key()));
    certificate.issuer == by.subject
        && may_sign
        && matches!(
            verdict(),
            Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)
        )
}

/// Whether the chain leads to one of `roots`, through certificates that `usable` allows.
fn is_anchored(
    chain: &[Certificate],
    roots: &[Certificate],
    usable: impl Fn(&Certificate) -> bool,
) -> bool {
    let mut reached = vec![&chain[0]];
    for _ in 0..LONGEST_CHAIN {
        let is_root_of = |root: &Certificate| {
            usable(root)
                && reached
                    .iter()
                    .any(|link| link.der == root.der || signed(link, root))
        };
        if roots.iter().any(is_root_of) {
            return true;
        }
        reached = chain[1..]
            .iter()
            .filter(|parent| usable(parent) && reached.iter().any(|link| signed(link, parent)))
            .collect();
    }
    false
}

/// What one webhook's `caBundle` makes of the chain.
fn distrust(
    case: &Case,
    gate: &WebhookSpec,
    chain: &[Certificate],
    now: Timestamp,
) -> Option<Symptom> {
    match &gate.ca_bundle {
        CaBundle::NotChecked => None,
        // No public authority issues a certificate for a name in `.svc`.
        CaBundle::Empty => case.service_name().map(|_| Symptom::CertUntrusted),
        CaBundle::Certificates(roots)
            if is_anchored(chain, roots, |link| link.is_valid_at(now)) =>
        {
            None
        }
        CaBundle::Certificates(roots) if is_anchored(chain, roots, |_| true) => {
            Some(Symptom::CertExpired)
        }
        CaBundle::Unreadable | CaBundle::Certificates(_) => Some(Symptom::CertUntrusted),
    }
}

/// In the order in which the API server would meet them.
fn defects(case: &Case, chain: &[Certificate]) -> Vec<Symptom> {
    let gates = &case.facts.specs;
    if !gates.is_empty()
        && gates
            .iter()
            .all(|gate| gate.ca_bundle == CaBundle::NotChecked)
    {
        return Vec::new();
    }
    let is_misnamed = case
        .backend
        .destination
        .server_name()
        .is_some_and(|host| !is_for(&chain[0], &host));
    let defects = [
        (!chain[0].is_valid_at(case.now())).then_some(Symptom::CertExpired),
        is_misnamed.then_some(Symptom::CertNameMismatch),
        gates
            .iter()
            .find_map(|gate| distrust(case, gate, chain, case.now())),
    ];
    defects.into_iter().flatten().collect()
}

pub fn foresee(case: &Case, endpoint: &Endpoint) -> Option<Symptom> {
    defects(case, served(case, endpoint)?).first().copied()
}

/// What is wrong with the bundles themselves, whatever is served.
fn bundle_defect(case: &Case) -> Option<Symptom> {
    case.facts
        .specs
        .iter()
        .find_map(|gate| match &gate.ca_bundle {
            CaBundle::Empty => case.service_name().map(|_| Symptom::CertUntrusted),
            CaBundle::Unreadable => Some(Symptom::CertUntrusted),
            CaBundle::Certificates(roots)
                if !roots.iter().any(|root| root.is_valid_at(case.now())) =>
            {
                Some(Symptom::CertExpired)
            }
            _ => None,
        })
}

fn claims(case: &Case, failure: &Failure, defect: Symptom) -> Option<Basis> {
    let (found, basis) = match failure.symptom {
        Symptom::UnreadableCaBundle => (Symptom::CertUntrusted, Basis::Observed),
        Symptom::CertRejected => {
            let checked = failure
                .suspects(case)
                .into_iter()
                .find_map(|endpoint| foresee(case, endpoint));
            let mut reported = case.facts.errors.iter().map(|error| error.reason.symptom);
            let reported = reported
                .find(|&symptom| symptom.is_certificate() && symptom != Symptom::CertRejected);
            match checked.or(reported) {
                Some(found) => (found, Basis::Observed),
                None => (bundle_defect(case)?, Basis::Inferred),
            }
        }
        Symptom::FailedAtOnce if matches!(failure.source, Source::Counters) => {
            (bundle_defect(case)?, Basis::Inferred)
        }
        symptom => (symptom, Basis::Observed),
    };
    (found == defect).then_some(basis)
}

pub(super) fn present(case: &Case, failure: &Failure) -> Option<bool> {
    let chains: Option<Vec<_>> = failure
        .suspects(case)
        .into_iter()
        .map(|endpoint| served(case, endpoint))
        .collect();
    let chains = chains.filter(|chains| !chains.is_empty() && failure.symptom.is_certificate())?;
    let is_defective = chains.iter().any(|chain| !defects(case, chain).is_empty());
    // Go may object to what we do not check, so a clean chain alone does not end a rejection.
    let is_newer = |chain: &&[Certificate]| {
        failure
            .connection()
            .is_some_and(|connection| chain[0].not_before > connection.ended())
    };
    let was_named = failure.symptom != Symptom::CertRejected && !case.facts.specs.is_empty();
    (is_defective || was_named || chains.iter().all(is_newer)).then_some(is_defective)
}

pub(super) fn clues(case: &Case, group: &Group) -> Vec<Clue> {
    let chains: Vec<_> = group
        .endpoints
        .iter()
        .filter_map(|endpoint| Some((endpoint.address, served(case, endpoint)?)))
        .collect();
    let shown = chains
        .iter()
        .find(|(_, chain)| !defects(case, chain).is_empty())
        .or(chains.first());
    let leaf = shown.map(|(address, chain)| {
        let Certificate {
            issuer,
            names,
            not_before,
            not_after,
            ..
        } = &chain[0];
        let names = if names.is_empty() {
            "no name (only a common name)".to_owned()
        } else {
            list(names)
        };
        let faults = list(defects(case, chain).into_iter().map(|defect| match defect {
            Symptom::CertExpired => "the date",
            Symptom::CertNameMismatch => "the name",
            _ => "the caBundle",
        }));
        let verdict = if faults.is_empty() {
            "it passes our checks now".to_owned()
        } else {
            format!("it fails on {faults}")
        };
        observed(format!(
            "{address} serves a certificate for {names}, issued by {issuer}, valid from {} to {}: \
             {verdict}",
            date(*not_before),
            date(*not_after)
        ))
    });
    let mut gates = case.facts.specs.iter();
    let at_fault = shown.and_then(|(_, chain)| {
        gates
            .clone()
            .find(|gate| distrust(case, gate, chain, case.now()).is_some())
    });
    let bundle = at_fault.or(gates.next()).and_then(|gate| {
        let holds = match &gate.ca_bundle {
            CaBundle::NotChecked => return None,
            CaBundle::Empty => "is empty".to_owned(),
            CaBundle::Unreadable => {
                "holds no PEM certificate (is it base64-encoded twice?)".to_owned()
            }
            CaBundle::Certificates(roots) => {
                format!(
                    "holds {}",
                    list(roots.iter().map(|root| format!(
                        "{} (until {})",
                        root.subject,
                        date(root.not_after)
                    )))
                )
            }
        };
        Some(observed(format!(
            "The caBundle of {} {holds}",
            gate.webhook.name
        )))
    });
    leaf.into_iter().chain(bundle).collect()
}

const RESTART: &str =
    "If the Secret is already right, the pod still serves the old certificate: restart it.";

pub static EXPIRED: Rule = Rule::new(
    Cause::CertExpired,
    |case, failure| claims(case, failure, Symptom::CertExpired),
    |case, group| {
        let leaf = group
            .endpoints
            .iter()
            .filter_map(|endpoint| served(case, endpoint))
            .map(|chain| &chain[0])
            .find(|leaf| !leaf.is_valid_at(case.now()));
        let state = match leaf {
            Some(leaf) if leaf.not_after < case.now() => {
                format!("expired {}", case.ago(leaf.not_after))
            }
            Some(leaf) => format!("is not valid until {}", date(leaf.not_before)),
            None => "or its authority has expired, or is not valid yet".to_owned(),
        };
        Account::new(format!("The certificate of {} {state}.", group.places()))
            .clues(clues(case, group))
            .fix(
                "Renew it, and update the caBundle if the authority changes. If the dates look \
                 right, check the API server's clock.",
            )
            .fix(RESTART)
    },
)
.present(present);

pub static MISNAMED: Rule = Rule::new(
    Cause::CertNameMismatch,
    |case, failure| claims(case, failure, Symptom::CertNameMismatch),
    |case, group| {
        let host = case
            .backend
            .destination
            .server_name()
            .unwrap_or_else(|| "the name that is called".to_owned());
        Account::new(format!(
            "The certificate of {} is not for {host}.",
            group.places()
        ))
        .clues(clues(case, group))
        .fix(format!(
            "Issue it again with {host} among its subject alternative names."
        ))
        .fix(RESTART)
    },
)
.present(present);

pub static UNTRUSTED: Rule = Rule::new(
    Cause::CertUntrusted,
    |case, failure| claims(case, failure, Symptom::CertUntrusted),
    |case, group| {
        Account::new(format!(
            "The configuration's caBundle does not vouch for the certificate of {}.",
            group.places()
        ))
        .clues(clues(case, group))
        .fix(
            "Put the issuer's certificate into the caBundle. Where an injector or a Helm hook \
             does that, see why it has not run.",
        )
        .fix(
            "If the caBundle is the newer of the two, the pod still serves the old certificate: \
             restart it.",
        )
    },
)
.present(present);
