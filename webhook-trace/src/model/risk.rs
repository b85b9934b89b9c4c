//! What `audit` finds.

use std::fmt;

use serde::{Serialize, Serializer};

use super::FixStep;

/// The worst is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Low,
    Medium,
    High,
}

impl Severity {
    pub const WORST_FIRST: [Self; 3] = [Self::High, Self::Medium, Self::Low];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Severity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Risk {
    pub check: &'static str,
    pub severity: Severity,
    pub backend: String,
    pub summary: String,
    pub fix: Vec<FixStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Audit {
    pub version: u32,
    /// The worst first.
    pub risks: Vec<Risk>,
    /// How many risks were left out on request.
    pub muted: usize,
    /// How many were checked.
    #[serde(skip)]
    pub backends: usize,
    pub blind_spots: Vec<String>,
}
