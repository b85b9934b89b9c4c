//! The blast radius: who is stuck, and what a failing webhook blocks, delays or lets through.

use super::{
    case::Case,
    clues::period,
    requests,
    rules::add_up::AddUp,
    words::{clock, count, list},
};
use crate::model::{Status, Stuck, WebhookKind, WebhookSpec};

const MOST_WEBHOOKS: usize = 4;
const MOST_STUCK: usize = 8;

pub fn describe(case: &Case) -> Vec<String> {
    let counts = case.facts.counts.as_ref();
    let has_failed =
        |spec: &WebhookSpec| counts.is_some_and(|it| it.failing.contains_key(&spec.webhook.name));
    let mut specs: Vec<_> = case.facts.objects.specs.iter().collect();
    specs.sort_by_key(|spec| (!has_failed(spec), !case.blocks(spec), spec.fails_open()));
    let mut lines = stuck(case);
    lines.extend(
        specs
            .iter()
            .take(MOST_WEBHOOKS)
            .map(|spec| line(case, spec)),
    );
    if specs.len() > MOST_WEBHOOKS {
        let others = count(specs.len() - MOST_WEBHOOKS, "webhook");
        lines.push(format!("It serves {others} besides"));
    }
    if let Some(counts) = counts.filter(|it| it.total.failed_open > 0 && case.add_up.is_none()) {
        let requests = count(counts.total.failed_open, "request");
        lines.push(format!(
            "Failing open: the API server has admitted {requests} unchecked {}",
            period(case.facts, counts)
        ));
    }
    lines
}

/// The resources whose writes fail now, pods first.
pub fn blocked(case: &Case) -> Vec<String> {
    let specs = case.facts.objects.specs.iter();
    let specs =
        specs.filter(|spec| case.status.is_failing() && case.blocks(spec) && !spec.fails_open());
    let resources = specs.flat_map(|spec| match spec.webhook.kind {
        WebhookKind::Conversion => vec![spec.webhook.name.clone()],
        _ => spec.rules.iter().flat_map(requests::resources).collect(),
    });
    let mut resources: Vec<_> = resources.chain(case.add_up.map(AddUp::resource)).collect();
    resources.sort_by_key(|it| (it != "pods", it.contains('/')));
    resources
}

pub fn stuck(case: &Case) -> Vec<String> {
    let all = case.facts.objects.stuck.iter();
    let mut all: Vec<_> = all
        .filter(|it| !it.is_unattributed || case.add_up.is_some())
        .collect();
    all.sort_by_key(|it| (it.pods.map(|(has, _)| has > 0 || it.is_rollout), it.since));
    let line = |it: &&Stuck| {
        let new = if it.is_rollout { " new" } else { "" };
        let pods = it
            .pods
            .map(|(has, wants)| format!("{has} of {wants}{new} pods"));
        let pods = pods.unwrap_or("it cannot create its pods or jobs".to_owned());
        let since = it
            .since
            .map(|since| format!(", since {}", clock(case.facts.now(), since)));
        let since = since.unwrap_or_default();
        format!(
            "Stuck {} {}/{}: {pods}{since}",
            it.kind, it.namespace, it.name
        )
    };
    let (named, rest) = all.split_at(all.len().min(MOST_STUCK));
    let others = (!rest.is_empty()).then(|| {
        let namespaces = list(rest.iter().map(|it| &it.namespace));
        format!(
            "Also stuck: {} in {namespaces}",
            count(rest.len(), "workload")
        )
    });
    let retry = (!all.is_empty() && case.status == Status::Recovered)
        .then(|| "Their controllers wait ever longer between tries, up to 17 min".to_owned());
    named.iter().map(line).chain(others).chain(retry).collect()
}

fn line(case: &Case, spec: &WebhookSpec) -> String {
    let (webhook, name) = (&spec.webhook, &spec.webhook.name);
    let when = match case.status {
        Status::Broken if !case.facts.evidence.is_past => format!("{name} now"),
        _ => format!("A failed call to {name}"),
    };
    let (requests, timeout) = (
        requests::describe(spec, case.facts.cluster),
        spec.timeout_seconds,
    );
    let effect = match webhook.kind {
        WebhookKind::Conversion => {
            "blocks reading or writing that resource in any but its stored version".to_owned()
        }
        WebhookKind::ApiService => {
            "breaks that API, and with it discovery and the deletion of namespaces".to_owned()
        }
        _ if !spec.fails_open() => format!("blocks {requests}"),
        _ if case.blocks(spec) => format!(
            "delays {requests} by up to {timeout} s. With the other webhooks' delays that blocks \
             the write, in spite of failurePolicy Ignore"
        ),
        ref kind => {
            let unseen = if *kind == WebhookKind::Mutating {
                "unmutated"
            } else {
                "unchecked"
            };
            format!(
                "delays {requests} by up to {timeout} s, then lets it through {unseen} \
                 (failurePolicy Ignore)"
            )
        }
    };
    format!("{when} {effect}")
}
