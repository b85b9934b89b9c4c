//! A kind of object that could not be read.

use std::{borrow::Borrow, fmt};

use crate::{evidence::api::Unread, model::WebhookKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Mutating,
    Validating,
    ApiServices,
    Conversions,
    ApiServers,
    SystemPods,
    Nodes,
    Service,
    EndpointSlices,
    Policies,
    Pods,
}

#[derive(Clone, Debug)]
pub struct Gap {
    pub part: Part,
    pub why: Unread,
    /// Unset for what is the same for every backend.
    pub backend: Option<String>,
}

impl From<&WebhookKind> for Part {
    fn from(kind: &WebhookKind) -> Self {
        match kind {
            WebhookKind::Mutating => Self::Mutating,
            WebhookKind::Validating => Self::Validating,
            WebhookKind::ApiService => Self::ApiServices,
            _ => Self::Conversions,
        }
    }
}

impl Gap {
    pub fn new(part: Part, why: Unread) -> Self {
        let backend = None;
        Self { part, why, backend }
    }

    pub fn is_of_definitions(&self) -> bool {
        matches!(
            self.part,
            Part::Mutating | Part::Validating | Part::ApiServices | Part::Conversions
        )
    }

    /// No second try would help.
    pub fn is_forbidden(&self) -> bool {
        self.why == Unread::Forbidden
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.part {
            Part::Mutating => "Mutating webhook configurations",
            Part::Validating => "Validating webhook configurations",
            Part::ApiServices => "APIServices",
            Part::Conversions => "Conversion webhooks, which are in CRDs",
            Part::ApiServers => "The API servers' addresses",
            Part::SystemPods => "The pods of kube-system, with the API server's proxy settings",
            Part::Nodes => "The nodes",
            Part::Service => "The Service",
            Part::EndpointSlices => "The EndpointSlices",
            Part::Policies => "The NetworkPolicies",
            Part::Pods => "The pods",
        };
        write!(f, "{what}: {}", self.why)
    }
}

pub fn note<T>(gaps: &mut Vec<Gap>, part: Part, read: Result<T, impl Borrow<Unread>>) -> Option<T> {
    read.inspect_err(|why| gaps.push(Gap::new(part, why.borrow().clone())))
        .ok()
}
