//! A small client of the lab's API server, with every right.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::host::Netns;

/// Every lab can share it: the API server is reachable only from inside its own lab.
pub const ADMIN_TOKEN: &str = "lab-admin";

#[derive(Clone)]
pub struct Api {
    /// Where nodes and pods reach the API server.
    pub url: String,
    net: Netns,
    http: ureq::Agent,
}

pub struct Response {
    pub code: u16,
    pub warnings: Vec<String>,
    pub body: String,
}

impl Api {
    pub(super) fn new(url: String, net: Netns, ca: &str) -> Result<Self> {
        let roots = RootCerts::new_with_certs(&[Certificate::from_pem(ca.as_bytes())?]);
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .unversioned_rustls_crypto_provider(crate::roles::provider());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            // The lab writes as a person does, and must not be taken for an operator.
            .user_agent("kubectl-lab")
            .http_status_as_error(false)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .build();
        let http = config.into();
        Ok(Self { url, net, http })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.url.trim_start_matches("https://").parse()?)
    }

    /// Creates `object` at the path that follows from its kind, and returns it as stored.
    pub fn create(&self, object: &Value) -> Result<Value> {
        self.json("POST", &collection_of(object)?, Some(object))
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json("GET", path, None)
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, path: &str, changes: &Value) -> Result<Value> {
        self.json("PATCH", path, Some(changes))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.json("DELETE", path, None).map(drop)
    }

    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response> {
        self.request_within(Duration::from_secs(45), method, path, body)
    }

    /// Hangs up after `limit`, with a [`ureq::Error::Timeout`].
    pub fn request_within(
        &self,
        limit: Duration,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response> {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {ADMIN_TOKEN}"))
            .header("Content-Type", content_type)
            .body(body.map(Value::to_string).unwrap_or_default())?;
        let request = self
            .http
            .configure_request(request)
            .timeout_global(Some(limit))
            .build();
        self.net.enter(|| {
            let mut response = self.http.run(request)?;
            let warnings = response.headers().get_all("Warning").iter();
            Ok(Response {
                code: response.status().as_u16(),
                warnings: warnings
                    .flat_map(|w| w.to_str())
                    .map(str::to_owned)
                    .collect(),
                body: response.body_mut().read_to_string()?,
            })
        })
    }

    fn json(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        let Response { code, body, .. } = self
            .request(method, path, body)
            .with_context(|| format!("{method} {path}"))?;
        ensure!(code < 300, "{method} {path} gave {code}: {body}");
        Ok(serde_json::from_str(&body)?)
    }
}

/// The path of an object, for [`Api::get`], [`Api::patch`] and [`Api::delete`].
pub fn path_of(object: &Value) -> Result<String> {
    let name = object["metadata"]["name"].as_str().context("no name")?;
    Ok(format!("{}/{name}", collection_of(object)?))
}

fn collection_of(object: &Value) -> Result<String> {
    let version = object["apiVersion"].as_str().context("no apiVersion")?;
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object["kind"].as_str().context("no kind")?.to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}s"),
    };
    Ok(match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    })
}
