//! Writes that stand for all that some webhooks are called for, to see which are called together.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use serde_json::json;

use super::{
    matcher::{NAME_LABEL, selects},
    write::{Resource, Write},
};
use crate::model::{Labels, WebhookSpec};

const MOST_RESOURCES: usize = 64;
const MOST_NAMESPACES: usize = 16;

/// The commonest first: pods, with no labels, in `default`.
pub fn writes(specs: &[&WebhookSpec], namespaces: &BTreeMap<String, Labels>) -> Vec<Write> {
    let rules = specs.iter().flat_map(|spec| &spec.rules);
    let requests: BTreeSet<_> = rules.flat_map(requests).collect();
    let mut requests = Vec::from_iter(requests);
    requests.sort_by_key(|(resource, ..)| resource.to_string() != "pods");
    let (namespaces, labels) = (unlike(specs, namespaces), [Labels::new(), opt_ins(specs)]);
    let mut writes = Vec::new();
    for labels in labels.iter().collect::<BTreeSet<_>>() {
        for (resource, operation, is_namespaced) in requests.iter().take(MOST_RESOURCES) {
            for (name, own) in
                namespaces
                    .iter()
                    .take(if *is_namespaced { MOST_NAMESPACES } else { 1 })
            {
                let object = json!({"metadata": {"labels": labels}});
                writes.push(Write {
                    operation: (*operation).to_owned(),
                    resource: resource.clone(),
                    namespace: is_namespaced.then(|| name.clone()),
                    namespace_labels: Some(own.clone()),
                    old_object: json!((*operation == "UPDATE").then_some(&object)),
                    object,
                    ..Write::default()
                });
            }
        }
    }
    writes
}

/// Each with its operation, and whether it is in a namespace.
fn requests(rule: &RuleWithOperations) -> Vec<(Resource, &'static str, bool)> {
    let first = |all: &Option<Vec<String>>, any: &str| {
        let first = all.iter().flatten().next().filter(|it| *it != "*");
        first.map_or(any.to_owned(), String::clone)
    };
    let (group, version) = (first(&rule.api_groups, ""), first(&rule.api_versions, "v1"));
    let has = |wanted| (rule.operations.iter().flatten()).any(|it| it == wanted || it == "*");
    let Some(operation) = ["CREATE", "UPDATE"].into_iter().find(|it| has(*it)) else {
        return Vec::new();
    };
    let requests = rule.resources.iter().flatten().map(|pattern| {
        let (name, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        let name = if name == "*" && group.is_empty() {
            "pods"
        } else {
            name
        };
        let is_namespaced = rule.scope.as_deref() != Some("Cluster") && name != "nodes";
        let resource = Resource {
            group: group.clone(),
            version: version.clone(),
            name: name.to_owned(),
            subresource: subresource.replace('*', ""),
            ..Resource::default()
        };
        (resource, operation, is_namespaced)
    });
    requests.collect()
}

/// One namespace for each way in which the selectors treat one.
fn unlike(specs: &[&WebhookSpec], known: &BTreeMap<String, Labels>) -> Vec<(String, Labels)> {
    let default = "default".to_owned();
    let labels = known.get(&default).cloned();
    let labels = labels.unwrap_or([(NAME_LABEL.to_owned(), default.clone())].into());
    let mut all: Vec<_> = [(default, labels)]
        .into_iter()
        .chain(known.clone())
        .collect();
    let mut seen = HashSet::new();
    all.retain(|(_, labels)| {
        let selected = specs
            .iter()
            .map(|it| selects(&it.namespace_selector, labels));
        seen.insert(selected.collect::<Vec<_>>())
    });
    all
}

/// The labels that an object needs in order to be selected by them all.
pub fn opt_ins(specs: &[&WebhookSpec]) -> Labels {
    let mut labels = Labels::new();
    for selector in specs.iter().map(|it| &it.object_selector) {
        labels.extend(selector.match_labels.clone().unwrap_or_default());
        for expression in selector.match_expressions.iter().flatten() {
            if matches!(expression.operator.as_str(), "In" | "Exists") {
                let value = expression.values.iter().flatten().next().cloned();
                labels.insert(expression.key.clone(), value.unwrap_or_default());
            }
        }
    }
    labels
}
