//! Decides, as the API server does, which webhooks are called for a write.

use std::{cell::OnceCell, fmt};

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};

use super::{
    conditions::{Condition, Variables},
    write::{Known, Write},
};
use crate::model::{Labels, WebhookKind, WebhookSpec};

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    Yes,
    Maybe(Undecided),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undecided {
    NamespaceLabels,
    ObjectLabels,
    Condition(String),
}

impl fmt::Display for Undecided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NamespaceLabels => f.write_str("the labels of a namespace could not be read"),
            Self::ObjectLabels => f.write_str("that depends on the object's labels"),
            Self::Condition(name) => write!(f, "its matchCondition {name} cannot be decided here"),
        }
    }
}

pub struct Matcher<'a> {
    /// Each with its conditions, which are compiled when a write first gets that far.
    webhooks: Vec<(&'a WebhookSpec, OnceCell<Vec<Condition>>)>,
}

impl<'a> Matcher<'a> {
    pub fn new(specs: impl IntoIterator<Item = &'a WebhookSpec>) -> Self {
        let specs = specs.into_iter().filter(|spec| spec.is_admission());
        let mut webhooks: Vec<_> = specs.map(|spec| (spec, OnceCell::new())).collect();
        webhooks.sort_by_key(|(spec, _)| {
            let webhook = &spec.webhook;
            (
                webhook.kind != WebhookKind::Mutating,
                &webhook.configuration,
                spec.position,
            )
        });
        Self { webhooks }
    }

    /// The webhooks that are called, or may be, in the API server's order.
    pub fn passes(&self, write: &Write) -> Vec<(&'a WebhookSpec, Match)> {
        // No webhook can lock out the change that would remove it.
        if write.resource.group == "admissionregistration.k8s.io" {
            return Vec::new();
        }
        let called = self.webhooks.iter().filter_map(|(spec, conditions)| {
            let version = version_sent(spec, write)?;
            let in_namespace = selects_namespace(&spec.namespace_selector, write);
            let is_selected = selects_object(&spec.object_selector, write);
            if in_namespace == Some(false) || is_selected == Some(false) {
                return None;
            }
            let mut undecided = (in_namespace.is_none().then_some(Undecided::NamespaceLabels))
                .or(is_selected.is_none().then_some(Undecided::ObjectLabels));
            let conditions = conditions.get_or_init(|| {
                let all = spec.match_conditions.iter();
                all.map(|it| Condition::compile(&it.name, &it.expression))
                    .collect()
            });
            let variables = OnceCell::new();
            for condition in conditions {
                match condition.holds(variables.get_or_init(|| Variables::of(write, version))) {
                    Some(true) => {}
                    Some(false) => return None,
                    None => undecided = Some(Undecided::Condition(condition.name.clone())),
                }
            }
            Some((*spec, undecided.map_or(Match::Yes, Match::Maybe)))
        });
        called.collect()
    }
}

/// The version in which the webhook's rules ask for the write, if they do.
fn version_sent<'w>(spec: &WebhookSpec, write: &'w Write) -> Option<&'w str> {
    let own = write.resource.version.as_str();
    if spec.rules.iter().any(|rule| covers(rule, write, own)) {
        return Some(own);
    }
    let mut rules = spec.rules.iter().filter(|_| !spec.exact_versions);
    rules.find_map(|rule| {
        let mut others = write.resource.other_versions.iter().map(String::as_str);
        others.find(|version| covers(rule, write, version))
    })
}

fn covers(rule: &RuleWithOperations, write: &Write, version: &str) -> bool {
    let fits = |pattern: &str, wanted: &str| pattern == "*" || pattern == wanted;
    let has = |patterns: &Option<Vec<String>>, wanted| {
        let mut patterns = patterns.iter().flatten();
        patterns.any(|pattern| fits(pattern, wanted))
    };
    let in_scope = match rule.scope.as_deref() {
        Some("Cluster") => !write.is_namespaced(),
        Some("Namespaced") => write.is_namespaced(),
        _ => true,
    };
    let resource = &write.resource;
    let names_it = rule.resources.iter().flatten().any(|pattern| {
        let (name, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        fits(name, &resource.name) && fits(subresource, &resource.subresource)
    });
    in_scope
        && names_it
        && has(&rule.operations, &write.operation)
        && has(&rule.api_groups, &resource.group)
        && has(&rule.api_versions, version)
}

/// `None` where that depends on labels that could not be read.
fn selects_namespace(selector: &LabelSelector, write: &Write) -> Option<bool> {
    let Some(namespace) = &write.namespace else {
        return Some(true);
    };
    if let Some(labels) = &write.namespace_labels {
        return Some(selects(selector, labels));
    }
    let mut by_name = selector.clone();
    let (labels, expressions) = (&mut by_name.match_labels, &mut by_name.match_expressions);
    if let Some(labels) = labels {
        labels.retain(|key, _| key == NAME_LABEL);
    }
    if let Some(expressions) = expressions {
        expressions.retain(|expression| expression.key == NAME_LABEL);
    }
    let name = Labels::from([(NAME_LABEL.to_owned(), namespace.clone())]);
    let fits = selects(&by_name, &name);
    (!fits || by_name == *selector).then_some(fits)
}

/// The new object or the old one has to fit. `None` where that depends on labels that are unknown.
fn selects_object(selector: &LabelSelector, write: &Write) -> Option<bool> {
    let mut fits = Some(false);
    for (object, known) in write.objects() {
        if known == Known::Nothing && reads_labels(selector) {
            fits = None;
            continue;
        }
        let labels = serde_json::from_value(object["metadata"]["labels"].clone());
        if selects(selector, &labels.unwrap_or_default()) {
            return Some(true);
        }
    }
    fits
}

fn reads_labels(selector: &LabelSelector) -> bool {
    keys(selector).next().is_some()
}

/// The labels that a selector reads.
pub fn keys(selector: &LabelSelector) -> impl Iterator<Item = &String> {
    let expressions = selector.match_expressions.iter().flatten();
    let labels = selector.match_labels.iter().flat_map(Labels::keys);
    labels.chain(expressions.map(|it| &it.key))
}

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// Whether some write fits the rules of both.
pub fn rules_overlap(a: &WebhookSpec, b: &WebhookSpec) -> bool {
    let meet = |a: &Option<Vec<String>>, b: &Option<Vec<String>>| {
        let is_same = |a: &String, b: &String| a == b || a.contains('*') || b.contains('*');
        (a.iter().flatten()).any(|a| b.iter().flatten().any(|b| is_same(a, b)))
    };
    a.rules.iter().any(|a| {
        b.rules.iter().any(|b| {
            meet(&a.operations, &b.operations)
                && meet(&a.api_groups, &b.api_groups)
                && meet(&a.resources, &b.resources)
        })
    })
}
