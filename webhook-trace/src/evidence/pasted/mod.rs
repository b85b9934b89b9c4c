//! Finds failed webhook calls in text, as people really have it.

mod clean;
mod reason;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use regex::{Captures, Regex};

use self::clean::{Squeezed, clean, pattern};
pub use self::{clean::decode, reason::read as read_reason};
use crate::model::{Backend, Destination, PastedError, Subject, Webhook, WebhookKind};

pub const LARGEST_INPUT: usize = 16 << 20;
const MOST_ERRORS: usize = 64;
/// More squeezed bytes than any reason has.
const LONGEST_REASON: usize = 700;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoError {
    #[error(
        "the webhook {0} was reached and denied the request: that is its verdict, not a failed \
         call"
    )]
    Denied(String),
    #[error(
        "the text has no failed webhook call. Paste the whole error, with its `failed calling \
         webhook \"NAME\"` or `conversion webhook for`, or run `webhook-trace why NAME`"
    )]
    NotFound,
}

/// Returns one error for each webhook and symptom, in the order of the text.
pub fn parse(bytes: &[u8]) -> Result<Vec<PastedError>, NoError> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:[Ff]ailedcalling(?:admission)?webhook(?<name>[A-Za-z0-9][A-Za-z0-9._-]*):",
            r"|conversionwebhookfor(?<group>[a-z0-9][a-z0-9.-]*)/[a-z0-9]+,Kind=(?<kind>[A-Za-z0-9]+?)failed:)",
            r"(?:failedtocallwebhook:)?",
            r"(?:Post<?https://(?<host>\[[0-9a-f:]+\]|[A-Za-z0-9<*][A-Za-z0-9<>*._-]*)(?::(?<port>[0-9]{1,5}))?[^:]*:)?",
        ))
    });
    static DENIAL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"admissionwebhook([A-Za-z0-9._-]+?)deniedtherequest"));

    let cleaned = clean(&decode(bytes));
    let squeezed = Squeezed::new(&cleaned).text;
    let mut errors = Vec::<PastedError>::new();
    // Walks along with the matches, so that a long log is read once.
    let (mut rest, mut rest_at) = (cleaned.as_str(), 0);
    for head in HEAD.captures_iter(&squeezed) {
        let end = head.get_match().end();
        (rest, rest_at) = (clean::skip(rest, end - rest_at), end);
        let reason = &rest[..rest.len() - clean::skip(rest, LONGEST_REASON).len()];
        let error = error(&head, reason);
        let is_same = |other: &PastedError| {
            (&other.subject, &other.host, other.reason.symptom)
                == (&error.subject, &error.host, error.reason.symptom)
        };
        if !errors.iter().any(is_same) {
            errors.push(error);
        }
        if errors.len() == MOST_ERRORS {
            break;
        }
    }
    if !errors.is_empty() {
        return Ok(errors);
    }
    Err(DENIAL
        .captures(&squeezed)
        .map_or(NoError::NotFound, |denial| {
            NoError::Denied(denial[1].to_owned())
        }))
}

fn error(head: &Captures, reason: &str) -> PastedError {
    let part = |name| head.name(name).map(|part| part.as_str().to_owned());
    let subject = match part("name") {
        Some(webhook) => Subject::Admission { webhook },
        None => Subject::Conversion {
            group: part("group").unwrap_or_default(),
            kind: part("kind").unwrap_or_default(),
        },
    };
    let number = part("port").and_then(|digits| digits.parse().ok());
    let reason = reason::read(reason);
    PastedError {
        subject,
        host: part("host").map(|host| {
            (
                host.trim_matches(['[', ']']).to_owned(),
                number.unwrap_or(443),
            )
        }),
        address: reason::address(&reason.text),
        reason,
    }
}

/// The indices of the backends that `error` is about. Several configurations may use one
/// webhook name, and then the URL tells them apart.
pub fn about<'a>(error: &PastedError, backends: impl Iterator<Item = &'a Backend>) -> Vec<usize> {
    let is_subject = |webhook: &Webhook| match &error.subject {
        Subject::Admission { webhook: name } => webhook.name == *name,
        Subject::Conversion { group, .. } => {
            webhook.kind == WebhookKind::Conversion
                && webhook
                    .name
                    .split_once('.')
                    .is_some_and(|(_, rest)| rest == group)
        }
    };
    let destination = destination(error);
    let score = |backend: &Backend| {
        let by_name = backend.webhooks.iter().any(is_subject);
        2 * u8::from(by_name) + u8::from(Some(&backend.destination) == destination.as_ref())
    };
    let scores: Vec<_> = backends.map(score).collect();
    let best = scores.iter().copied().max().filter(|&best| best > 0);
    (0..scores.len())
        .filter(|&index| Some(scores[index]) == best)
        .collect()
}

pub fn names(error: &PastedError, name: &str) -> bool {
    matches!(&error.subject, Subject::Admission { webhook } if webhook == name)
}

fn destination(error: &PastedError) -> Option<Destination> {
    let (host, port) = error.host.clone()?;
    Some(match host.split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc"] => Destination::Service {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            port,
        },
        _ => Destination::Url { host, port },
    })
}

/// As much of a backend as the error alone tells.
pub fn backend_of(error: &PastedError) -> Backend {
    let destination = destination(error).unwrap_or_else(|| Destination::Target {
        name: match &error.subject {
            Subject::Admission { webhook } => webhook.clone(),
            Subject::Conversion { group, kind } => format!("{kind}.{group}"),
        },
    });
    Backend {
        name: destination.backend_name(),
        destination,
        webhooks: Vec::new(),
        timeout_seconds: 10,
        service_addresses: Vec::new(),
        endpoints: Vec::new(),
    }
}
