//! Which requests a webhook is called for, in words and real namespaces.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::words::all;
use crate::{
    admission::matcher::{NAME_LABEL, selects},
    model::{ClusterFacts, WebhookSpec},
};

const MOST_NAMESPACES: usize = 8;

/// Such as `CREATE of pods in every namespace but kube-system`.
pub fn describe(spec: &WebhookSpec, cluster: &ClusterFacts) -> String {
    if spec.rules.is_empty() {
        return "nothing (it has no rules)".to_owned();
    }
    let mut by_operations = BTreeMap::<_, Vec<_>>::new();
    for rule in &spec.rules {
        let operations = rule.operations.as_deref().unwrap_or_default();
        let is_any = operations.iter().any(|it| it == "*");
        let operations = if is_any {
            "any write".to_owned()
        } else {
            operations.join("/")
        };
        by_operations
            .entry(operations)
            .or_default()
            .extend(resources(rule));
    }
    let rules = by_operations.into_iter();
    let rules: Vec<_> = rules
        .map(|(operations, it)| format!("{operations} of {}", all(it)))
        .collect();
    let parts = [
        Some(rules.join(", and ")),
        in_words(&spec.object_selector, false),
        namespaces(&spec.namespace_selector, cluster).map(|it| format!("in {it}")),
        (!spec.match_conditions.is_empty()).then(|| "where its matchConditions hold".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn resources(rule: &RuleWithOperations) -> Vec<String> {
    let groups = rule.api_groups.iter().flatten();
    let groups = all(groups.map(|group| if group.is_empty() { "core" } else { group }));
    let resources = rule.resources.as_deref().unwrap_or_default();
    match resources
        .iter()
        .find(|it| matches!(it.as_str(), "*" | "*/*"))
    {
        Some(_) if groups == "*" => vec!["every resource".to_owned()],
        Some(_) => vec![format!("every resource in {groups}")],
        None => resources.to_vec(),
    }
}

/// Whether any request can reach it, as far as the namespaces are known.
pub fn is_in_use(spec: &WebhookSpec, cluster: &ClusterFacts) -> bool {
    let mut namespaces = cluster.namespaces.values();
    !spec.rules.is_empty()
        && (!cluster.has_all_namespaces
            || namespaces.any(|it| selects(&spec.namespace_selector, it)))
}

/// `None` for all.
fn namespaces(selector: &LabelSelector, cluster: &ClusterFacts) -> Option<String> {
    let described = in_words(selector, true)?;
    if !cluster.has_all_namespaces {
        return Some(format!("namespaces {described}"));
    }
    let names = |is_selected| {
        let namespaces = cluster.namespaces.iter();
        let chosen = namespaces.filter(|(_, labels)| selects(selector, labels) == is_selected);
        chosen.map(|(name, _)| name.as_str()).collect::<Vec<_>>()
    };
    let (inside, outside) = (names(true), names(false));
    Some(match (inside.len(), outside.len()) {
        (0, _) => format!("namespaces {described}, of which there is none"),
        (_, 0) => "every namespace".to_owned(),
        (selected, rest @ ..=MOST_NAMESPACES) if rest < selected => {
            format!("every namespace but {}", all(outside))
        }
        (..=MOST_NAMESPACES, _) => all(inside),
        (selected, _) => format!(
            "{selected} namespaces, among them {}",
            all(&inside[..MOST_NAMESPACES / 2])
        ),
    })
}

/// `None` for one that selects everything.
fn in_words(selector: &LabelSelector, is_of_namespaces: bool) -> Option<String> {
    let with_values = |key: &str, values: &[String]| {
        if is_of_namespaces && key == NAME_LABEL {
            return format!("named {}", values.join(" or "));
        }
        let labels: Vec<_> = values
            .iter()
            .map(|value| format!("{key}={value}"))
            .collect();
        format!("labelled {}", labels.join(" or "))
    };
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| with_values(key, std::slice::from_ref(value)));
    let expressions = selector.match_expressions.iter().flatten().map(|it| {
        let (key, values) = (&it.key, it.values.as_deref().unwrap_or_default());
        match it.operator.as_str() {
            "In" => with_values(key, values),
            "NotIn" => format!("not {}", with_values(key, values)),
            "Exists" => format!("with the label {key}"),
            _ => format!("without the label {key}"),
        }
    });
    Some(all(labels.chain(expressions))).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_becomes_the_namespaces_that_it_selects() {
        let names = ["kube-system", "shop", "web"].into_iter();
        let labelled = names.map(|it| {
            (
                it.to_owned(),
                [(NAME_LABEL.to_owned(), it.to_owned())].into(),
            )
        });
        let mut cluster = ClusterFacts {
            namespaces: labelled.collect(),
            ..ClusterFacts::default()
        };
        let by = |key, operator, values: &[&str]| {
            let expression = json!({"key": key, "operator": operator, "values": values});
            serde_json::from_value(json!({"matchExpressions": [expression]})).unwrap()
        };
        for (selector, known, unknown) in [
            (
                by(NAME_LABEL, "NotIn", &["kube-system", "gone"]),
                "every namespace but kube-system",
                "namespaces not named kube-system or gone",
            ),
            (
                by(NAME_LABEL, "In", &["shop"]),
                "shop",
                "namespaces named shop",
            ),
            (
                by("off", "DoesNotExist", &[]),
                "every namespace",
                "namespaces without the label off",
            ),
            (
                by("on", "In", &["yes"]),
                "namespaces labelled on=yes, of which there is none",
                "namespaces labelled on=yes",
            ),
        ] {
            for (has_all, expected) in [(true, known), (false, unknown)] {
                cluster.has_all_namespaces = has_all;
                assert_eq!(namespaces(&selector, &cluster).unwrap(), expected);
            }
        }
    }
}
