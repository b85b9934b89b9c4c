//! The certificate that a failure is about, and the `caBundle` that it is held against.

use std::net::SocketAddr;

use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            certificates::{self, Defect, Served},
            reports::Detail,
            strangers::{self, Stranger},
        },
        failures::{failure::Failure, state::Presence},
        words::{date, list},
    },
    model::{CaBundle, Certificate, Endpoint, Symptom},
};

pub struct Chain {
    /// With where it is served, and what is wrong with it.
    pub leaf: Option<(SocketAddr, Certificate, Vec<Defect>)>,
    /// With the name of its webhook.
    pub bundle: Option<(String, CaBundle)>,
    /// The first that we can find ourselves.
    pub defect: Option<Defect>,
    /// The API server has accepted a certificate from there since.
    is_accepted: bool,
}

impl Chain {
    pub fn of(facts: &Facts, failure: &Failure) -> Self {
        let all = served(facts, failure);
        let shown = all.iter().find(|it| !it.defects.is_empty()).or(all.first());
        let mut specs = facts.objects.specs.iter();
        let spec = shown.and_then(|it| it.distrusted_by).or(specs.next());
        let of_bundles = || certificates::of_bundles(facts.objects, facts.now());
        let accepted = facts.timeline(failure.endpoint.as_ref()).last_handshake();
        Self {
            leaf: shown.map(|it| (it.address, it.leaf.clone(), it.defects.clone())),
            bundle: spec.map(|spec| (spec.webhook.name.clone(), spec.ca_bundle.clone())),
            defect: shown.map_or_else(of_bundles, |it| it.defects.first().copied()),
            is_accepted: accepted > Some(failure.time(facts)),
        }
    }

    /// What tells the `caBundle` from any other, and its name. Many authorities share a name.
    pub fn authority(&self) -> Option<(String, String)> {
        let (_, CaBundle::Certificates(roots)) = self.bundle.as_ref()? else {
            return None;
        };
        let key = serde_json::to_string(&roots.iter().map(|it| &it.der).collect::<Vec<_>>());
        Some((key.ok()?, list(roots.iter().map(|it| &it.subject))))
    }

    pub fn clues(&self) -> impl Iterator<Item = String> {
        self.leaf_clue().into_iter().chain(self.bundle_clue())
    }

    fn leaf_clue(&self) -> Option<String> {
        let (address, leaf, defects) = self.leaf.as_ref()?;
        let names = if leaf.names.is_empty() {
            "no name (only a common name)".to_owned()
        } else {
            list(&leaf.names)
        };
        let faults = list(defects.iter().map(|defect| match defect {
            Defect::Expired(_) | Defect::NotYetValid(_) => "the date",
            Defect::AuthorityOutOfDate => "its authority's date",
            Defect::Misnamed => "the name",
            Defect::Untrusted | Defect::NoBundle => "the caBundle",
            Defect::Unacceptable(_) => "Go's rules for a chain",
        }));
        let verdict = match (faults.is_empty(), self.is_accepted) {
            (false, _) => format!("it fails on {faults}"),
            (true, true) => "the API server accepts it now".to_owned(),
            (true, false) => "only a call can show whether the API server accepts it".to_owned(),
        };
        Some(format!(
            "{address} serves a certificate for {names}, issued by {}, valid from {} to {}: \
             {verdict}",
            leaf.issuer,
            date(leaf.not_before),
            date(leaf.not_after)
        ))
    }

    fn bundle_clue(&self) -> Option<String> {
        let (name, bundle) = self.bundle.as_ref()?;
        let holds = match bundle {
            CaBundle::NotChecked => return None,
            CaBundle::Empty => "is empty".to_owned(),
            CaBundle::Unreadable => {
                "holds no PEM certificate (is it base64-encoded twice?)".to_owned()
            }
            CaBundle::Certificates(roots) => {
                let roots = roots.iter();
                let roots =
                    roots.map(|it| format!("{} (until {})", it.subject, date(it.not_after)));
                format!("holds {}", list(roots))
            }
        };
        Some(format!("The caBundle of {name} {holds}"))
    }
}

fn served<'f>(facts: &'f Facts, failure: &Failure) -> Vec<&'f Served<'f>> {
    let suspects = failure.suspects(facts).into_iter();
    suspects.filter_map(|at| facts.served(at)).collect()
}

/// The endpoints that serve a defective chain, where others serve a sound one.
pub fn defective<'a>(facts: &Facts<'a>, failure: &'a Failure) -> Vec<&'a Endpoint> {
    let mut suspects = failure.suspects(facts);
    let all = suspects.len();
    suspects.retain(|at| facts.served(at).is_none_or(|it| !it.defects.is_empty()));
    suspects.truncate(if suspects.len() < all { all } else { 0 });
    suspects
}

/// The server that answers in the webhook's place, and whether that is certain.
pub fn stranger(facts: &Facts, failure: &Failure) -> Option<(Stranger, bool)> {
    let suspects = failure.suspects(facts);
    let by_chain = suspects.iter().find_map(|&at| {
        let served = facts
            .served(at)
            .filter(|it| it.defects.contains(&Defect::Misnamed))?;
        let is_kubelets = served.leaf.subject.contains("system:node:");
        let by_subject = is_kubelets.then_some((Stranger::Kubelet, true));
        by_subject.or_else(|| strangers::owner(&served.leaf.names, Some(at)))
    });
    let shares_port = suspects
        .iter()
        .any(|at| strangers::shares_kubelet_port(facts, at));
    let found = by_chain.or_else(|| match failure.detail(facts) {
        Detail::CertificateFor(names) => strangers::owner(&names, suspects.first().copied()),
        _ => {
            (shares_port && served(facts, failure).is_empty()).then_some((Stranger::Kubelet, false))
        }
    });
    found.filter(|_| failure.symptom.is_certificate())
}

/// Our own check does not overrule the API server's, so a sound chain only raises a doubt.
pub fn presence(facts: &Facts, failure: &Failure) -> Presence {
    let served = served(facts, failure);
    let is_certain = |defect: &Defect| *defect != Defect::NoBundle;
    let is_newer = |it: &&Served| it.leaf.not_before > failure.time(facts);
    if !failure.symptom.is_certificate() || served.is_empty() {
        Presence::Unknown
    } else if served.iter().any(|it| it.defects.iter().any(is_certain)) {
        Presence::Still
    } else if served.iter().all(|it| it.defects.is_empty())
        && (served.iter().all(is_newer)
            || failure.is_hearsay()
                && !failure.is_of_this_moment(facts)
                && !matches!(
                    failure.symptom,
                    Symptom::CertRejected | Symptom::CertUnacceptable
                ))
    {
        Presence::Doubtful
    } else {
        Presence::Unknown
    }
}
