//! A kind of object that could not be read.

use std::{borrow::Borrow, fmt};

use crate::evidence::api::Unread;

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

impl Gap {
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
    let gap = |why: &Unread| Gap {
        part,
        why: why.clone(),
        backend: None,
    };
    read.inspect_err(|why| gaps.push(gap(why.borrow()))).ok()
}
