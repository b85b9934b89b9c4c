//! What a webhook answers. The Go and OpenSSL servers know `Allow`, `AllowLate`,
//! `Hang`, `Close` and `Reset`.

use std::thread::sleep;
use std::time::Duration;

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

/// What else a call asks of the server. The object holds it as JSON, in `data.manner`.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Manner {
    /// Unless it is zero, the server prints `call ID.` once it has read the request.
    pub id: u32,
    pub delay_ms: u64,
    /// How many spaces follow the response's JSON.
    pub spaces: usize,
}

impl Manner {
    pub fn announcement(&self) -> String {
        format!("call {}.", self.id)
    }

    pub(super) fn of(review: &Value) -> Self {
        let text = review["request"]["object"]["data"]["manner"].as_str();
        serde_json::from_str(text.unwrap_or_default()).unwrap_or_default()
    }

    /// Returns the spaces.
    pub(super) fn announce_and_wait(&self) -> String {
        if self.id != 0 {
            println!("{}", self.announcement());
        }
        sleep(Duration::from_millis(self.delay_ms));
        " ".repeat(self.spaces)
    }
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
