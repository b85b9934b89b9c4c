//! The narrowest patch that takes a webhook out of its own way, and its undo.
//!
//! These are strategic merge patches, which find a webhook by its name and not by its place.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::needs::{NAME_LABEL, Need};
use crate::model::Gate;

/// No namespace selector can exempt nodes.
pub const NODES_CONDITION: &str = "exempt-nodes";

pub struct Patch {
    pub apply: Value,
    pub undo: Value,
}

pub fn exempting(gate: &Gate, needs: &[&Need]) -> Patch {
    let name = &gate.webhook.name;
    let (mut apply, mut undo) = (json!({"name": name}), json!({"name": name}));
    let namespaces: BTreeSet<_> = needs
        .iter()
        .filter_map(|need| need.namespace.as_ref())
        .collect();
    if !namespaces.is_empty() {
        // A patch replaces this list whole.
        let before = &gate.namespace_selector.match_expressions;
        let mut after: Vec<_> = before
            .iter()
            .flatten()
            .map(|expression| json!(expression))
            .collect();
        after.push(json!({"key": NAME_LABEL, "operator": "NotIn", "values": namespaces}));
        apply["namespaceSelector"] = json!({"matchExpressions": after});
        undo["namespaceSelector"] = json!({"matchExpressions": before});
    }
    if needs.iter().any(|need| need.namespace.is_none()) {
        let expression = r#"request.resource.group != "" || request.resource.resource != "nodes""#;
        apply["matchConditions"] = json!([{"name": NODES_CONDITION, "expression": expression}]);
        undo["matchConditions"] = json!([{"name": NODES_CONDITION, "$patch": "delete"}]);
    }
    Patch { apply, undo }
}
