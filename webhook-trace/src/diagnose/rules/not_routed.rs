//! Nothing turns the ClusterIP into a pod's address.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::{Scope, words},
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            pods::first_ready,
            reports::Detail,
            route::{self, OTHER_PROXY, PROPAGATION, Routing},
            timeline::shift,
        },
        failures::{failure::Failure, silence},
        words::list,
    },
    model::{Cause, Hop, Side, Symptom},
};

pub struct NotRouted {
    sign: Sign,
    other_proxy: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Untranslated,
    /// As kube-proxy does for a Service that it takes to have no endpoint.
    Rejected,
    /// The error says that the ClusterIP is unreachable, as a router would.
    NoRoute,
    PodsAnswer {
        while_calls_fail: bool,
    },
}

impl Rule for NotRouted {
    const ENTRY: &Entry = &Entry {
        cause: Cause("service_not_routed"),
        specificity: Specificity::Specific,
        hop: Some(Hop::CallerNode),
        section: Section::Network,
        symptom: "`context deadline exceeded`, or a failed dial of the ClusterIP, while the pods \
                  are well.",
        known_by: "SYNs left the caller with the ClusterIP still on them, or its node rejects the \
                   ClusterIP although endpoints are ready. It is `inferred` where only the probe \
                   shows that the pods answer.",
        fix: "Check kube-proxy, or what replaces it, on the API server's node. Where none can run, \
              use `--enable-aggregator-routing`.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let has_ready = facts.routable.first().is_some_and(|at| at.ready);
        if failure.endpoint.is_some() || failure.has_arrived() || !has_ready {
            return None;
        }
        let sign = seen(facts, failure).or_else(|| by_probe(facts, failure));
        let sign = sign.or_else(|| by_error(facts, failure))?;
        let other_proxy = facts
            .service()
            .and_then(|it| it.labels.get(OTHER_PROXY).cloned());
        let is_observed = matches!(sign, Sign::Untranslated | Sign::Rejected);
        // A firewall that has just been opened looks the same.
        let presence = match sign {
            Sign::PodsAnswer {
                while_calls_fail: false,
            } if other_proxy.is_none() => Presence::Doubtful,
            _ => Presence::Unknown,
        };
        Some(Claim::new(Self { sign, other_proxy }, is_observed).presence(presence))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (callers, address) = (scope.callers(), list(&scope.backend.service_addresses));
        let explanation = match self.sign {
            Sign::Untranslated => Explanation::new(format!(
                "Nothing on {callers} translates the ClusterIP {address} to a pod's address."
            ))
            .observed(["The SYNs left with the ClusterIP still as their destination"]),
            Sign::Rejected => Explanation::new(format!(
                "{callers} rejects the ClusterIP {address}, although the Service has ready endpoints."
            )),
            Sign::NoRoute => Explanation::new(format!(
                "If nothing on {callers} translates the ClusterIP {address}, a router gives the \
                 same error."
            )),
            Sign::PodsAnswer { while_calls_fail } => Explanation::new(format!(
                "The API server reaches the pods directly, and its calls through the ClusterIP \
                 {address} {}.",
                if while_calls_fail {
                    "fail"
                } else {
                    "failed. Either nothing translates that address, or the fault has passed"
                }
            )),
        };
        if let Some(proxy) = &self.other_proxy {
            return explanation
                .observed([format!("The Service has the label {OTHER_PROXY}={proxy}")])
                .advise(format!(
                    "kube-proxy ignores a Service with the label {OTHER_PROXY}. Remove the label, \
                     or run {proxy} on {callers}."
                ))
                .needs(&[Repair::EditService]);
        }
        explanation
            .inspect(
                format!("Check that kube-proxy, or what replaces it, runs on {callers}, and read its log"),
                Some(words(&["kubectl", "-n", "kube-system", "get", "pods", "-o", "wide"])),
            )
            .advise(
                "Where none can run beside the API server, start the API server with \
                 --enable-aggregator-routing, so that it dials the pods itself.",
            )
            .shared(&callers, format!("Services' ClusterIPs do not lead to their pods on {callers}."))
    }
}

fn seen(facts: &Facts, failure: &Failure) -> Option<Sign> {
    let dial = failure.seen_on(&Side::Caller)?;
    let is_due = first_ready(facts).is_some_and(|ready| dial.began() >= shift(ready, PROPAGATION));
    if !route::is_cluster_ip(facts, dial.dialed) || route::sent_nothing(dial) {
        return None;
    }
    let is_in_view = route::would_see_translation(facts, dial);
    match (failure.symptom, failure.discard()) {
        (Symptom::Unreachable, Some(_)) if is_due => Some(Sign::Rejected),
        (Symptom::DialTimeout | Symptom::Refused, None) if is_in_view => Some(Sign::Untranslated),
        (_, None) if is_in_view && route::met_no_route(dial) => Some(Sign::Untranslated),
        (Symptom::Unreachable, None) if is_in_view && is_due => Some(Sign::Rejected),
        _ => None,
    }
}

fn by_error(facts: &Facts, failure: &Failure) -> Option<Sign> {
    let fits = failure.connection().is_none()
        && failure.detail(facts) == Detail::NoRoute
        && route::is_cluster_ip(facts, failure.report(facts)?.address);
    fits.then_some(Sign::NoRoute)
}

fn by_probe(facts: &Facts, failure: &Failure) -> Option<Sign> {
    let while_calls_fail = failure.is_of_this_moment(facts);
    let is_dial = match failure.symptom {
        Symptom::DialTimeout => true,
        // A Service that had no endpoint for a moment gives these too.
        Symptom::Refused | Symptom::Unreachable => while_calls_fail,
        Symptom::Timeout => silence::doubt(facts, failure).is_none(),
        _ => false,
    };
    let goes_by_cluster_ip = route::routing(facts) != Some(Routing::Direct)
        && route::proxy(facts).is_none()
        && !facts.backend.service_addresses.is_empty();
    let has_worked = facts.timeline(None).last_success() >= Some(facts.start());
    (is_dial && goes_by_cluster_ip && facts.probe_passed(None) && failure.discard().is_none())
        .then_some(Sign::PodsAnswer { while_calls_fail })
        .filter(|_| while_calls_fail || !has_worked)
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::{
            DatapathKind,
            Outcome::{SynTimeout, Unreachable},
        },
    };

    #[test]
    fn an_untranslated_syn_is_not_the_networks_fault_and_no_probe_heals_it() {
        let scene = || Scene::new().untranslated(SynTimeout);
        scene()
            .is("broken service_not_routed")
            .says("kube-proxy")
            .never("security group");
        scene().probe_passes().is("broken service_not_routed");
        scene().ago(2).answers().is("recovered service_not_routed");
    }

    #[test]
    fn ipvs_translates_out_of_sight() {
        let scene = || {
            Scene::new()
                .datapath(DatapathKind::Ipvs)
                .ago(4)
                .untranslated(SynTimeout)
        };
        scene().is("broken dropped_in_network?");
        scene().probe_passes().is("broken service_not_routed?");
    }

    #[test]
    fn kube_proxy_may_be_behind() {
        (Scene::new()
            .untranslated(Unreachable)
            .reason("NETFILTER_DROP"))
        .is("broken service_not_routed")
        .says("although the Service has ready endpoints");
    }

    #[test]
    fn with_no_agent_beside_the_api_server_the_probe_tells() {
        let scene = || Scene::new().no_caller_agent().timed_out(3).probe_passes();
        scene().rising(0, 1).is("broken service_not_routed?");
        scene()
            .is("unknown service_not_routed?")
            .says("or the fault has passed");
        (scene().cluster(|it| it.aggregator_routing = Some(true)))
            .is("recovered dropped_in_network?");
    }
}
