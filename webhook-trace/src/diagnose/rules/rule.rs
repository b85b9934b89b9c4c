//! What a rule is.

use super::{explanation::Explanation, scope::Scope};
pub use crate::diagnose::failures::state::Presence;
use crate::{
    diagnose::{facts::backend::Facts, failures::failure::Failure},
    model::{Basis, Cause, Endpoint, Hop},
};

pub trait Rule: Sized + 'static {
    const ENTRY: &'static Entry;

    /// The value holds all that the words need.
    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>>;

    fn explain(&self, scope: &Scope) -> Explanation;
}

pub struct Entry {
    pub cause: Cause,
    pub specificity: Specificity,
    /// Its place on the path that `top` draws.
    pub hop: Option<Hop>,
    /// This and the rest are its part of the manual, in Markdown.
    pub section: Section,
    pub symptom: &'static str,
    pub known_by: &'static str,
    pub fix: &'static str,
}

/// Between claims of the same basis, the first of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specificity {
    /// Other causes follow from it.
    Root,
    /// It rests on evidence besides the symptom.
    Specific,
    /// It rests on the absence of evidence, or has several causes of its own.
    Broad,
    /// It is little more than the symptom.
    General,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Objects,
    Listener,
    Network,
    Tls,
    Handler,
}

pub struct Claim<R> {
    rule: R,
    basis: Basis,
    is_only_possible: bool,
    presence: Presence,
    endpoints: Vec<Endpoint>,
}

impl<R> Claim<R> {
    /// `is_observed` means that the cause was seen, and not just its symptom.
    pub fn new(rule: R, is_observed: bool) -> Self {
        Self {
            rule,
            basis: if is_observed {
                Basis::Observed
            } else {
                Basis::Inferred
            },
            is_only_possible: false,
            presence: Presence::Unknown,
            endpoints: Vec::new(),
        }
    }

    pub fn observed(rule: R) -> Self {
        Self::new(rule, true)
    }

    pub fn inferred(rule: R) -> Self {
        Self::new(rule, false)
    }

    /// Another cause fits just as well, so this one is named and never wins.
    pub fn possible(rule: R) -> Self {
        Self {
            is_only_possible: true,
            ..Self::inferred(rule)
        }
    }

    pub fn presence(self, presence: Presence) -> Self {
        Self { presence, ..self }
    }

    /// Narrows a failure that no source could place to the endpoints that have the cause.
    pub fn at<'e>(self, endpoints: impl IntoIterator<Item = &'e Endpoint>) -> Self {
        let endpoints = endpoints.into_iter().cloned().collect();
        Self { endpoints, ..self }
    }
}

/// A claim of any rule.
pub struct Candidate {
    pub entry: &'static Entry,
    pub basis: Basis,
    pub is_only_possible: bool,
    pub presence: Presence,
    /// Empty where the rule knows no better than the failure.
    pub endpoints: Vec<Endpoint>,
    pub explain: Box<dyn Fn(&Scope) -> Explanation>,
}

pub struct Registered {
    pub entry: &'static Entry,
    pub detect: fn(&Facts, &Failure) -> Option<Candidate>,
}

pub const fn register<R: Rule>() -> Registered {
    Registered {
        entry: R::ENTRY,
        detect: |facts, failure| {
            let claim = R::detect(facts, failure)?;
            Some(Candidate {
                entry: R::ENTRY,
                basis: claim.basis,
                is_only_possible: claim.is_only_possible,
                presence: claim.presence,
                endpoints: claim.endpoints,
                explain: Box::new(move |scope| claim.rule.explain(scope)),
            })
        },
    }
}
