//! The blast radius: what a failing webhook blocks, delays or lets through.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    case::Case,
    words::{count, list},
};
use crate::model::{Status, WebhookKind, WebhookSpec};

const MOST_LINES: usize = 4;

pub fn describe(case: &Case, status: &Status) -> Vec<String> {
    let has_failed = |gate: &WebhookSpec| {
        case.calls
            .as_ref()
            .is_some_and(|calls| calls.failing.contains_key(&gate.webhook.name))
    };
    let mut gates: Vec<_> = case.facts.specs.iter().collect();
    gates.sort_by_key(|gate| (!has_failed(gate), gate.webhook.failure_policy == "Ignore"));
    let mut lines: Vec<_> = gates
        .iter()
        .take(MOST_LINES)
        .map(|gate| line(gate, status))
        .collect();
    if gates.len() > MOST_LINES {
        lines.push(format!(
            "It serves {} besides",
            count(gates.len() - MOST_LINES, "webhook")
        ));
    }
    if let Some(calls) = case
        .calls
        .as_ref()
        .filter(|calls| calls.total.failed_open > 0)
    {
        let requests = count(calls.total.failed_open, "request");
        lines.push(format!(
            "Failing open: the API server has admitted {requests} unchecked {}",
            calls.period(case.now())
        ));
    }
    lines
}

fn line(gate: &WebhookSpec, status: &Status) -> String {
    let (webhook, name) = (&gate.webhook, &gate.webhook.name);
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
        _ if webhook.failure_policy == "Ignore" => {
            let unseen = if webhook.kind == WebhookKind::Mutating {
                "unmutated"
            } else {
                "unchecked"
            };
            format!(
                "delays {} by up to {} s, then lets it through {unseen} (failurePolicy Ignore)",
                requests(gate),
                gate.timeout_seconds
            )
        }
        _ => format!("blocks {}", requests(gate)),
    };
    format!("{when} {effect}")
}

fn requests(gate: &WebhookSpec) -> String {
    if gate.rules.is_empty() {
        return "nothing, having no rules,".to_owned();
    }
    let mut text = list(gate.rules.iter().map(rule));
    for (selector, noun) in [
        (&gate.object_selector, " labelled "),
        (&gate.namespace_selector, " in namespaces with "),
    ] {
        if let Some(selector) = selected(selector) {
            text = format!("{text}{noun}{selector}");
        }
    }
    if !gate.match_conditions.is_empty() {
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
