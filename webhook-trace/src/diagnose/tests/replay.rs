//! Replays what the lab saved of each scenario. `cargo xtask record` saves it again.

use std::{fmt::Write, fs, path::Path};

use serde::Deserialize;

use super::answer::Answer;
use crate::{
    diagnose::diagnose,
    evidence::{Question, file, pasted},
    model::{BackendDiagnosis, Basis, Evidence, Status},
};

#[derive(Deserialize)]
struct Truth {
    status: Status,
    cause: Option<String>,
    /// What the API server told its client.
    error: Option<String>,
}

struct Recording {
    name: String,
    truth: Truth,
    evidence: Evidence,
}

fn recordings() -> Vec<Recording> {
    #[derive(Deserialize)]
    struct Labelled {
        truth: Truth,
    }
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/evidence");
    let all = fs::read_dir(directory).unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let Labelled { truth } = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        Recording {
            name: path.file_stem().unwrap().to_str().unwrap().to_owned(),
            truth,
            evidence: file::load(&path).unwrap(),
        }
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Agents {
    Whole,
    EventsLost,
    Missing,
}
use Agents::{EventsLost, Missing, Whole};

/// What `why` would have had with other agents on the control plane and on the workers.
fn view(recording: &Recording, (callers, workers): (Agents, Agents), pastes: bool) -> Evidence {
    let mut evidence = recording.evidence.clone();
    evidence.agents.retain_mut(|agent| {
        let status = &mut agent.status;
        let kind = if status.node == "cp" {
            callers
        } else {
            workers
        };
        if kind == EventsLost {
            agent.events.clear();
            status.losses.events_dropped.insert("ring_full".into(), 1);
        }
        kind != Missing
    });
    let has_agent = |node: &String| evidence.agents.iter().any(|it| it.status.node == *node);
    for arming in &mut evidence.armings {
        arming.nodes.retain(|node, _| has_agent(node));
    }
    if workers != Whole {
        evidence.backends[0].certificates.clear();
    }
    if let Some(error) = recording.truth.error.as_ref().filter(|_| pastes) {
        let question = Question {
            errors: pasted::parse(error.as_bytes()).unwrap().errors,
            ..Question::default()
        };
        file::narrow(&mut evidence, &question).unwrap();
    }
    evidence
}

fn answer(evidence: &Evidence) -> BackendDiagnosis {
    diagnose(evidence).backends.remove(0)
}

fn causes(answer: &BackendDiagnosis) -> Vec<&str> {
    let findings = answer.findings.iter();
    findings.map(|finding| finding.cause.as_str()).collect()
}

#[test]
fn with_all_sources_each_scenario_gives_its_status_and_cause() {
    for recording in recordings() {
        let (answer, truth) = (answer(&recording.evidence), &recording.truth);
        assert_eq!(
            (&answer.status, causes(&answer)),
            (&truth.status, Vec::from_iter(truth.cause.as_deref())),
            "{}",
            recording.name
        );
    }
}

#[test]
fn each_view_gives_its_own_answer() {
    let mut table = String::from(
        "scenario | all sources | none beside the API server | no agent | no agent, with the error\n\
         A cause with ? is inferred.\n\n",
    );
    for recording in recordings() {
        let views = [
            ((Whole, Whole), false),
            ((Missing, Whole), false),
            ((Missing, Missing), false),
            ((Missing, Missing), true),
        ];
        let cells = views
            .map(|(agents, pastes)| Answer(answer(&view(&recording, agents, pastes))).in_short());
        writeln!(table, "{} | {}", recording.name, cells.join(" | ")).unwrap();
    }
    insta::assert_snapshot!(table);
}

#[test]
fn with_less_to_go_on_the_answer_is_vaguer_and_never_wrong() {
    let views = [
        (Missing, Whole),
        (Whole, Missing),
        (Missing, Missing),
        (EventsLost, Whole),
        (Whole, EventsLost),
    ];
    for recording in recordings() {
        for (agents, pastes) in views.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let answer = answer(&view(&recording, agents, pastes));
            assert!(
                !is_wrong(&answer, recording.truth.cause.as_deref()),
                "{} with {agents:?}, error pasted: {pastes}: {answer:#?}",
                recording.name
            );
        }
    }
}

fn is_wrong(answer: &BackendDiagnosis, truth: Option<&str>) -> bool {
    let Some(truth) = truth else {
        return !answer.findings.is_empty();
    };
    let names_another = answer.findings.iter().any(|finding| {
        let cause = finding.cause.as_str();
        // These describe what is seen from one side, and their evidence names the other readings.
        let is_hedged = finding.basis == Basis::Inferred
            && matches!(
                (cause, truth),
                (
                    "not_listening",
                    "listening_on_loopback" | "wrong_target_port" | "dropped_on_webhook_node"
                ) | ("tls_stalled", "mtu_blackhole")
                    | (
                        "dropped_in_network",
                        "dropped_on_caller_node" | "mtu_blackhole"
                    )
            );
        let mut others = finding.alternatives.iter();
        let says_both =
            finding.basis == Basis::Inferred && others.any(|it| it.cause.as_str() == truth);
        !(cause == truth || cause == "unexplained" || is_hedged || says_both)
    });
    names_another || matches!(answer.status, Status::Healthy | Status::Idle)
}
