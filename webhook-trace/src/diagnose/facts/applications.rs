//! The programs that a Service selects, and which of them is the webhook.

use std::collections::BTreeMap;

use super::{
    backend::Facts,
    certificates::Defect,
    listeners::{declares, listens},
};
use crate::model::{Endpoint, Labels, PodFacts};

/// Labels that name an application, best first.
const NAMING: [&str; 6] = [
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
    "name",
    "app.kubernetes.io/component",
    "component",
];
/// Labels that change with a rollout or an upgrade.
const FLEETING: [&str; 5] = ["hash", "version", "chart", "generation", "pod-"];

pub type Member<'a> = (&'a Endpoint, &'a PodFacts);

/// The endpoints of a Service that selects several programs.
pub struct Applications<'a> {
    /// Empty if nothing tells which is the webhook.
    pub webhook: Vec<Member<'a>>,
    pub others: Vec<Member<'a>>,
    /// The webhook was seen to serve, and is not just a guess from names.
    pub is_proven: bool,
}

impl<'a> Applications<'a> {
    pub fn of(facts: &Facts<'a>) -> Option<Self> {
        let programs = programs(facts);
        if programs.len() < 2 {
            return None;
        }
        let best = |score: &dyn Fn(&Member) -> usize| {
            let scores = programs.iter().map(|it| it.iter().map(score).max());
            let scores: Vec<_> = scores.map(Option::unwrap_or_default).collect();
            let top = scores.iter().copied().max().filter(|&top| top > 0);
            (0..scores.len())
                .filter(|&index| Some(scores[index]) == top)
                .collect::<Vec<_>>()
        };
        let only = |score: &dyn Fn(&Member) -> usize| Some(best(score)).filter(|it| it.len() == 1);
        // Another operator may listen on the same port, but not with the webhook's certificate.
        let serving = best(&|(endpoint, _)| serves(facts, endpoint).into());
        let named = only(&|(_, pod)| shared_names(facts, pod))
            .or_else(|| only(&|(_, pod)| shared_prefix(facts, pod)));
        let accepting = only(&|(endpoint, _)| {
            (listens(facts, endpoint) == Some(true) || facts.probe_passed(Some(endpoint))).into()
        });
        let declaring = only(&|(endpoint, pod)| declares(pod, endpoint.address.port()).into());
        let is_proven = !serving.is_empty() || (named.is_some() && named == accepting);
        let chosen = Some(serving).filter(|serving| !serving.is_empty());
        let chosen = chosen.or(named).or(declaring).unwrap_or_default();
        let (mut webhook, mut others) = (Vec::new(), Vec::new());
        for (index, members) in programs.into_iter().enumerate() {
            let side = if chosen.contains(&index) {
                &mut webhook
            } else {
                &mut others
            };
            side.extend(members);
        }
        (!others.is_empty()).then_some(Self {
            webhook,
            others,
            is_proven,
        })
    }

    /// Whether `endpoint` is, or may be, another program's.
    pub fn is_foreign(&self, endpoint: &Endpoint) -> bool {
        self.others.iter().any(|(at, _)| at.is_same(endpoint))
    }

    /// Whether the objects alone say that `endpoint` will refuse: the webhook declares the port,
    /// and this pod does not.
    pub fn lacks_port(&self, endpoint: &Endpoint) -> bool {
        let has_port = |(at, pod): &Member| declares(pod, at.address.port());
        let mut others = self.others.iter();
        self.webhook.iter().any(has_port)
            && others.any(|member| member.0.is_same(endpoint) && !has_port(member))
    }

    /// As few lasting labels as set the webhook's pods apart from all the others.
    pub fn distinguishing(&self, facts: &Facts) -> Option<Labels> {
        let is_own = |pod: &&PodFacts| {
            self.webhook.iter().any(|(_, own)| {
                own.name == pod.name || (own.workload.is_some() && own.workload == pod.workload)
            })
        };
        let (own, mut others): (Vec<_>, Vec<_>) = facts.pods().iter().partition(is_own);
        let mut shared: Vec<_> = own.first()?.labels.iter().collect();
        shared.retain(|&(key, value)| {
            !FLEETING.iter().any(|word| key.contains(word))
                && own.iter().all(|pod| pod.labels.get(key) == Some(value))
        });
        let rank = |key| NAMING.iter().position(|naming| *naming == key);
        shared.sort_by_key(|(key, _)| rank(key.as_str()).unwrap_or(NAMING.len()));
        let mut extra = Labels::new();
        for (key, value) in shared {
            if others.iter().any(|pod| pod.labels.get(key) != Some(value)) {
                others.retain(|pod| pod.labels.get(key) == Some(value));
                extra.insert(key.clone(), value.clone());
            }
        }
        others.is_empty().then_some(extra)
    }
}

/// A canary of the webhook is the same program as the webhook.
fn programs<'a>(facts: &Facts<'a>) -> Vec<Vec<Member<'a>>> {
    let mut by_identity = BTreeMap::<_, Vec<_>>::new();
    let has_selector = facts.service().is_some_and(|it| !it.selector.is_empty());
    for endpoint in facts.backend.endpoints.iter().filter(|_| has_selector) {
        if let Some(pod) = facts.pod(endpoint) {
            let names = NAMING.map(|key| pod.labels.get(key));
            let is_named = names.iter().any(Option::is_some);
            // Within one workload even the image may change.
            let mut pods = facts.pods().iter();
            let first = pods.find(|it| it.workload.is_some() && it.workload == pod.workload);
            let workload = pod.workload.as_ref().filter(|_| !is_named);
            let identity = (names, &first.unwrap_or(pod).images, workload);
            let members = by_identity.entry(identity).or_default();
            members.push((endpoint, pod));
        }
    }
    by_identity.into_values().collect()
}

fn serves(facts: &Facts, endpoint: &Endpoint) -> bool {
    let mut specs = facts.objects.specs.iter();
    let is_checked = specs.any(|spec| spec.ca_bundle != crate::model::CaBundle::NotChecked);
    let has_the_name =
        (facts.served(endpoint)).is_some_and(|it| !it.defects.contains(&Defect::Misnamed));
    is_checked && (has_the_name || facts.timeline(Some(endpoint)).last_success().is_some())
}

/// How many of the labels that name the Service, and that it does not select by, the pod has too.
fn shared_names(facts: &Facts, pod: &PodFacts) -> usize {
    let is_shared = |key: &&str| {
        facts.service().is_some_and(|service| {
            let name = service.labels.get(*key);
            !service.selector.contains_key(*key) && name.is_some() && name == pod.labels.get(*key)
        })
    };
    NAMING.into_iter().filter(is_shared).count()
}

/// How many words the pod's name and the Service's begin with alike.
fn shared_prefix(facts: &Facts, pod: &PodFacts) -> usize {
    let service = facts.service_name().map_or("", |(_, name, _)| name);
    let words = pod.name.split('-').zip(service.split('-'));
    words.take_while(|(a, b)| a == b).count()
}
