//! On evidence that was saved from the demo's five incidents.

use jiff::SignedDuration;

use crate::{
    diagnose::diagnose,
    evidence::file::tests::sample,
    model::{
        AgentStatus, BackendLoss, Cause, Datapath, DatapathKind, Evidence, LossReason, Outcome,
        Side, Status, TunnelDrops,
    },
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
            ("tyk", Status::Degraded, &[Cause("selector_too_broad")]),
            (
                "load-balancer",
                Status::Broken,
                &[Cause("ready_before_listening")],
            ),
            (
                "app-mesh",
                Status::Recovered,
                &[Cause("ready_before_listening")],
            ),
            (
                "ingress-nginx",
                Status::Broken,
                &[Cause("dropped_in_network")],
            ),
            (
                "gatekeeper",
                Status::Broken,
                &[Cause("bootstrap_deadlock"), Cause("stale_endpoint")],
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
    let doubts: [fn(&mut AgentStatus); 4] = [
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
        doubt(worker_of_ingress(&mut evidence));
        assert_eq!(
            verdict(&evidence, "ingress-nginx"),
            (Status::Broken, vec![Cause("unexplained")])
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
            (Status::Broken, vec![Cause("dropped_in_network")])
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
        (Status::Recovered, vec![Cause("ready_before_listening")])
    );
}

fn worker_of_ingress(evidence: &mut Evidence) -> &mut AgentStatus {
    let mut agents = evidence.agents.iter_mut();
    let worker = agents.find(|agent| agent.status.node == "worker1");
    &mut worker.unwrap().status
}

fn cause_of_ingress(evidence: &Evidence) -> Cause {
    verdict(evidence, "ingress-nginx").1.remove(0)
}

#[test]
fn only_a_backends_own_recent_losses_spoil_its_diagnosis() {
    use LossReason::{FlowTableFull, HistoryFull, Http2, RingFull, Unreadable};
    let (now, old) = (SignedDuration::ZERO, SignedDuration::from_hours(2));
    for (reason, of, ago, cause) in [
        (RingFull, "tyk", now, Cause("dropped_in_network")),
        (FlowTableFull, "tyk", now, Cause("dropped_in_network")),
        (
            HistoryFull,
            "ingress-nginx",
            old,
            Cause("dropped_in_network"),
        ),
        (
            Unreadable,
            "ingress-nginx",
            old,
            Cause("dropped_in_network"),
        ),
        (Http2, "ingress-nginx", now, Cause("dropped_in_network")),
        (RingFull, "ingress-nginx", now, Cause("unexplained")),
        (Unreadable, "ingress-nginx", now, Cause("unexplained")),
    ] {
        let mut evidence = sample();
        let (time, status) = (evidence.time, worker_of_ingress(&mut evidence));
        status.losses.events_dropped.insert("ring_full".into(), 9);
        (status.losses.last_missed, status.losses.last_blind) = (Some(time), Some(time));
        let backends = status.backends.iter();
        let counts = backends.flat_map(|backend| &backend.counts);
        let mut old_failures = counts
            .filter(|counts| counts.side == Side::Webhook)
            .find(|counts| {
                counts
                    .outcomes
                    .iter()
                    .any(|it| it.outcome == Outcome::Refused)
            })
            .unwrap()
            .clone();
        // Only a failure that could be the missing half of a lost SYN raises a doubt.
        for counted in &mut old_failures.outcomes {
            if counted.outcome == Outcome::Refused {
                counted.outcome = Outcome::SynDropped;
            }
        }
        for backend in &mut status.backends {
            let loss = BackendLoss {
                reason: reason.clone(),
                side: None,
                count: 9,
                first: time - ago,
                last: time - ago,
            };
            backend.losses = Some(Vec::from_iter(
                backend.backend.starts_with(of).then_some(loss),
            ));
            backend.watched_since = time - SignedDuration::from_hours(3);
            if backend.backend.starts_with("ingress-nginx") {
                backend.counts = vec![old_failures.clone()];
            }
        }
        assert_eq!(
            cause_of_ingress(&evidence),
            cause,
            "{reason} of {of}, {ago:#} ago"
        );
    }
}

#[test]
fn the_network_is_not_blamed_where_the_node_may_have_dropped_it_unseen() {
    let hour = SignedDuration::from_hours(1);
    for (kind, hides_drops, dropped_ago, cause) in [
        (DatapathKind::OpenVSwitch, true, None, Cause("unexplained")),
        (
            DatapathKind::OpenVSwitch,
            false,
            None,
            Cause("dropped_in_network"),
        ),
        (
            DatapathKind::WireGuard,
            false,
            Some(SignedDuration::ZERO),
            Cause("unexplained"),
        ),
        (
            DatapathKind::WireGuard,
            false,
            Some(hour),
            Cause("dropped_in_network"),
        ),
    ] {
        let mut evidence = sample();
        let time = evidence.time;
        worker_of_ingress(&mut evidence).datapaths = vec![Datapath {
            kind: kind.clone(),
            device: "dev0".into(),
            unseen: None,
            hides_drops,
            dropped: dropped_ago.map(|ago| TunnelDrops {
                count: 3,
                first: time - ago,
                last: time - ago,
                drop_reason: None,
                source: [10, 10, 1, 2].into(),
                port: 51871,
            }),
        }];
        assert_eq!(cause_of_ingress(&evidence), cause, "{kind}");
    }
}
