//! The blast radius: what a failing webhook blocks, delays or lets through.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    clues::period,
    facts::backend::Facts,
    words::{count, list},
};
use crate::model::{Status, WebhookKind, WebhookSpec};

const MOST_LINES: usize = 4;

pub fn describe(facts: &Facts, status: &Status) -> Vec<String> {
    let has_failed = |spec: &WebhookSpec| {
        facts
            .counts
            .as_ref()
            .is_some_and(|counts| counts.failing.contains_key(&spec.webhook.name))
    };
    let mut specs: Vec<_> = facts.objects.specs.iter().collect();
    specs.sort_by_key(|spec| (!has_failed(spec), spec.fails_open()));
    let mut lines: Vec<_> = specs
        .iter()
        .take(MOST_LINES)
        .map(|spec| line(spec, status))
        .collect();
    if specs.len() > MOST_LINES {
        lines.push(format!(
            "It serves {} besides",
            count(specs.len() - MOST_LINES, "webhook")
        ));
    }
    if let Some(counts) = facts
        .counts
        .as_ref()
        .filter(|counts| counts.total.failed_open > 0)
    {
        let requests = count(counts.total.failed_open, "request");
        lines.push(format!(
            "Failing open: the API server has admitted {requests} unchecked {}",
            period(facts, counts)
        ));
    }
    lines
}

fn line(spec: &WebhookSpec, status: &Status) -> String {
    let (webhook, name) = (&spec.webhook, &spec.webhook.name);
    let when = match status {
        Status::Broken => format!("{name} now"),
        _ => format!("A failed call to {name}"),
    };
    let effect = match webhook.kind {
        WebhookKind::Conversion => {
            "blocks reading or writing that resource in any but its stored version".to_owned()
        }
        WebhookKind::ApiService => {
            "breaks that API, and with it discovery and the deletion of namespaces".to_owned()
        }
        _ if spec.fails_open() => {
            let unseen = if webhook.kind == WebhookKind::Mutating {
                "unmutated"
            } else {
                "unchecked"
            };
            format!(
                "delays {} by up to {} s, then lets it through {unseen} (failurePolicy Ignore)",
                requests(spec),
                spec.timeout_seconds
            )
        }
        _ => format!("blocks {}", requests(spec)),
    };
    format!("{when} {effect}")
}

fn requests(spec: &WebhookSpec) -> String {
    if spec.rules.is_empty() {
        return "nothing (it has no rules)".to_owned();
    }
    let mut text = list(spec.rules.iter().map(rule));
    for (selector, noun) in [
        (&spec.object_selector, " labelled "),
        (&spec.namespace_selector, " in namespaces with "),
    ] {
        if let Some(selector) = selected(selector) {
            text = format!("{text}{noun}{selector}");
        }
    }
    if !spec.match_conditions.is_empty() {
        text.push_str(", where its matchConditions hold");
    }
    text
}

fn rule(rule: &RuleWithOperations) -> String {
    let operations = rule.operations.as_deref().unwrap_or_default();
    let operations = if operations.iter().any(|operation| operation == "*") {
        "any write".to_owned()
    } else {
        operations.join("/")
    };
    let groups = list(
        rule.api_groups
            .iter()
            .flatten()
            .map(|group| if group.is_empty() { "core" } else { group }),
    );
    let resources = rule
        .resources
        .iter()
        .flatten()
        .map(|resource| match resource.as_str() {
            "*" | "*/*" if groups == "*" => "every resource".to_owned(),
            "*" | "*/*" => format!("every resource in {groups}"),
            _ => resource.clone(),
        });
    format!("{operations} of {}", list(resources))
}

fn selected(selector: &LabelSelector) -> Option<String> {
    let selector = kube::core::Selector::try_from(selector.clone()).ok()?;
    (!selector.selects_all()).then(|| selector.to_string())
}
