//! The Service also selects pods that are not the webhook.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Account, Group, Rule, observed_if, refusal};
use crate::{
    diagnose::{
        case::Case,
        failure::{Failure, Source},
        words::{list, observed, selector},
    },
    model::{Basis, Cause, Endpoint, Labels, PodFacts, Symptom},
};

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

/// The endpoints of one program. A canary of the webhook is the same application as the webhook.
struct Application<'a> {
    members: Vec<(&'a Endpoint, &'a PodFacts)>,
}

impl Application<'_> {
    fn name(&self) -> String {
        list(self.members.iter().map(|(_, pod)| {
            pod.workload
                .clone()
                .unwrap_or_else(|| format!("pod/{}", pod.name))
        }))
    }

    fn has(&self, endpoint: &Endpoint) -> bool {
        self.members
            .iter()
            .any(|(member, _)| member.address == endpoint.address)
    }
}

fn applications<'a>(case: &Case<'a>) -> Vec<Application<'a>> {
    let mut by_identity = BTreeMap::<_, Vec<_>>::new();
    if case
        .service()
        .is_none_or(|service| service.selector.is_empty())
    {
        return Vec::new();
    }
    for endpoint in &case.backend.endpoints {
        if let Some(pod) = case.pod(endpoint) {
            let names = NAMING.map(|key| pod.labels.get(key));
            let is_named = names.iter().any(Option::is_some);
            // Within one workload even the image may change.
            let mut earlier = case
                .pods()
                .iter()
                .filter(|other| other.workload.is_some() && other.workload == pod.workload);
            let images = &earlier.next().unwrap_or(pod).images;
            let identity = (names, images, pod.workload.as_ref().filter(|_| !is_named));
            by_identity
                .entry(identity)
                .or_default()
                .push((endpoint, pod));
        }
    }
    by_identity
        .into_values()
        .map(|members| Application { members })
        .collect()
}

type Test<'a> = &'a dyn Fn(&Endpoint, &PodFacts) -> bool;

/// Which of several applications is the webhook, and whether one was seen to serve.
fn genuine(case: &Case, applications: &[Application]) -> Option<(usize, bool)> {
    let (_, service_name, _) = case.service_name()?;
    let service = case.service()?;
    let tests: [Test; 6] = [
        &|endpoint, _| case.wire.last_success(Some(endpoint.address)).is_some(),
        &|endpoint, _| case.probe_passed(Some(endpoint)),
        &|endpoint, _| refusal::listens(case, endpoint) == Some(true),
        &|endpoint, pod| {
            pod.ports
                .iter()
                .any(|(port, _)| *port == endpoint.address.port())
        },
        &|_, pod| {
            NAMING.iter().any(|&key| {
                !service.selector.contains_key(key)
                    && pod
                        .labels
                        .get(key)
                        .is_some_and(|name| service.labels.get(key) == Some(name))
            })
        },
        &|_, pod| pod.name.split('-').next() == service_name.split('-').next(),
    ];
    tests.iter().enumerate().find_map(|(rank, test)| {
        let passes = |&index: &usize| {
            applications[index]
                .members
                .iter()
                .any(|(endpoint, pod)| test(endpoint, pod))
        };
        // Another operator may listen on the same port, so only a call proves which one serves.
        let is_named = |index: usize| {
            let mut members = applications[index].members.iter();
            members.any(|(endpoint, pod)| tests[4..].iter().any(|test| test(endpoint, pod)))
        };
        match (0..applications.len()).filter(passes).collect::<Vec<_>>()[..] {
            [only] if rank == 0 || is_named(only) => Some((only, rank < 3)),
            _ => None,
        }
    })
}

/// Whether the objects alone mark `endpoint` as another program's: it does not declare the port,
/// and the webhook does.
pub(super) fn is_suspect(case: &Case, endpoint: &Endpoint) -> bool {
    let declares = |endpoint: &Endpoint, pod: &PodFacts| {
        pod.ports
            .iter()
            .any(|(port, _)| *port == endpoint.address.port())
    };
    if refusal::listens(case, endpoint).is_some()
        || case.pod(endpoint).is_none_or(|pod| declares(endpoint, pod))
    {
        return false;
    }
    let applications = applications(case);
    let mut others = applications
        .iter()
        .filter(|application| !application.has(endpoint));
    others.any(|application| {
        application
            .members
            .iter()
            .any(|(endpoint, pod)| declares(endpoint, pod))
    })
}

fn claims(case: &Case, failure: &Failure) -> Option<Basis> {
    // Another operator may have a server of its own on that port.
    let is_wrong_server = matches!(failure.symptom, Symptom::Refused | Symptom::NotTls)
        || failure.symptom.is_certificate();
    let applications = if is_wrong_server {
        applications(case)
    } else {
        Vec::new()
    };
    if applications.len() < 2 {
        return None;
    }
    let genuine = genuine(case, &applications);
    let Some(endpoint) = &failure.endpoint else {
        let all_listen = case
            .routable()
            .iter()
            .all(|endpoint| refusal::listens(case, endpoint) == Some(true));
        return (failure.symptom == Symptom::Refused && !all_listen).then_some(Basis::Inferred);
    };
    let (genuine, serves) = genuine?;
    let is_foreign = !applications[genuine].has(endpoint)
        && applications
            .iter()
            .any(|application| application.has(endpoint));
    let was_seen = !matches!(failure.source, Source::Pasted(_) | Source::Foreseen)
        || refusal::is_deaf(case, endpoint);
    (is_foreign && case.wire.last_success(Some(endpoint.address)).is_none())
        .then(|| observed_if(serves && was_seen))
}

pub static TOO_BROAD: Rule = Rule::new(Cause::SelectorTooBroad, claims, explain);

fn explain(case: &Case, _: &Group) -> Account {
    let mut others = applications(case);
    let selects = case
        .service()
        .map(|service| selector(&service.selector))
        .unwrap_or_default();
    let Some((index, serves)) = genuine(case, &others) else {
        return Account::new(format!(
            "The Service's selector {selects} matches several workloads: {}. Calls to those that \
             are not the webhook fail.",
            list(others.iter().map(Application::name))
        ))
        .fix(
            "Add a label to the selector that only the webhook's pods have. --probe shows which \
             they are:",
        )
        .then(case.kubectl(&["get", "pods", "-l", &selects, "--show-labels"]));
    };
    let webhook = others.remove(index);
    let foreign = others.iter().map(|other| {
        let pods = list(other.members.iter().map(|(_, pod)| &pod.name));
        observed(format!("{} is selected too, with {pods}", other.name()))
    });
    let strangers: usize = others.iter().map(|other| other.members.len()).sum();
    let role = if serves {
        "serves the webhook"
    } else {
        "seems to be the webhook"
    };
    let account = Account::new(format!(
        "The Service's selector {selects} also matches {}, so {strangers} of {} endpoints are not \
         the webhook. Only {} {role}.",
        list(others.iter().map(Application::name)),
        strangers + webhook.members.len(),
        webhook.name()
    ))
    .clues(foreign);
    let extra = distinguishing(case, &webhook).filter(|_| serves);
    let (Some(extra), Some((_, name, _))) = (extra, case.service_name()) else {
        return account.fix(format!(
            "Give the pods of {} a label of their own, and add it to the Service's selector.",
            webhook.name()
        ));
    };
    let body = json!({"spec": {"selector": extra}}).to_string();
    account
        .fix(format!(
            "Add {} to the selector, which then matches only {}. Change the chart too:",
            selector(&extra),
            webhook.name()
        ))
        .then(case.kubectl(&["patch", "service", name, "-p", &body]))
}

/// As few lasting labels as set the webhook's pods apart from all the others.
fn distinguishing(case: &Case, webhook: &Application) -> Option<Labels> {
    let (_, first) = webhook.members.first()?;
    let mut shared: Vec<_> = first.labels.iter().collect();
    shared.retain(|&(key, value)| {
        !FLEETING.iter().any(|word| key.contains(word))
            && webhook
                .members
                .iter()
                .all(|(_, pod)| pod.labels.get(key) == Some(value))
    });
    shared.sort_by_key(|(key, _)| {
        NAMING
            .iter()
            .position(|naming| naming == key)
            .unwrap_or(NAMING.len())
    });
    let is_own = |pod: &PodFacts| {
        webhook.members.iter().any(|(_, own)| {
            own.name == pod.name || (own.workload.is_some() && own.workload == pod.workload)
        })
    };
    let mut others: Vec<_> = case.pods().iter().filter(|pod| !is_own(pod)).collect();
    let mut extra = Labels::new();
    for (key, value) in shared {
        if others.iter().any(|pod| pod.labels.get(key) != Some(value)) {
            others.retain(|pod| pod.labels.get(key) == Some(value));
            extra.insert(key.clone(), value.clone());
        }
    }
    others.is_empty().then_some(extra)
}
