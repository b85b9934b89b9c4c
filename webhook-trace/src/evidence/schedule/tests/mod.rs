//! The schedules, on paused time, with sources that are as slow as a test says.

mod fake;

use std::time::Duration;

use tokio::time::{Instant, timeout};

use self::fake::Fake;
use super::{live, once};
use crate::{
    diagnose::{
        diagnose,
        tests::{answer::Answer, scene::Scene},
    },
    evidence::{Collector, Period, Question, agents::Place, pasted},
    model::{
        Evidence,
        Outcome::{Refused, SynTimeout},
    },
};

const NEVER: u64 = 3600;
const DEADLINE: Duration = Duration::from_secs(30);

fn named(name: &str) -> Question {
    let (name, period) = (Some(name.to_owned()), Period::last(Duration::from_mins(15)));
    Question {
        name,
        period,
        ..Question::default()
    }
}

/// Returns the answer in short, its blind spots, and how many seconds it took.
async fn why(collector: &Collector<Fake>) -> (String, String, u64) {
    let began = Instant::now();
    let _ = timeout(DEADLINE, Box::pin(once(collector))).await;
    let backend = diagnose(&collector.answer().unwrap()).backends.remove(0);
    let spots = backend.blind_spots.join("\n");
    (Answer(backend).in_short(), spots, began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn the_answer_comes_as_soon_as_the_sources_have_answered() {
    for (delay, seconds) in [(0, 1), (6, 18)] {
        let collector = Collector::new(Fake::refusing(&[("api", delay)]), named("shop"));
        assert_eq!(
            why(&collector).await,
            ("broken not_listening".into(), String::new(), seconds)
        );
        assert_eq!(collector.sources.times_asked("counters"), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn crds_are_read_once_and_only_if_the_question_can_be_about_them() {
    let pasted = |text: &str| Question {
        name: None,
        errors: pasted::parse(text.as_bytes()).unwrap().errors,
        ..named("")
    };
    for (question, times) in [
        (named("a.shop.io"), 0),
        (
            pasted("failed calling webhook \"a.shop.io\": connection refused"),
            0,
        ),
        (named("webho"), 1),
        (named("deployment/webhook"), 1),
        (pasted("context deadline exceeded"), 1),
        (
            Question {
                name: None,
                ..named("")
            },
            1,
        ),
    ] {
        let collector = Collector::new(Fake::refusing(&[]), question);
        assert_eq!(why(&collector).await.0, "broken not_listening");
        assert_eq!(collector.sources.times_asked("conversion"), times);
    }
}

#[tokio::test(start_paused = true)]
async fn what_has_not_answered_by_the_deadline_is_a_blind_spot() {
    for (source, spot) in [
        ("conversion", "Conversion webhooks"),
        ("counters", "/metrics: no answer in time"),
        ("policies", "The NetworkPolicies: no answer in time"),
        ("node", "The nodes: no answer in time"),
        ("stuck", "Which workloads are stuck: no answer in time"),
    ] {
        let collector = Collector::new(Fake::refusing(&[(source, NEVER)]), named("webho"));
        let (answer, spots, seconds) = why(&collector).await;
        assert_eq!((answer.as_str(), seconds), ("broken not_listening", 30));
        assert!(spots.contains(spot), "{spots}");
    }
}

#[tokio::test(start_paused = true)]
async fn named_agents_answer_while_the_api_server_does_not() {
    let sources = Fake {
        is_direct: true,
        ..Fake::refusing(&[("api", NEVER)])
    };
    let (answer, spots, _) = why(&Collector::new(sources, named("a.shop.io"))).await;
    assert_eq!(answer, "broken not_listening");
    assert!(spots.contains("cannot read from the API server"), "{spots}");
}

#[tokio::test(start_paused = true)]
async fn a_late_agent_is_waited_for_only_if_the_answer_needs_it() {
    let dropped = || Scene::new().ago(60).at_caller(SynTimeout);
    let with = |place, count, sources| Fake {
        more_agents: (0..count).map(|n| (format!("a{n}"), place)).collect(),
        ..sources
    };
    for (sources, answer, seconds) in [
        (Fake::refusing(&[("cp", 10)]), "broken not_listening", 2),
        (
            Fake::new(dropped(), &[("worker1", 10)]),
            "broken dropped_in_network?",
            21,
        ),
        (
            with(Place::Elsewhere, 1, Fake::new(dropped(), &[])),
            "broken dropped_in_network?",
            3,
        ),
        (
            with(Place::ApiServer, 40, Fake::refusing(&[])),
            "broken not_listening",
            4,
        ),
    ] {
        let (short, _, took) = why(&Collector::new(sources, named("shop"))).await;
        assert_eq!((short.as_str(), took), (answer, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn agents_are_read_after_slow_counters_that_hold_good_and_failed_calls() {
    for (failed, delay, reads) in [(1, 0, 2), (0, 3, 2), (1, 3, 3)] {
        let scene = Scene::new().answers().counted(5, &[(503, failed)]);
        let collector = Collector::new(Fake::new(scene, &[("counters", delay)]), named("shop"));
        why(&collector).await;
        assert_eq!(collector.sources.times_asked("worker1"), reads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_is_told_of_and_changes_no_cause() {
    let scene = || {
        Scene::new()
            .ago(60)
            .on_both(Refused)
            .ago(50)
            .starts_listening()
            .ago(5)
            .answers()
    };
    let expected = scene().answer().in_short();
    // The scene is set on a fixed day, and so its cluster's clock is never ours.
    let collector = Collector::new(Fake::new(scene(), &[]), named("shop"));
    assert_eq!(why(&collector).await.0, expected);
    assert!(collector.clock_warning().is_some());
}

#[tokio::test(start_paused = true)]
async fn top_reads_again_only_what_has_changed() {
    let collector = Collector::new(
        Fake::refusing(&[]),
        Question {
            name: None,
            ..named("")
        },
    );
    let mut shown = Vec::new();
    let show =
        |evidence: &Evidence| shown.push(Answer(diagnose(evidence).backends.remove(0)).in_short());
    let _ = timeout(
        Duration::from_millis(99_500),
        Box::pin(live(&collector, show)),
    )
    .await;
    assert_eq!(shown, ["broken not_listening"; 100]);
    let asked = ["validating", "conversion", "backend"].map(|it| collector.sources.times_asked(it));
    assert_eq!(asked, [1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn agents_are_armed_only_for_unanswered_calls_and_until_the_next_syn_is_overdue() {
    let hanging = |ago| Scene::new().ago(ago).at_caller(SynTimeout);
    for (scene, seconds) in [
        (Scene::new().answers(), 0),
        (Scene::new().listens(&[]).on_both(Refused), 0),
        (hanging(60).ago(30).answers(), 0),
        (hanging(60), 1),
        (hanging(1), 5),
    ] {
        let collector = Collector::new(Fake::new(scene, &[]), named("shop"));
        let answer = why(&collector).await;
        let armed = collector.sources.armed.get() / 2;
        assert_eq!(armed.as_secs(), seconds, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn top_keeps_agents_armed_for_at_most_a_quarter_of_the_time() {
    let scene = Scene::new().ago(7).at_caller(SynTimeout);
    let collector = Collector::new(Fake::new(scene, &[]), named("shop"));
    let watching = Duration::from_mins(10);
    let _ = timeout(watching, Box::pin(live(&collector, |_| {}))).await;
    let armed = collector.sources.armed.get() / 2;
    assert!((watching / 8..=watching / 4).contains(&armed), "{armed:?}");
}

#[tokio::test(start_paused = true)]
async fn an_install_is_prepared_only_if_no_agent_was_found() {
    let down = || Scene::new().unready();
    for (scene, is_direct, times) in [
        (down().no_agents(), false, 1),
        (down().no_agents(), true, 0),
        (down(), false, 0),
    ] {
        let fake = Fake {
            is_direct,
            ..Fake::new(scene, &[("install", NEVER)])
        };
        let collector = Collector::new(fake, named("shop"));
        let (answer, spots, _) = why(&collector).await;
        assert_eq!(answer, "broken no_ready_endpoints");
        assert_eq!(collector.sources.times_asked("install"), times);
        assert_eq!(
            spots.contains("Where agents could be installed"),
            times == 1
        );
    }
}
