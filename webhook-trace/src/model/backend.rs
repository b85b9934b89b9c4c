//! What the wire can name: a backend, with its webhooks and endpoints.

use std::net::SocketAddr;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::WebhookKind;

pub const DEFAULT_TIMEOUT_SECONDS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    /// `namespace/service:port`, a URL's `host:port`, or a `--target` name.
    pub name: String,
    pub destination: Destination,
    pub webhooks: Vec<Webhook>,
    /// The shortest of its webhooks'.
    pub timeout_seconds: u32,
    /// The Service's ClusterIPs, with its port.
    pub service_addresses: Vec<SocketAddr>,
    pub endpoints: Vec<Endpoint>,
}

/// How a configuration names its backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Destination {
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    Url {
        /// A name, or an address without brackets.
        host: String,
        port: u16,
    },
    /// Given with `--target`.
    Target { name: String },
}

impl Destination {
    pub fn backend_name(&self) -> String {
        match self {
            Self::Service {
                namespace,
                name,
                port,
            } => format!("{namespace}/{name}:{port}"),
            Self::Url { host, port } if host.contains(':') => format!("[{host}]:{port}"),
            Self::Url { host, port } => format!("{host}:{port}"),
            Self::Target { name } => name.clone(),
        }
    }

    /// The API server itself, which passes the call on to the APIService in the path.
    pub fn is_api_server(&self) -> bool {
        matches!(self, Self::Service { namespace, name, .. } if namespace == "default" && name == "kubernetes")
    }

    /// The name that the API server sends in TLS, and expects in the certificate.
    pub fn server_name(&self) -> Option<String> {
        match self {
            Self::Service {
                namespace, name, ..
            } => Some(format!("{name}.{namespace}.svc")),
            Self::Url { host, .. } => Some(host.clone()),
            Self::Target { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Webhook {
    pub kind: WebhookKind,
    /// For a conversion webhook or an APIService, this and `name` are both the object's name.
    pub configuration: String,
    pub name: String,
    pub failure_policy: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub pod: Option<String>,
    pub node: Option<String>,
    pub ready: bool,
    pub terminating: bool,
}

impl Endpoint {
    /// An address that was reused by another pod is another endpoint.
    pub fn is_same(&self, other: &Self) -> bool {
        self.address == other.address
            && (self.pod.is_none() || other.pod.is_none() || self.pod == other.pod)
    }

    /// An address that no Kubernetes object says anything about.
    pub fn bare(address: SocketAddr) -> Self {
        Self {
            address,
            pod: None,
            node: None,
            ready: true,
            terminating: false,
        }
    }
}

impl Backend {
    /// One of which only the name is known.
    pub fn bare(destination: Destination) -> Self {
        Self {
            name: destination.backend_name(),
            destination,
            webhooks: Vec::new(),
            timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
            service_addresses: Vec::new(),
            endpoints: Vec::new(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_named(name, &self.name, &self.webhooks)
    }

    pub fn timeout(&self) -> SignedDuration {
        SignedDuration::from_secs(self.timeout_seconds.into())
    }
}

/// Whether a user's NAME means this backend: its own name, with or without the port, or that of
/// one of its webhooks or configurations.
pub fn is_named(name: &str, backend: &str, webhooks: &[Webhook]) -> bool {
    backend == name
        || backend
            .rsplit_once(':')
            .is_some_and(|(bare, _)| bare == name)
        || webhooks
            .iter()
            .any(|webhook| webhook.name == name || webhook.configuration == name)
}
