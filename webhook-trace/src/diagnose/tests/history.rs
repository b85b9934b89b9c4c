//! Clusters with a past: which failures still count.

use super::scene::Scene;
use crate::model::{
    Availability,
    Outcome::{RequestTimeout, SynTimeout, TlsReset},
    Status, WebhookKind,
};

#[test]
fn errors_of_an_old_configuration_are_never_healthy() {
    let calls = |number| (0..number).fold(Scene::new(), |scene, _| scene.answers());
    let old =
        |scene: Scene, worked, failed| scene.counted(worked, &[(500, failed)]).counted_for_a_day();
    old(calls(5), 1000, 5).is("unknown handler_error");
    old(calls(5), 1000, 5)
        .rising(0, 1)
        .is("broken handler_error");
    // One call has ever worked, and twenty were answered.
    old(calls(20), 1, 19).is("degraded handler_error");
    // Two failures cannot be these twenty calls.
    old(calls(20), 1000, 2).is("healthy");
}

#[test]
fn a_response_is_no_verdict() {
    let answer = Scene::new().answers().is("unknown");
    assert!(
        answer
            .0
            .blind_spots
            .iter()
            .any(|it| it.contains("may be an HTTP error")),
        "{answer}"
    );
    Scene::new().answers().counted(1, &[]).is("healthy");
}

#[test]
fn a_probe_is_no_call() {
    Scene::new().no_agents().probe_passes().is("unknown");
}

#[test]
fn an_api_service_is_as_the_api_server_says() {
    let checked = |failure: Option<&str>| {
        let failure = failure.map(crate::evidence::pasted::read_reason);
        let availability = Availability {
            since: None,
            failure,
            address: None,
        };
        let scene = Scene::new().kind(&WebhookKind::ApiService);
        scene.objects(|it| it.specs[0].availability = Some(availability))
    };
    checked(None).no_agents().is("healthy");
    (checked(Some("the server responded with the status code 401")).answers())
        .is("broken handler_error")
        .says("front-proxy");
    checked(Some("Forbidden"))
        .no_agents()
        .is("broken proxy_detour?");
    let firewall = || checked(Some("context deadline exceeded"));
    firewall()
        .no_caller_agent()
        .is("broken dropped_in_network?");
    firewall()
        .no_agents()
        .is("broken unexplained?")
        .says("is not Available");
}

#[test]
fn an_endpoint_that_was_not_called_again_is_shown_as_just_that() {
    let failed = |ago| {
        let scene = Scene::new()
            .add_pod("webhook-b")
            .ago(ago)
            .on_both(RequestTimeout);
        scene
            .to("webhook-b")
            .ago(1)
            .answers()
            .counted(300, &[(503, 1)])
    };
    failed(10).is("degraded handler_slow");
    let answer = failed(60).is("recovered handler_slow");
    let endpoint = &answer.0.endpoints[0];
    assert_eq!(
        (&endpoint.status, endpoint.not_retried),
        (&Status::Unknown, true)
    );
}

#[test]
fn a_cause_that_is_still_there_does_not_recover() {
    let scene = Scene::new().add_pod("webhook-b").ago(60).listens(&[]);
    (scene
        .on_both(crate::model::Outcome::Refused)
        .to("webhook-b")
        .ago(1)
        .answers())
    .is("degraded not_listening");
}

#[test]
fn failures_that_take_turns_with_successes_are_degraded() {
    let alternating = || {
        let turn = |scene: Scene, ago| scene.ago(ago + 2).answers().ago(ago).on_both(TlsReset);
        [50, 45, 40, 35, 30].into_iter().fold(Scene::new(), turn)
    };
    alternating().is("degraded tls_interrupted");
    let then_only_failures = (1..20)
        .rev()
        .fold(alternating(), |it, ago| it.ago(ago).on_both(TlsReset));
    then_only_failures.is("broken tls_interrupted");
    alternating()
        .ago(5)
        .answers()
        .is("recovered tls_interrupted");
}

#[test]
fn a_dial_that_gets_further_ends_the_earlier_fault() {
    let answer = Scene::new()
        .ago(60)
        .at_caller(SynTimeout)
        .ago(5)
        .on_both(TlsReset);
    answer.is("broken tls_interrupted dropped_in_network?");
}
