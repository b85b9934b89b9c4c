//! The matcher, against what a real API server called. `cargo xtask record` asks it again.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use serde::Deserialize;

use super::{
    matcher::{Match, Matcher},
    write::Write,
};
use crate::{evidence::objects::specs, model::WebhookKind};

#[derive(Deserialize)]
struct Recording {
    configurations: (MutatingWebhookConfiguration, ValidatingWebhookConfiguration),
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    write: Write,
    called: BTreeSet<String>,
}

#[test]
fn the_matcher_names_the_webhooks_that_the_api_server_calls() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/matcher.json");
    let Recording {
        configurations: (mutating, validating),
        cases,
    } = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let all = [specs::of(&validating), specs::of(&mutating)].concat();
    let matcher = Matcher::new(all.iter().map(|(_, spec)| spec));
    let (mut certain, mut undecided) = (0, 0);
    for Case { write, called } in &cases {
        let through = matcher.passes(write);
        assert!(through.is_sorted_by_key(|(spec, _)| spec.webhook.kind != WebhookKind::Mutating));
        for (_, spec) in &all {
            let passed = through.iter().find(|(it, _)| it.webhook == spec.webhook);
            let was_called = called.contains(&spec.webhook.name);
            match passed {
                Some((_, Match::Maybe(_))) => undecided += 1,
                _ => assert_eq!(passed.is_some(), was_called, "{write:#?} {spec:#?}"),
            }
            certain += usize::from(matches!(passed, Some((_, Match::Yes))));
        }
    }
    // Only a condition that asks the authorizer, or that fails, may be left open.
    assert!(
        certain > 500 && undecided * 5 < certain,
        "{certain} certain, {undecided} not"
    );
}
