//! Failures that follow from the present state, whether or not anybody has called.

use super::failure::{Failure, Source};
use crate::{
    diagnose::facts::{
        applications::Applications,
        backend::Facts,
        certificates::{self, Defect},
        listeners,
        pods::{self, Absence},
        route::{self, Routing, SpecialService},
        strangers,
    },
    model::{CaBundle, Endpoint, ServiceLookup, Symptom},
};

/// What makes every call fail, going by the objects alone.
pub fn impossible(facts: &Facts) -> Option<Symptom> {
    let specs = &facts.objects.specs;
    if !specs.is_empty() && specs.iter().all(|it| it.ca_bundle == CaBundle::Unreadable) {
        return Some(Symptom::UnreadableCaBundle);
    }
    let (.., port) = facts.service_name()?;
    let service = match &facts.objects.service {
        ServiceLookup::Unknown => return None,
        ServiceLookup::Missing => return Some(Symptom::ServiceMissing),
        ServiceLookup::Found(service) => service,
    };
    let fails_under = SpecialService::of(facts).map(SpecialService::fails_under);
    if fails_under.is_some() && fails_under == route::routing(facts) && !facts.has_only_worked() {
        Some(Symptom::Unusable)
    } else if service.external_name.is_some() {
        None
    } else if !service.ports.iter().any(|&(served, _)| served == port) {
        Some(Symptom::PortMissing)
    } else {
        (service.endpoints_known && facts.routable.is_empty()).then_some(Symptom::NoEndpoints)
    }
}

/// `failing` are the failures that are not known to be over. Their places need no foresight.
pub fn foresee(facts: &Facts, failing: &[&Failure]) -> Vec<Failure<'static>> {
    let is_failing = |endpoint: &Endpoint| {
        let mut places = failing.iter().filter_map(|it| it.endpoint.as_ref());
        places.any(|at| at.is_same(endpoint))
    };
    let applications = Applications::of(facts);
    let untried = facts.routable.iter().filter(|at| !is_failing(at));
    let foreseen = untried.filter_map(|endpoint| {
        let symptom = at_endpoint(facts, endpoint, applications.as_ref())?;
        Some(Failure::new(symptom, Some(endpoint), Source::Foreseen))
    });
    let mut foreseen: Vec<_> = foreseen.collect();
    if foreseen.is_empty() && failing.is_empty() {
        foreseen.extend(anywhere(facts).map(|it| Failure::new(it, None, Source::Foreseen)));
    }
    foreseen
}

fn at_endpoint(facts: &Facts, at: &Endpoint, all: Option<&Applications>) -> Option<Symptom> {
    let last_success = facts.timeline(Some(at)).last_success();
    let is_absent = matches!(
        pods::absence(facts, at),
        Some(Absence::Deleted | Absence::Moved(_))
    );
    let is_cut_off = pods::is_node_down(facts, at.node.as_ref()) && at.pod.is_some();
    let answers = facts.probe_passed(Some(at)) || facts.works_now(at);
    if (is_absent || is_cut_off) && !answers {
        return Some(Symptom::Unreachable);
    }
    // A call that worked with the same listeners was redirected in a way that we do not see.
    let is_redirected = last_success > listeners::last_change(facts, at);
    let lacks_port =
        listeners::current(facts, at).is_none() && all.is_some_and(|all| all.lacks_port(at));
    if (listeners::has_no_listener(facts, at) || lacks_port)
        && !is_redirected
        && !facts.probe_passed(Some(at))
    {
        return Some(Symptom::Refused);
    }
    match facts.served(at) {
        Some(served) => {
            let mut defects = served.defects.iter().copied();
            defects.find(|&it| counts(facts, it)).map(Defect::symptom)
        }
        None => (strangers::shares_kubelet_port(facts, at) && !seems_to_work(facts))
            .then_some(Symptom::CertNameMismatch),
    }
}

fn anywhere(facts: &Facts) -> Option<Symptom> {
    let is_headless = SpecialService::of(facts) == Some(SpecialService::Headless);
    if is_headless && route::routing(facts) != Some(Routing::Direct) && !facts.has_ever_worked() {
        return Some(Symptom::Unusable);
    }
    if route::proxy(facts).is_some() && !facts.has_ever_worked() {
        return Some(Symptom::Proxy);
    }
    let defect = certificates::of_bundles(facts.objects, facts.now());
    defect.filter(|&it| counts(facts, it)).map(Defect::symptom)
}

/// The API server's own roots may vouch for a certificate where the `caBundle` is empty.
fn counts(facts: &Facts, defect: Defect) -> bool {
    defect != Defect::NoBundle || !seems_to_work(facts)
}

fn seems_to_work(facts: &Facts) -> bool {
    facts.has_only_worked() || facts.timeline(None).last_success() >= Some(facts.start())
}
