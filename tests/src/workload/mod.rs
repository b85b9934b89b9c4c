//! What runs on the cluster. No controller runs in the lab, so these types write the objects that
//! the kubelet and the controllers would.

mod call;
pub mod phantom;
mod pod;
mod program;
mod service;
mod webhook;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

pub use call::{Call, Reply};
pub use pod::{Pod, PodSpec, PodState};
pub use program::{Certificate, ClientCertificate, Listen, Program, Stack, Tls};
pub use service::{Service, ServiceSpec};
pub use webhook::{Kind, Target, Webhook, WebhookSpec};

use crate::cluster::Lab;

/// Each scenario has its own, so that all can share a cluster.
#[derive(Clone)]
pub struct Namespace<'a> {
    pub lab: &'a Lab,
    pub name: String,
}

impl<'a> Namespace<'a> {
    pub fn create(lab: &'a Lab, name: &str) -> Result<Self> {
        lab.api.create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )?;
        lab.api.create(&json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": {"namespace": name, "name": "default"},
        }))?;
        let name = name.to_owned();
        Ok(Self { lab, name })
    }

    /// A name outside the cluster's DNS, for URL webhooks and ExternalName Services.
    pub fn external_name(&self) -> String {
        format!("{}.lab.test", self.name)
    }

    pub fn dir(&self) -> PathBuf {
        self.lab.site.dir.join("namespaces").join(&self.name)
    }
}

fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
