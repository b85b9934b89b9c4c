//! A webhook configuration with one webhook, which gates only a ConfigMap that has its label.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Namespace;
use crate::cluster::path_of;

#[derive(Clone, Debug)]
pub struct WebhookSpec {
    pub kind: Kind,
    /// `Fail` or `Ignore`.
    pub failure_policy: &'static str,
    pub timeout: Duration,
}

impl Default for WebhookSpec {
    fn default() -> Self {
        Self {
            kind: Kind::Validating,
            failure_policy: "Fail",
            // Far enough from the 3 s of `syn_timeout` to tell the two deadlines apart.
            timeout: Duration::from_secs(5),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mutating,
    Validating,
}

/// What the API server is told to call.
#[derive(Clone, Debug)]
pub enum Target {
    Service {
        name: &'static str,
        port: u16,
    },
    /// `host:port`.
    Url(String),
}

impl Target {
    /// The name that webhook-trace gives it.
    pub fn backend(&self, namespace: &Namespace) -> String {
        match self {
            Self::Service { name, port } => format!("{}/{name}:{port}", namespace.name),
            Self::Url(authority) => authority.clone(),
        }
    }

    pub fn client_config(&self, namespace: &Namespace) -> Value {
        let bundle = namespace.lab.ca.bundle();
        match self {
            Self::Service { name, port } => json!({
                "caBundle": bundle,
                "service": {"namespace": namespace.name, "name": name, "port": port, "path": "/review"},
            }),
            Self::Url(authority) => {
                json!({"caBundle": bundle, "url": format!("https://{authority}/review")})
            }
        }
    }
}

pub struct Webhook<'a> {
    pub namespace: Namespace<'a>,
    pub spec: WebhookSpec,
    pub configuration: String,
    pub name: String,
    pub backend: String,
    pub path: String,
}

impl<'a> Webhook<'a> {
    pub fn create(
        namespace: &Namespace<'a>,
        configuration: &str,
        target: &Target,
        spec: WebhookSpec,
    ) -> Result<Self> {
        let name = format!("{configuration}.lab.test");
        let object = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{:?}WebhookConfiguration", spec.kind),
            "metadata": {"name": configuration},
            "webhooks": [{
                "name": name,
                "clientConfig": target.client_config(namespace),
                "rules": [{
                    "apiGroups": [""], "apiVersions": ["v1"],
                    "operations": ["CREATE"], "resources": ["configmaps"],
                }],
                "objectSelector": {"matchLabels": {configuration: "call"}},
                "failurePolicy": spec.failure_policy,
                "timeoutSeconds": spec.timeout.as_secs(),
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }],
        });
        namespace.lab.api.create(&object)?;
        Ok(Self {
            namespace: namespace.clone(),
            spec,
            configuration: configuration.to_owned(),
            name,
            backend: target.backend(namespace),
            path: path_of(&object)?,
        })
    }

    pub fn delete(&self) -> Result<()> {
        self.namespace.lab.api.delete(&self.path)
    }

    /// How an event lists this webhook.
    pub fn attribution(&self) -> Value {
        json!({
            "kind": format!("{:?}", self.spec.kind).to_lowercase(),
            "configuration": self.configuration,
            "name": self.name,
            "failure_policy": self.spec.failure_policy,
        })
    }
}
