//! Tells backends that fail for one reason as one incident, with one fix.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    steps::{Gate, Step},
    words::count,
};
use crate::model::{BackendDiagnosis, Finding, FixStep, SharedCause};

/// More would bury the fix.
const MOST_WAYS_OUT: usize = 2;

type Member<'a> = (&'a BackendDiagnosis, &'a Finding);

pub fn find(backends: &[BackendDiagnosis], kubectl_flags: &[String]) -> Vec<SharedCause> {
    let mut groups = BTreeMap::<_, Vec<Member>>::new();
    for backend in backends {
        for finding in backend.findings.iter().filter(|it| it.is_current) {
            if let Some(sharing) = &finding.sharing {
                let key = (finding.cause, &sharing.key);
                groups.entry(key).or_default().push((backend, finding));
            }
        }
    }
    let groups = groups.into_values().filter(|members| members.len() > 1);
    let mut all: Vec<_> = groups.filter_map(|it| merge(&it, kubectl_flags)).collect();
    all.sort_by_key(|it| Reverse(it.backends.len()));
    all
}

fn merge(members: &[Member], kubectl_flags: &[String]) -> Option<SharedCause> {
    let findings = || members.iter().map(|(_, finding)| *finding);
    let mut fix = Vec::new();
    for step in findings().flat_map(|it| &it.sharing).flat_map(|it| &it.fix) {
        add(&mut fix, step);
    }
    let first = findings().next()?;
    fix.extend(ways_out(members, kubectl_flags));
    Some(SharedCause {
        cause: first.cause,
        basis: findings().map(|it| it.basis.clone()).max()?,
        backends: members.iter().map(|(it, _)| it.backend.clone()).collect(),
        summary: first.sharing.as_ref()?.summary.clone(),
        fix,
    })
}

/// Keeps the table in one piece, with one row for each source and port.
fn add(fix: &mut Vec<FixStep>, step: &FixStep) {
    let FixStep::Opening(new) = step else {
        return fix.extend((!fix.contains(step)).then(|| step.clone()));
    };
    let mut end = None;
    for (index, step) in fix.iter_mut().enumerate() {
        if let FixStep::Opening(row) = step {
            if (&row.sources, row.port) == (&new.sources, new.port) {
                return row.destinations.extend(&new.destinations);
            }
            end = Some(index + 1);
        }
    }
    fix.insert(end.unwrap_or(fix.len()), step.clone());
}

fn ways_out(members: &[Member], kubectl_flags: &[String]) -> Vec<FixStep> {
    let ways = members
        .iter()
        .map(|(backend, it)| (backend, FixStep::split(&it.fix).1));
    let ways: Vec<_> = ways.filter(|(_, steps)| !steps.is_empty()).collect();
    let most_urgent = ways.iter().min_by_key(|(it, _)| it.urgency());
    let Some((backend, _)) = most_urgent.filter(|_| ways.len() > MOST_WAYS_OUT) else {
        return ways.iter().flat_map(|(_, steps)| *steps).cloned().collect();
    };
    let gate = Gate {
        is_observed: false,
        is_current: false,
        kubectl_flags,
    };
    let command = ["webhook-trace", "why", &backend.backend].map(str::to_owned);
    let mut steps = gate.print(vec![Step::Inspect(String::new(), Some(command.into()))]);
    steps[0] = FixStep::WayOut(format!(
        "{} block writes. Asked by name, each has a patch that lets its writes through meanwhile:",
        count(ways.len(), "backend")
    ));
    steps
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::{diagnose, tests::scene::Scene},
        model::Outcome::{Refused, SynDropped, SynTimeout, TlsCertRejected},
    };

    fn shared(scene: &Scene) -> Vec<(&'static str, usize)> {
        let all = diagnose(&scene.evidence).shared_causes;
        all.iter()
            .map(|it| (it.cause.as_str(), it.backends.len()))
            .collect()
    }

    #[test]
    fn what_has_one_reason_is_one_incident() {
        let cases: [(fn() -> Scene, _); 5] = [
            (|| Scene::new().at_caller(SynTimeout), "dropped_in_network"),
            (|| Scene::new().node_down().unready(), "node_down"),
            (
                || Scene::new().untranslated(SynTimeout),
                "service_not_routed",
            ),
            (|| Scene::new().pasted("No agent available"), "tunnel_down"),
            (
                || {
                    Scene::new()
                        .fails(SynTimeout, SynDropped)
                        .reason("UDP_CSUM")
                },
                "dropped_on_webhook_node",
            ),
        ];
        for (scene, cause) in cases {
            assert_eq!(shared(&scene().beside("web", scene())), [(cause, 2)]);
        }
    }

    #[test]
    fn the_same_cause_for_separate_reasons_is_not() {
        let cases: [fn() -> Scene; 3] = [
            || Scene::new().listens(&[]).on_both(Refused),
            || {
                Scene::new()
                    .fails(SynTimeout, SynDropped)
                    .reason("NETFILTER_DROP")
                    .policy()
            },
            || Scene::new().ago(90).at_caller(SynTimeout).ago(30).answers(),
        ];
        for scene in cases {
            assert_eq!(shared(&scene().beside("web", scene())), []);
        }
    }

    #[test]
    fn an_authority_is_known_by_its_certificate_and_not_by_its_name() {
        let expired = || {
            let rejected = Scene::new().on_both(TlsCertRejected);
            rejected.serves(
                |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1),
                |it| {
                    it.subject_alt_names.push(rcgen::SanType::DnsName(
                        "webhook.web.svc".try_into().unwrap(),
                    ));
                },
            )
        };
        assert_eq!(shared(&expired().beside("web", expired())), []);
        let (one, mut twin) = (expired(), expired());
        twin.evidence = one.evidence.clone();
        assert_eq!(shared(&one.beside("web", twin)), [("cert_expired", 2)]);
    }

    #[test]
    fn a_firewalls_rules_are_complete() {
        let scene = || {
            let pods = (b'b'..b'h').map(|letter| format!("webhook-{}", letter as char));
            let scene = pods.fold(Scene::new(), |scene, name| scene.add_pod(&name));
            let api_servers = (1..=5).map(|host| [10, 0, 0, host].into()).collect();
            scene
                .cluster(|it| it.api_servers = api_servers)
                .at_caller(SynTimeout)
        };
        let diagnosis = diagnose(&scene().beside("web", scene()).evidence);
        for fix in [
            &diagnosis.shared_causes[0].fix,
            &diagnosis.backends[0].findings[0].fix,
        ] {
            let fix = serde_json::to_string(fix).unwrap();
            assert!(
                fix.contains("10.1.0.8") && fix.contains("10.0.0.5") && !fix.contains(" more"),
                "{fix}"
            );
        }
    }
}
