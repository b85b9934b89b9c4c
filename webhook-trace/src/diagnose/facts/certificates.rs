//! Checks a served chain as Go does: the dates, then the name, then the way to the `caBundle`.

use std::net::SocketAddr;

use jiff::Timestamp;
use x509_parser::{error::X509Error, extensions::GeneralName, prelude::X509Certificate};

use crate::model::{
    BackendEvidence, CaBundle, Certificate, Destination, Evidence, Symptom, WebhookSpec,
};

/// Go gives up after as many, and a served chain may be a loop.
const MOST_SIGNATURE_CHECKS: usize = 100;
/// Kubernetes 1.24 is the first that is built with a Go that refuses SHA-1.
const SHA1_REFUSED_SINCE: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    Expired(Timestamp),
    NotYetValid(Timestamp),
    AuthorityOutOfDate,
    Misnamed,
    Untrusted,
    /// The `caBundle` is empty, and the API server's own roots are out of our sight.
    NoBundle,
    Unacceptable(Flaw),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Sha1,
    Md5,
    NotAnAuthority,
    NoKeyCertSign,
    NoServerAuth,
    NameConstraint,
    PathLength,
}

impl Defect {
    pub fn symptom(self) -> Symptom {
        match self {
            Self::Expired(_) | Self::NotYetValid(_) | Self::AuthorityOutOfDate => {
                Symptom::CertExpired
            }
            Self::Misnamed => Symptom::CertNameMismatch,
            Self::Untrusted | Self::NoBundle => Symptom::CertUntrusted,
            Self::Unacceptable(_) => Symptom::CertUnacceptable,
        }
    }
}

pub struct Served<'a> {
    pub address: SocketAddr,
    pub leaf: &'a Certificate,
    /// In the order in which the API server would meet them.
    pub defects: Vec<Defect>,
    /// The first webhook whose `caBundle` does not vouch for it.
    pub distrusted_by: Option<&'a WebhookSpec>,
}

impl<'a> Served<'a> {
    pub fn check_all(evidence: &Evidence, objects: &'a BackendEvidence) -> Vec<Self> {
        let (destination, specs) = (&objects.backend.destination, &objects.specs);
        let minor = evidence.cluster.minor_version();
        let check = Check {
            now: evidence.time,
            host: destination.server_name(),
            refuses_sha1: minor.is_none_or(|minor| minor >= SHA1_REFUSED_SINCE),
        };
        let is_checked = |spec: &WebhookSpec| spec.ca_bundle != CaBundle::NotChecked;
        let is_checked = specs.is_empty() || specs.iter().any(is_checked);
        let served = objects.certificates.iter().filter_map(|served| {
            let leaf = served.chain.first()?;
            let distrust = specs.iter().find_map(|spec| {
                let defect = match &spec.ca_bundle {
                    CaBundle::Certificates(roots) => check.chain(&served.chain, roots),
                    bundle => bundle_defect(bundle, destination, check.now),
                };
                Some((spec, defect?))
            });
            let (distrusted_by, distrust) = distrust.unzip();
            let defects = [check.dates(leaf), check.name(leaf), distrust].into_iter();
            Some(Self {
                address: served.endpoint,
                leaf,
                defects: defects.flatten().filter(|_| is_checked).collect(),
                distrusted_by,
            })
        });
        served.collect()
    }
}

/// The first defect of the backend's bundles.
pub fn of_bundles(objects: &BackendEvidence, now: Timestamp) -> Option<Defect> {
    let (mut specs, to) = (objects.specs.iter(), &objects.backend.destination);
    specs.find_map(|spec| bundle_defect(&spec.ca_bundle, to, now))
}

/// What is wrong with a bundle itself, whatever is served.
pub fn bundle_defect(bundle: &CaBundle, to: &Destination, now: Timestamp) -> Option<Defect> {
    match bundle {
        // No public authority issues a certificate for a name in `.svc`.
        CaBundle::Empty => (matches!(to, Destination::Service { .. }) && !to.is_api_server())
            .then_some(Defect::NoBundle),
        CaBundle::Unreadable => Some(Defect::Untrusted),
        CaBundle::Certificates(roots) if !roots.iter().any(|root| root.is_valid_at(now)) => {
            Some(Defect::AuthorityOutOfDate)
        }
        CaBundle::Certificates(_) | CaBundle::NotChecked => None,
    }
}

struct Check {
    now: Timestamp,
    host: Option<String>,
    refuses_sha1: bool,
}

impl Check {
    fn dates(&self, leaf: &Certificate) -> Option<Defect> {
        if self.now < leaf.not_before {
            Some(Defect::NotYetValid(leaf.not_before))
        } else {
            (self.now > leaf.not_after).then_some(Defect::Expired(leaf.not_after))
        }
    }

    fn name(&self, leaf: &Certificate) -> Option<Defect> {
        let host = self.host.as_ref()?;
        let parent = host.split_once('.').map(|(_, parent)| parent);
        let fits = |name: &String| match name.strip_prefix("*.") {
            Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
            None => name.eq_ignore_ascii_case(host),
        };
        (!leaf.names.iter().any(fits)).then_some(Defect::Misnamed)
    }

    /// One sound way from the leaf to a root is enough.
    fn chain(&self, chain: &[Certificate], roots: &[Certificate]) -> Option<Defect> {
        let (mut open, mut defect, mut checks) = (vec![vec![&chain[0]]], None, 0);
        while let Some(path) = open.pop() {
            let top = path[path.len() - 1];
            if roots.iter().any(|root| root.der == top.der) {
                defect = defect.or(Some(self.path(&path)?));
                continue;
            }
            let parents = roots.iter().chain(&chain[1..]);
            for parent in parents.filter(|it| it.subject == top.issuer && !path.contains(it)) {
                checks += 1;
                if checks <= MOST_SIGNATURE_CHECKS && is_signed(top, parent) {
                    open.push([&path[..], &[parent]].concat());
                }
            }
        }
        defect.or(Some(Defect::Untrusted))
    }

    /// `path` leads from the leaf to a root.
    fn path(&self, path: &[&Certificate]) -> Option<Defect> {
        if path[1..].iter().any(|link| !link.is_valid_at(self.now)) {
            return Some(Defect::AuthorityOutOfDate);
        }
        let links: Vec<_> = path.iter().filter_map(|link| parse(link)).collect();
        let flaw = links.iter().enumerate().find_map(|(depth, link)| {
            let is_root = depth + 1 == links.len();
            let usage = link.extended_key_usage().ok().flatten();
            let serves = usage.is_none_or(|usage| usage.value.any || usage.value.server_auth);
            (self.weak_signature(link).filter(|_| !is_root))
                .or_else(|| self.authority(link, depth.checked_sub(1)?))
                .or((!serves).then_some(Flaw::NoServerAuth))
        });
        flaw.map(Defect::Unacceptable)
    }

    fn weak_signature(&self, link: &X509Certificate) -> Option<Flaw> {
        match link.signature_algorithm.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.4" => Some(Flaw::Md5),
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" | "1.2.840.10045.4.1" => {
                self.refuses_sha1.then_some(Flaw::Sha1)
            }
            _ => None,
        }
    }

    /// `below` is how many intermediates stand between this authority and the leaf.
    fn authority(&self, link: &X509Certificate, below: usize) -> Option<Flaw> {
        let usage = link.key_usage().ok().flatten();
        let constraints = link.basic_constraints().ok().flatten();
        let longest = constraints.and_then(|it| it.value.path_len_constraint);
        if !link.is_ca() && link.version().0 >= 2 {
            Some(Flaw::NotAnAuthority)
        } else if usage.is_some_and(|it| it.value.flags != 0 && !it.value.key_cert_sign()) {
            Some(Flaw::NoKeyCertSign)
        } else if longest.is_some_and(|longest| below > longest as usize) {
            Some(Flaw::PathLength)
        } else {
            self.is_barred(link).then_some(Flaw::NameConstraint)
        }
    }

    fn is_barred(&self, authority: &X509Certificate) -> bool {
        let (Ok(Some(names)), Some(host)) = (authority.name_constraints(), &self.host) else {
            return false;
        };
        let host = format!(".{}", host.to_lowercase());
        let [permitted, excluded] = [
            &names.value.permitted_subtrees,
            &names.value.excluded_subtrees,
        ]
        .map(|trees| {
            let within = trees.iter().flatten().filter_map(|tree| match tree.base {
                GeneralName::DNSName(domain) => {
                    let domain = domain.trim_start_matches('.').to_lowercase();
                    Some(domain.is_empty() || host.ends_with(&format!(".{domain}")))
                }
                _ => None,
            });
            within.reduce(|a, b| a || b)
        });
        permitted == Some(false) || excluded == Some(true)
    }
}

fn parse(certificate: &Certificate) -> Option<X509Certificate<'_>> {
    let parsed = x509_parser::parse_x509_certificate(&certificate.der.0);
    parsed.ok().map(|(_, parsed)| parsed)
}

/// An algorithm that we cannot verify gets the benefit of the doubt.
fn is_signed(child: &Certificate, parent: &Certificate) -> bool {
    parse(child)
        .zip(parse(parent))
        .is_some_and(|(child, parent)| {
            matches!(
                child.verify_signature(Some(parent.public_key())),
                Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)
            )
        })
}
