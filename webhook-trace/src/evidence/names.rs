//! Which backends a user's NAME means.

use std::collections::BTreeSet;

use crate::model::{Backend, BackendEvidence, Destination, WebhookKind};

const MOST_SUGGESTED: usize = 3;
/// One wrong letter in three, at most.
const ALIKE: f64 = 0.66;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Part of a name, a namespace or a workload.
    Loose,
    Exact,
}

/// A workload fits only once the backend's pods are read.
pub fn fit(name: &str, facts: &BackendEvidence) -> Option<Fit> {
    if facts.backend.is_named(name) {
        return Some(Fit::Exact);
    }
    let name = name.trim().to_lowercase();
    let of_kind = (name.split_once('/')).and_then(|(kind, name)| fit_of_kind(kind, name, facts));
    let workloads = workloads(facts).map(|(_, name)| name);
    let mut all = exact_names(&facts.backend).chain(workloads);
    let is_part = !name.is_empty() && all.any(|whole| whole.to_lowercase().contains(&name));
    of_kind.or(is_part.then_some(Fit::Loose))
}

/// `kind` may be as kubectl prints it, such as `deployment.apps`, or as people type it.
fn fit_of_kind(kind: &str, name: &str, facts: &BackendEvidence) -> Option<Fit> {
    let defines = |kind| {
        let mut webhooks = facts.backend.webhooks.iter();
        (webhooks.any(|it| it.kind == kind && it.configuration == name)).then_some(Fit::Exact)
    };
    let owns = |kind| workloads(facts).any(|it| it == (kind, name));
    let service = service(&facts.backend);
    let kind = kind.split('.').next()?;
    let fits = match kind
        .strip_suffix('s')
        .filter(|it| it.len() > 2)
        .unwrap_or(kind)
    {
        "mutatingwebhookconfiguration" => return defines(WebhookKind::Mutating),
        "validatingwebhookconfiguration" => return defines(WebhookKind::Validating),
        "apiservice" => return defines(WebhookKind::ApiService),
        "customresourcedefinition" | "crd" => return defines(WebhookKind::Conversion),
        "namespace" | "ns" => service.is_some_and(|it| it.0 == name),
        "service" | "svc" => service.is_some_and(|it| it.1 == name),
        "pod" | "po" => {
            let endpoints = facts.backend.endpoints.iter().flat_map(|at| &at.pod);
            let pods = facts.pods.iter().flatten().map(|pod| &pod.name);
            endpoints.chain(pods).any(|pod| pod == name)
        }
        "deploy" => owns("deployment"),
        "ds" => owns("daemonset"),
        "sts" => owns("statefulset"),
        kind => owns(kind),
    };
    fits.then_some(Fit::Loose)
}

/// Its namespace and name.
pub fn service(backend: &Backend) -> Option<(&str, &str)> {
    match &backend.destination {
        Destination::Service {
            namespace, name, ..
        } => Some((namespace, name)),
        _ => None,
    }
}

fn workloads(facts: &BackendEvidence) -> impl Iterator<Item = (&str, &str)> {
    let pods = facts.pods.iter().flatten();
    pods.filter_map(|pod| pod.workload.as_ref()?.split_once('/'))
}

fn exact_names(backend: &Backend) -> impl Iterator<Item = &str> {
    let webhooks = backend.webhooks.iter();
    let webhooks = webhooks.flat_map(|it| [&it.configuration, &it.name]);
    webhooks.chain([&backend.name]).map(String::as_str)
}

/// What `name` may be a typo of, the likeliest first.
pub fn alike<'a>(name: &str, all: &[&'a BackendEvidence]) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let known = all.iter().flat_map(|&facts| {
        let parts = service(&facts.backend).into_iter().flat_map(<[_; 2]>::from);
        let workloads = workloads(facts).map(|(_, name)| name);
        exact_names(&facts.backend).chain(parts).chain(workloads)
    });
    let scored = known.collect::<BTreeSet<_>>().into_iter();
    let scored = scored.map(|it| (strsim::normalized_damerau_levenshtein(&name, it), it));
    let mut scored: Vec<_> = scored.filter(|(score, _)| *score >= ALIKE).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
        .into_iter()
        .take(MOST_SUGGESTED)
        .map(|(_, it)| it)
        .collect()
}

/// The exact names that `name` may have been meant as.
pub fn near<'a>(name: &str, all: &[&'a BackendEvidence]) -> Vec<&'a str> {
    let mut near = Vec::new();
    for meant in [name].into_iter().chain(alike(name, all)) {
        for facts in all.iter().filter(|facts| fit(meant, facts).is_some()) {
            let names = || exact_names(&facts.backend);
            let best = names().find(|it| it.contains(meant)).or(names().next());
            near.extend(best.filter(|it| !near.contains(it)));
        }
    }
    near.truncate(MOST_SUGGESTED);
    near
}
