//! The webhooks that each write passes, and what they cost.

use std::{collections::HashMap, iter::successors, slice::from_ref};

use super::facts::latency;
use crate::{
    admission::{
        duration,
        matcher::{Match, Matcher},
        workloads::offspring,
        write::Write,
    },
    model::{Call, Chain, Chains, Evidence, FORMAT_VERSION, Status},
};

pub fn chains(evidence: &Evidence, writes: Vec<Write>, left_out: Vec<String>) -> Chains {
    let (all, diagnosis) = (super::facts_of(evidence), super::diagnose(evidence));
    let mut calls = HashMap::new();
    for facts in &all {
        let told = diagnosis
            .backends
            .iter()
            .find(|it| it.backend == facts.backend.name);
        for spec in &facts.objects.specs {
            // Only the API server tells a backend's webhooks apart.
            let own = latency::of_webhooks(facts, from_ref(spec))
                .filter(|_| facts.objects.specs.len() > 1);
            let measured = own.or_else(|| latency::of_backend(facts));
            let call = Call {
                webhook: spec.webhook.clone(),
                backend: facts.backend.name.clone(),
                timeout_seconds: spec.timeout_seconds,
                matched: "yes",
                reason: None,
                reinvoked: spec.is_reinvoked,
                status: told.map_or(Status::Unknown, |it| it.status.clone()),
                typical_ms: measured.map(|it| latency::millis(it.latency.typical())),
            };
            calls.insert(&spec.webhook, call);
        }
    }
    let matcher = Matcher::new(evidence.backends.iter().flat_map(|it| &it.specs));
    let mut chains = Vec::new();
    for first in writes {
        let name = first
            .objects()
            .find_map(|(it, _)| it["metadata"]["name"].as_str());
        let (name, mut made_for) = (name.map(str::to_owned), None);
        for write in successors(Some(first), offspring) {
            let passed = matcher.passes(&write);
            let longest = passed
                .iter()
                .map(|(spec, _)| (*spec, duration::longest(spec).into()));
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "a sum of timeouts"
            )]
            let worst_case_seconds = duration::of(longest) as u32;
            let webhooks = passed.iter().map(|(spec, matched)| match matched {
                Match::Yes => calls[&spec.webhook].clone(),
                Match::Maybe(why) => Call {
                    matched: "maybe",
                    reason: Some(why.to_string()),
                    ..calls[&spec.webhook].clone()
                },
            });
            chains.push(Chain {
                resource: write.resource.to_string(),
                namespace: write.namespace.clone().filter(|_| write.is_namespaced()),
                name: name.clone(),
                made_for: made_for.replace(write.resource.to_string()),
                worst_case_seconds,
                webhooks: webhooks.collect(),
                operation: write.operation,
            });
        }
    }
    Chains {
        version: FORMAT_VERSION,
        writes: chains,
        blind_spots: [left_out, evidence.blind_spots.clone()].concat(),
    }
}
