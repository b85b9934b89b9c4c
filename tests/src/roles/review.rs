//! What a webhook answers. The Go and OpenSSL servers know `Allow`, `AllowLate`,
//! `Hang`, `Close` and `Reset`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The object under review says how it is to be handled, so that one connection can carry a good
/// call and then a bad one.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Handler {
    #[default]
    Allow,
    /// Allows, and closes the connection, so that the next call has to dial.
    AllowAndClose,
    /// Allows after a second.
    AllowLate,
    Deny,
    /// Never answers.
    Hang,
    /// Closes with FIN instead of answering.
    Close,
    /// Closes with RST instead of answering.
    Reset,
    InternalError,
    NotFound,
}

/// `data.<pod name>` in the object overrides `data.handler`.
pub(super) fn handler_for(review: &Value, pod: &str) -> Handler {
    let data = &review["request"]["object"]["data"];
    Handler::deserialize(data.get(pod).unwrap_or(&data["handler"])).unwrap_or_default()
}

/// Answers an admission or a conversion review.
pub(super) fn answer(review: &Value, allowed: bool, pod: &str) -> Value {
    let request = &review["request"];
    let response = if let Some(objects) = request["objects"].as_array() {
        let mut converted = objects.clone();
        for object in &mut converted {
            object["apiVersion"] = request["desiredAPIVersion"].clone();
        }
        json!({"uid": request["uid"], "convertedObjects": converted, "result": {"status": "Success"}})
    } else {
        // The warning reaches the API server's client, and proves who was called.
        json!({
            "uid": request["uid"], "allowed": allowed, "warnings": [format!("served by {pod}")],
            "padding": request["object"]["data"]["padding"],
        })
    };
    json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}
