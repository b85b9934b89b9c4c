//! Finds failed calls in text, as people really have it.

pub mod api_services;
mod calls;
mod clean;
mod phrases;
mod reason;
mod subject;
#[cfg(test)]
mod tests;
mod unnamed;

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use self::clean::{Squeezed, clean, pattern};
pub use self::{
    reason::read as read_reason,
    subject::{about, backend_of, names, names_none},
};
use crate::model::{PastedError, Symptom};

pub const LARGEST_INPUT: usize = 16 << 20;
pub const MOST_ERRORS: usize = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pasted {
    /// One for each webhook and symptom, in the order of the text.
    pub errors: Vec<PastedError>,
    /// How many were left out because later calls got further, as during an install.
    pub overtaken: usize,
    /// How many were left out because of [`MOST_ERRORS`].
    pub past_limit: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoError {
    #[error(
        "the webhook {0} was reached and denied the request: that is its verdict, not a failed \
         call"
    )]
    Denied(String),
    #[error(
        "the webhook {0} was not called: it declares side effects, so the API server refuses dry \
         runs. Its configuration needs sideEffects: None or NoneOnDryRun"
    )]
    NoDryRun(String),
    #[error(
        "the ValidatingAdmissionPolicy {0} denied the request. That is no webhook, and no call failed"
    )]
    Policy(String),
    #[error(
        "the text says that the API server itself could not be reached, so no webhook was called"
    )]
    ApiServer,
    #[error(
        "the text has no failed webhook call. Paste the whole error, with its `failed calling \
         webhook \"NAME\"` or `conversion webhook for`, or run `webhook-trace why NAME`"
    )]
    NotFound,
}

pub fn parse(bytes: &[u8]) -> Result<Pasted, NoError> {
    let text = clean(&encoding_rs::UTF_8.decode(bytes).0);
    let squeezed = Squeezed::new(&text).text;
    let mut pasted = sift(calls::named(&text, &squeezed).chain(api_services::find(&text)));
    if pasted.errors.is_empty() {
        // A denial's message may quote any error of the webhook's own.
        no_call(&squeezed).map_or(Ok(()), Err)?;
        pasted = unnamed::find(&text, &squeezed)
            .map(sift)
            .find(|it| !it.errors.is_empty())
            .ok_or(NoError::NotFound)?;
    }
    Ok(pasted)
}

fn no_call(squeezed: &str) -> Option<NoError> {
    static NO_CALL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"admissionwebhook(?<denied>[A-Za-z0-9._-]+?)deniedtherequest",
            r"|admissionwebhook(?<dry>[A-Za-z0-9._-]+?)doesnotsupportdryrun",
            r"|ValidatingAdmissionPolicy(?<policy>[a-z0-9.-]+?)withbinding",
            r"|Unabletoconnecttotheserver|Theconnectiontotheserver|Kubernetesclusterunreachable",
        ))
    });
    let found = NO_CALL.captures(squeezed)?;
    let part = |name| found.name(name).map(|it| it.as_str().to_owned());
    let named = (part("denied").map(NoError::Denied))
        .or(part("dry").map(NoError::NoDryRun))
        .or(part("policy").map(NoError::Policy));
    named.or(Some(NoError::ApiServer))
}

/// Keeps the first of each kind of error, unless later calls got past it for good.
fn sift(found: impl Iterator<Item = PastedError>) -> Pasted {
    // For each callee, its errors with their first and last place in the text.
    let mut callees = HashMap::<_, Vec<(usize, usize, PastedError)>>::new();
    for (at, error) in found.enumerate() {
        let own = callees
            .entry((error.subject.clone(), error.host.clone()))
            .or_default();
        match own
            .iter_mut()
            .find(|it| it.2.reason.symptom == error.reason.symptom)
        {
            Some((_, last, _)) => *last = at,
            None => own.push((at, at, error)),
        }
    }
    let (mut kept, mut overtaken) = (Vec::new(), 0);
    for own in callees.values() {
        for (first, last, error) in own {
            let is_overtaken = progress(error).is_some()
                && own
                    .iter()
                    .any(|(next, _, it)| next > last && progress(it) > progress(error));
            overtaken += usize::from(is_overtaken);
            kept.extend((!is_overtaken).then_some((first, error)));
        }
    }
    kept.sort_by_key(|(first, _)| *first);
    Pasted {
        past_limit: kept.len().saturating_sub(MOST_ERRORS),
        errors: kept
            .iter()
            .take(MOST_ERRORS)
            .map(|it| it.1.clone())
            .collect(),
        overtaken,
    }
}

/// How far the call got, for the errors that a webhook passes through as it starts.
fn progress(error: &PastedError) -> Option<u8> {
    match error.reason.symptom {
        Symptom::ServiceMissing => Some(0),
        Symptom::NoEndpoints => Some(1),
        Symptom::Refused => Some(2),
        symptom if symptom.is_certificate() => Some(3),
        Symptom::BadAnswer => Some(4),
        _ => None,
    }
}
