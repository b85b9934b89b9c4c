//! Makes the API server call a webhook, with a dry run of creating a ConfigMap.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Webhook;
use crate::cluster::{Pending, Response};
use crate::roles::review::{Handler, Manner};
use crate::wait;

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub handler: Handler,
    pub manner: Manner,
    /// Pods that are to handle it otherwise.
    pub handler_of: Vec<(String, Handler)>,
    /// Other configurations that are to be called for the same object.
    pub also: Vec<String>,
    /// Bytes added to the object. The rustls server sends them back.
    pub padding: usize,
    /// The API server's own client leaves after this long.
    pub hang_up_after: Option<Duration>,
    /// That client's `?timeout=`.
    pub timeout: Option<Duration>,
}

impl From<Handler> for Call {
    fn from(handler: Handler) -> Self {
        Self {
            handler,
            ..Self::default()
        }
    }
}

/// What the API server's client was told.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// By this pod.
    Allowed(String),
    /// Admitted with no answer from the webhook, as `failurePolicy: Ignore` has it.
    FailedOpen,
    Error(String),
    HungUp,
}

impl Webhook<'_> {
    pub fn call(&self, call: impl Into<Call>) -> Result<Reply> {
        let call = call.into();
        // The API server admits without calling until it has loaded a new configuration.
        wait::some(&format!("the API server to call {}", self.name), || {
            self.attempt(&call)
        })
    }

    /// Begins a call and returns at once. The API server must have loaded the configuration.
    pub fn begin(&self, call: &Call, connection: &mut Pending) -> Result<()> {
        let (path, object) = self.request(call);
        connection.post(&path, &object)
    }

    /// How many calls the API server has counted: in all, and as allowed.
    pub fn counted_by_api_server(&self) -> Result<(u64, u64)> {
        let metrics = self.namespace.lab.api.request("GET", "/metrics", None)?;
        let name = format!("name=\"{}\"", self.name);
        let (mut all, mut allowed) = (0, 0);
        for line in metrics.body.lines() {
            if let Some(series) = line.strip_prefix("apiserver_admission_webhook_request_total{")
                && let Some((labels, count)) = series.split_once("} ")
                && labels.contains(&name)
            {
                let count: u64 = count.parse()?;
                all += count;
                if labels.contains("code=\"200\"") {
                    allowed += count;
                }
            }
        }
        Ok((all, allowed))
    }

    fn request(&self, call: &Call) -> (String, Value) {
        let mut object = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "call"},
            "data": {
                "handler": call.handler, "manner": json!(call.manner).to_string(),
                "padding": "x".repeat(call.padding),
            },
        });
        for configuration in call.also.iter().chain([&self.configuration]) {
            object["metadata"]["labels"][configuration] = json!("call");
        }
        for (pod, handler) in &call.handler_of {
            object["data"][pod] = json!(handler);
        }
        let timeout = call
            .timeout
            .map(|limit| format!("&timeout={}ms", limit.as_millis()));
        let path = format!(
            "/api/v1/namespaces/{}/configmaps?dryRun=All{}",
            self.namespace.name,
            timeout.unwrap_or_default()
        );
        (path, object)
    }

    fn attempt(&self, call: &Call) -> Result<Option<Reply>> {
        let api = &self.namespace.lab.api;
        let (path, object) = self.request(call);
        let response = match call.hang_up_after {
            Some(limit) => api.request_within(limit, "POST", &path, Some(&object)),
            None => api.request("POST", &path, Some(&object)),
        };
        let Response {
            code,
            warnings,
            body,
        } = match response {
            Err(error) if matches!(error.downcast_ref(), Some(ureq::Error::Timeout(_))) => {
                return Ok(Some(Reply::HungUp));
            }
            // At the request's own timeout, the API server may hang up instead of answering.
            Err(error) if call.timeout.is_some() => {
                return Ok(Some(Reply::Error(format!("cut off: {error}"))));
            }
            other => other?,
        };
        if code >= 300 {
            let status: Value = serde_json::from_str(&body)?;
            let message = status["message"].as_str().unwrap_or(&body);
            return Ok(Some(Reply::Error(message.to_owned())));
        }
        if let Some((_, pod)) = warnings
            .iter()
            .find_map(|text| text.split_once("served by "))
        {
            return Ok(Some(Reply::Allowed(pod.trim_end_matches('"').to_owned())));
        }
        Ok(self.has_failed_open()?.then_some(Reply::FailedOpen))
    }

    fn has_failed_open(&self) -> Result<bool> {
        if self.spec.failure_policy != "Ignore" {
            return Ok(false);
        }
        let metrics = self.namespace.lab.api.request("GET", "/metrics", None)?;
        let series = format!(
            "apiserver_admission_webhook_fail_open_count{{name=\"{}\"",
            self.name
        );
        Ok(metrics.body.contains(&series))
    }
}
