//! What a probe of the pods cannot show, and the diagnosis's facts can.

use jiff::SignedDuration;

use super::{
    objects::bundle,
    obstacle::Obstacle::{self, Hopeless, Pending},
    probes::{Difference, Untested},
};
use crate::{
    diagnose::{
        facts::{
            backend::Facts,
            certificates::Defect,
            listeners,
            route::{self, OTHER_PROXY, Routing, SpecialService},
            strangers::shares_kubelet_port,
        },
        words::place,
    },
    model::Symptom,
};

/// Counters outlive a configuration, so a new one gets this long to be given its `caBundle`.
const INJECTING: SignedDuration = SignedDuration::from_mins(2);

/// Returns notes on what was not checked.
pub fn check(facts: &Facts, untested: &[Untested]) -> Result<Vec<String>, Obstacle> {
    let name = &facts.backend.name;
    let mut specs = facts.objects.specs.iter();
    if let Some(spec) = specs.find(|spec| spec.is_available() == Some(false)) {
        return Err(Pending(format!(
            "the APIService {} to be Available",
            spec.webhook.name
        )));
    }
    if facts.are_failures_rising() {
        return Err(Pending(format!(
            "the API server's calls to {name} to stop failing"
        )));
    }
    let works_now = facts.counts.as_ref().is_some_and(|it| it.recent.worked > 0);
    let works = works_now || facts.has_only_worked();
    let is_new = (facts.created()).is_some_and(|it| facts.now().duration_since(it) < INJECTING);
    if let Some((_, lack)) =
        bundle(facts.objects, facts.now()).filter(|_| !works || (is_new && !works_now))
    {
        return Err(Pending(lack));
    }
    if !works {
        check_way(facts)?;
    }
    let own = untested.iter().filter(|it| it.backend == *name);
    own.map(|it| stand_in(facts, it, works)).collect()
}

/// What keeps calls from pods that answer.
fn check_way(facts: &Facts) -> Result<(), Obstacle> {
    let (name, routing) = (&facts.backend.name, route::routing(facts));
    let is_headless = SpecialService::of(facts) == Some(SpecialService::Headless);
    let is_left_out = facts
        .service()
        .is_some_and(|it| it.labels.contains_key(OTHER_PROXY));
    let on_kubelet_port = facts
        .routable
        .iter()
        .find(|at| shares_kubelet_port(facts, at));
    let cannot_tell = |why| {
        Hopeless(format!(
            "cannot tell whether {name} can be called: {why}, and no call has worked yet"
        ))
    };
    Err(match routing {
        _ if route::proxy(facts).is_some() => Pending(format!(
            "a call to {name} to work, or the API server's no_proxy to cover it"
        )),
        _ if let Some(at) = on_kubelet_port.filter(|at| facts.served(at).is_none()) => {
            Pending(format!("{} to leave the kubelet's port", place(at)))
        }
        Some(Routing::Direct) => return Ok(()),
        Some(Routing::ClusterIp) if is_headless => {
            Pending(format!("the Service of {name} to have a ClusterIP"))
        }
        None if is_headless => {
            cannot_tell("its Service is headless, which takes aggregator routing")
        }
        _ if is_left_out => cannot_tell("its Service has a label that makes kube-proxy ignore it"),
        _ => return Ok(()),
    })
}

/// Something else has to speak for an endpoint that the probe cannot test.
fn stand_in(facts: &Facts, untested: &Untested, works: bool) -> Result<String, Obstacle> {
    let (place, listens) = (
        place(&untested.endpoint),
        listeners::listens(facts, &untested.endpoint),
    );
    let why = match &untested.why {
        Difference::Family => "it dials the pod's address of the other family",
        Difference::Proxy => "the API server sends it to its HTTPS proxy",
        Difference::ClientCertificate(_) if works => "it has no client certificate",
        Difference::ClientCertificate(error) => {
            return Err(Pending(format!("{place} to answer: {error}")));
        }
    };
    let proof = match listens {
        _ if listeners::has_no_listener(facts, &untested.endpoint) => {
            return Err(Pending(format!("{place} to listen")));
        }
        _ if works => "Calls have worked",
        Some(true) => "An agent sees it listen",
        _ => {
            return Err(Hopeless(format!(
                "the probe cannot test {place}: {why}, and no call has worked yet"
            )));
        }
    };
    Ok(format!("the probe cannot test {place}: {why}. {proof}"))
}

/// The first reason for which the API server would refuse a certificate that is served.
pub fn certificate_defect(facts: &Facts) -> Option<String> {
    facts.routable.iter().find_map(|endpoint| {
        let mut defects = facts.served(endpoint)?.defects.iter();
        let defect = match defects.find(|it| **it != Defect::NoBundle)?.symptom() {
            Symptom::CertExpired => "is out of date",
            Symptom::CertNameMismatch => "is for another name",
            Symptom::CertUnacceptable => "breaks Go's rules for a chain",
            _ => "is not signed by the caBundle",
        };
        Some(format!("the certificate of {} {defect}", place(endpoint)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diagnose::{facts::wire, tests::scene::Scene},
        model::{CaBundle, ProxySettings},
    };

    /// `passes`, or the kind of obstacle.
    fn outcome(scene: &Scene, why: Option<Difference>) -> &'static str {
        let (evidence, objects) = (&scene.evidence, &scene.evidence.backends[0]);
        let wire = wire::by_backend(evidence)
            .into_values()
            .next()
            .unwrap_or_default();
        let (backend, endpoint) = (
            objects.backend.name.clone(),
            objects.backend.endpoints[0].clone(),
        );
        let untested = Vec::from_iter(why.map(|why| Untested {
            backend,
            endpoint,
            why,
        }));
        match check(&Facts::new(evidence, objects, wire), &untested) {
            Ok(_) => "passes",
            Err(Pending(_)) => "waits",
            Err(Hopeless(_)) => "cannot tell",
        }
    }

    #[test]
    fn what_may_not_be_callable_passes_only_once_calls_work() {
        let headless = |routing| {
            let scene = Scene::new().objects(|it| it.backend.service_addresses.clear());
            scene.cluster(|it| it.aggregator_routing = routing)
        };
        let proxy = ProxySettings {
            https_proxy: "http://a".into(),
            no_proxy: "10.0.0.0/8".into(),
        };
        for (scene, why, uncalled) in [
            (Scene::new(), None, "passes"),
            (headless(Some(true)), None, "passes"),
            (headless(Some(false)), None, "waits"),
            (headless(None), None, "cannot tell"),
            (
                Scene::new().cluster(|it| it.proxy = Some(proxy)),
                None,
                "waits",
            ),
            (
                Scene::new().objects(|it| it.specs[0].ca_bundle = CaBundle::Empty),
                None,
                "waits",
            ),
            (
                Scene::new().port(10250).pod(|it| it.host_network = true),
                None,
                "waits",
            ),
            (
                Scene::new(),
                Some((|| Difference::Family) as fn() -> _),
                "passes",
            ),
            (
                Scene::new().no_agents(),
                Some(|| Difference::Family),
                "cannot tell",
            ),
            (
                Scene::new().no_agents(),
                Some(|| Difference::Proxy),
                "cannot tell",
            ),
            (
                Scene::new(),
                Some(|| Difference::ClientCertificate(String::new())),
                "waits",
            ),
        ] {
            assert_eq!(outcome(&scene, why.map(|why| why())), uncalled);
            assert_eq!(
                outcome(&scene.counted(5, &[]), why.map(|why| why())),
                "passes"
            );
        }
    }

    #[test]
    fn calls_that_fail_now_outweigh_the_probe() {
        assert_eq!(outcome(&Scene::new().timed_out(3), None), "passes");
        assert_eq!(
            outcome(&Scene::new().timed_out(3).rising(0, 1), None),
            "waits"
        );
    }
}
