//! What `chain` finds.

use serde::Serialize;

use super::{Status, Webhook};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Chains {
    pub version: u32,
    pub writes: Vec<Chain>,
    pub blind_spots: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Chain {
    pub operation: String,
    pub resource: String,
    pub namespace: Option<String>,
    /// For what a controller creates, the name of the object that it is created for.
    pub name: Option<String>,
    /// The resource whose controller makes this write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_for: Option<String>,
    pub worst_case_seconds: u32,
    /// In the API server's order.
    pub webhooks: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Call {
    #[serde(flatten)]
    pub webhook: Webhook,
    pub backend: String,
    pub timeout_seconds: u32,
    /// `yes` or `maybe`.
    #[serde(rename = "match")]
    pub matched: &'static str,
    /// Why it is `maybe`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It may be called a second time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reinvoked: bool,
    pub status: Status,
    pub typical_ms: Option<f64>,
}
