//! Certificates: those that an endpoint serves, and those of a `caBundle`. Both are public.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use x509_parser::{extensions::GeneralName, pem::Pem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// DNS names and addresses. The API server ignores the common name.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub der: ByteString,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let alternatives = parsed.subject_alternative_name().ok().flatten();
        let names = alternatives
            .iter()
            .flat_map(|extension| &extension.value.general_names);
        // 9999-12-31 means "never", and is a day past what a timestamp holds.
        let time = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        Some(Self {
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            names: names.filter_map(name).collect(),
            not_before: time(parsed.validity().not_before.timestamp()),
            not_after: time(parsed.validity().not_after.timestamp()),
            der: ByteString(der.to_vec()),
        })
    }

    /// Whether its server makes it anew, on a schedule that would otherwise look like an expiry.
    pub fn renews_itself(&self) -> bool {
        // cert-manager's own webhook serves one of 7 days, and Vault's injector one of 24 hours.
        let issuers = ["CN=cert-manager-webhook-ca", "CN=Agent Inject CA"];
        !self.is_self_issued() && issuers.contains(&self.issuer.as_str())
    }

    pub fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&time)
    }
}

fn name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaBundle {
    /// The API server falls back on its system's roots.
    Empty,
    /// An APIService with `insecureSkipTLSVerify`.
    NotChecked,
    /// It holds no PEM block with a certificate.
    Unreadable,
    Certificates(Vec<Certificate>),
}

impl CaBundle {
    /// Keeps the certificates only: a bundle that was pasted together may hold a key.
    pub fn parse(pem: &[u8]) -> Self {
        if pem.is_empty() {
            return Self::Empty;
        }
        let blocks = Pem::iter_from_buffer(pem).take(1000).flatten();
        let blocks: Vec<_> = blocks
            .filter(|block| block.label == "CERTIFICATE")
            .collect();
        let parsed = blocks
            .iter()
            .filter_map(|block| Certificate::parse(&block.contents));
        match parsed.collect::<Vec<_>>() {
            certificates if certificates.is_empty() => Self::Unreadable,
            certificates => Self::Certificates(certificates),
        }
    }
}

/// What the certificate probe got from one endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedChain {
    pub endpoint: SocketAddr,
    /// The endpoint's own certificate first. Empty if there is an `error`.
    pub chain: Vec<Certificate>,
    pub error: Option<String>,
}
