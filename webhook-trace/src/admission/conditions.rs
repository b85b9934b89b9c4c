//! Evaluates `matchConditions`.

use cel::{Context, Env, Program, Value as Cel};
use serde_json::json;

use super::write::{Known, Write};

/// The parser takes long over more, and no real condition is near it.
const LONGEST_EXPRESSION: usize = 16 << 10;

pub struct Condition {
    pub name: String,
    program: Option<Program>,
}

impl Condition {
    pub fn compile(name: &str, expression: &str) -> Self {
        let program = (expression.len() <= LONGEST_EXPRESSION)
            .then(|| Env::stdlib().compile(expression).ok());
        Self {
            name: name.to_owned(),
            program: program.flatten(),
        }
    }

    /// `None` if it needs what we lack: a field of the object, the user, the authorizer, or a
    /// function that only Kubernetes has.
    pub fn holds(&self, variables: &Variables) -> Option<bool> {
        match self.program.as_ref()?.execute(&variables.0) {
            Ok(Cel::Bool(holds)) => Some(holds),
            _ => None,
        }
    }
}

pub struct Variables(Context<'static, 'static>);

impl Variables {
    /// `version` is the one in which the webhook would get the request.
    pub fn of(write: &Write, version: &str) -> Self {
        let resource = &write.resource;
        let kind =
            |version| json!({"group": resource.group, "version": version, "kind": resource.kind});
        let named = |version| json!({"group": resource.group, "version": version, "resource": resource.name});
        let mut request = json!({
            "operation": write.operation, "dryRun": false,
            "kind": kind(version), "requestKind": kind(&resource.version),
            "resource": named(version), "requestResource": named(&resource.version),
        });
        // The API server leaves out what is empty, so that reading it is an error.
        let name = write
            .objects()
            .find_map(|(object, _)| object["metadata"]["name"].as_str());
        for (key, value) in [
            ("name", name),
            ("namespace", write.namespace.as_deref()),
            ("subResource", Some(&resource.subresource)),
            ("requestSubResource", Some(&resource.subresource)),
        ] {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                request[key] = value.into();
            }
        }
        if let Some(user) = &write.user {
            request["userInfo"] = json!({"username": user.name, "groups": user.groups});
        }
        let mut context = Context::default();
        for (name, value, known) in [
            ("request", &request, Known::Fields),
            ("object", &write.object, write.known),
            ("oldObject", &write.old_object, write.old_known),
        ] {
            // A variable that is missing leaves the conditions that read it undecided.
            if known == Known::Fields || value.is_null() {
                drop(context.add_variable(name, value));
            }
        }
        Self(context)
    }
}
