//! On evidence that was saved from the demo's five incidents.

use jiff::SignedDuration;

use super::diagnose;
use crate::{
    evidence::file::tests::sample,
    model::{Cause, Evidence, Status},
};

fn verdict(evidence: &Evidence, name: &str) -> (Status, Vec<Cause>) {
    let mut backends = diagnose(evidence).backends.into_iter();
    let backend = backends
        .find(|backend| backend.backend.starts_with(name))
        .unwrap();
    let causes = backend.findings.into_iter().map(|finding| finding.cause);
    (backend.status, causes.collect())
}

#[test]
fn names_the_five_incidents_with_and_without_the_control_plane() {
    let mut managed = sample();
    managed.agents.retain(|agent| !agent.status.runs_api_server);
    for evidence in [sample(), managed] {
        for (name, status, causes) in [
            ("cert-manager", Status::Healthy, &[][..]),
            ("tyk", Status::Degraded, &[Cause::SelectorTooBroad]),
            (
                "load-balancer",
                Status::Broken,
                &[Cause::ReadyBeforeListening],
            ),
            (
                "app-mesh",
                Status::Recovered,
                &[Cause::ReadyBeforeListening],
            ),
            ("ingress-nginx", Status::Broken, &[Cause::DroppedInNetwork]),
            (
                "gatekeeper",
                Status::Broken,
                &[Cause::BootstrapDeadlock, Cause::StaleEndpoint],
            ),
        ] {
            assert_eq!(
                verdict(&evidence, name),
                (status, causes.to_vec()),
                "{name}"
            );
        }
    }
}

#[test]
fn silence_proves_nothing_from_an_agent_that_may_have_missed_it() {
    let doubts: [fn(&mut crate::model::AgentStatus); 4] = [
        |status| status.hooks[0].attached = false,
        |status| {
            status.losses.observations_missed = [("hook_skipped".into(), 1)].into();
        },
        |status| {
            status.losses.last_missed = Some(status.time);
            status.losses.last_blind = Some(status.time);
        },
        |status| {
            for backend in &mut status.backends {
                backend.watched_since = status.time;
            }
        },
    ];
    for doubt in doubts {
        let mut evidence = sample();
        let mut agents = evidence.agents.iter_mut();
        doubt(
            &mut agents
                .find(|agent| agent.status.node == "worker1")
                .unwrap()
                .status,
        );
        assert_eq!(
            verdict(&evidence, "ingress-nginx"),
            (Status::Broken, vec![Cause::Unexplained])
        );
    }
}

#[test]
fn a_miss_that_hid_no_packet_of_the_failure_leaves_silence_its_meaning() {
    for blind_ago in [None, Some(SignedDuration::from_hours(1))] {
        let mut evidence = sample();
        for agent in &mut evidence.agents {
            let losses = &mut agent.status.losses;
            losses.observations_missed = [("hook_skipped".into(), 2)].into();
            losses.last_missed = Some(evidence.time);
            losses.last_blind = blind_ago.map(|ago| evidence.time - ago);
        }
        assert_eq!(
            verdict(&evidence, "ingress-nginx"),
            (Status::Broken, vec![Cause::DroppedInNetwork])
        );
    }
}

/// `top` reads the counters every 15 s, so they rise well after a fault has healed.
#[test]
fn counters_that_rose_by_traced_failures_do_not_revive_them() {
    let mut evidence = sample();
    let earlier = evidence.replicas[0].earlier.as_mut().unwrap();
    earlier.time -= SignedDuration::from_mins(1);
    earlier.webhooks.clear();
    assert_eq!(
        verdict(&evidence, "app-mesh"),
        (Status::Recovered, vec![Cause::ReadyBeforeListening])
    );
}
