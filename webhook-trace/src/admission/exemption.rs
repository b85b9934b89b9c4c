//! The narrowest patch that takes a webhook out of its own way, and its undo.
//!
//! These are strategic merge patches, which find a webhook by its name and not by its place.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    matcher::NAME_LABEL,
    recovery::{Need, Which},
};
use crate::model::WebhookSpec;

/// The first release of Kubernetes that has `matchConditions` switched on.
pub const CONDITIONS_SINCE: u32 = 28;
/// How the condition spells a write: `UPDATE coordination.k8s.io/leases`, `CREATE /pods/binding`.
const KEY: &str = r#"request.operation + " " + request.resource.group + "/" + request.resource.resource + (has(request.subResource) ? "/" + request.subResource : "")"#;

/// For one webhook of a configuration.
pub struct Patch {
    pub apply: Value,
    pub undo: Value,
}

/// The needs that one clause of the condition exempts, by namespace and by which objects.
pub fn clauses<'a>(
    needs: impl IntoIterator<Item = &'a Need>,
) -> BTreeMap<(Option<&'a str>, &'a Which), Vec<&'a Need>> {
    let mut clauses = BTreeMap::<_, Vec<_>>::new();
    for need in needs {
        let key = (need.write.namespace.as_deref(), &need.which);
        clauses.entry(key).or_default().push(need);
    }
    clauses
}

/// True for every write but the `needs`.
pub fn expression(needs: &[&Need]) -> String {
    // A string in JSON is also one in CEL, so no name can end its quotes.
    let clauses = clauses(needs.iter().copied()).into_iter();
    let clauses = clauses.map(|((namespace, which), needs)| {
        let keys = needs.iter().map(|Need { write, .. }| {
            let resource = &write.resource;
            format!("{} {}/{resource}", write.operation, resource.group)
        });
        let mut tests = vec![format!("w in {}", json!(keys.collect::<BTreeSet<_>>()))];
        tests.extend(namespace.map(|name| format!("request.namespace == {}", json!(name))));
        match which {
            Which::All => {}
            Which::Labelled(labels) => {
                tests.push("has(object.metadata.labels)".to_owned());
                tests.extend(labels.iter().map(|(key, value)| {
                    let (key, value, all) = (json!(key), json!(value), "object.metadata.labels");
                    format!("{key} in {all} && {all}[{key}] == {value}")
                }));
            }
            Which::NamesStartingWith(prefix) => tests.push(format!(
                "has(request.name) && request.name.startsWith({})",
                json!(prefix)
            )),
            Which::OfDaemonSets => tests.push(
                "has(object.metadata.ownerReferences) && \
                 object.metadata.ownerReferences.exists(o, o.kind == \"DaemonSet\")"
                    .to_owned(),
            ),
        }
        tests.join(" && ")
    });
    let clauses: Vec<_> = clauses.collect();
    format!("![{KEY}].exists(w, {})", clauses.join(" || "))
}

pub fn by_condition(spec: &WebhookSpec, needs: &[&Need]) -> Patch {
    // An earlier exemption stays as it is, and so does its undo.
    let is_free = |name: &String| !spec.match_conditions.iter().any(|it| it.name == *name);
    let mut names = (1..=spec.match_conditions.len() + 1).map(|n| format!("exempt-recovery-{n}"));
    let name = names.find(is_free);
    let with = |condition| json!({"name": spec.webhook.name, "matchConditions": [condition]});
    Patch {
        apply: with(json!({"name": name, "expression": expression(needs)})),
        undo: with(json!({"name": name, "$patch": "delete"})),
    }
}

/// For an API server without conditions. It exempts everything in the needs' namespaces, and
/// nothing that belongs to no namespace.
pub fn by_namespace(spec: &WebhookSpec, needs: &[&Need]) -> Option<Patch> {
    let namespaces = needs.iter().filter_map(|it| it.write.namespace.as_ref());
    let namespaces: BTreeSet<_> = namespaces.collect();
    // A patch replaces this list whole.
    let before = &spec.namespace_selector.match_expressions;
    let mut after: Vec<_> = before.iter().flatten().map(|it| json!(it)).collect();
    after.push(json!({"key": NAME_LABEL, "operator": "NotIn", "values": namespaces}));
    let with = |expressions| json!({"name": spec.webhook.name, "namespaceSelector": {"matchExpressions": expressions}});
    (!namespaces.is_empty()).then(|| Patch {
        apply: with(json!(after)),
        undo: with(json!(before)),
    })
}
