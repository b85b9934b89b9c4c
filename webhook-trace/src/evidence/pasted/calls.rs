//! The API server's errors about a call to an admission or conversion webhook.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{
    clean::{self, pattern},
    reason,
};
use crate::model::{PastedError, Reason, Subject, Symptom};

/// More squeezed bytes than any reason has.
const LONGEST_REASON: usize = 700;
const POST: &str = r"Post<?https://(?<host>\[[0-9a-f:]+\]|[A-Za-z0-9<*][A-Za-z0-9<>*._-]*)(?::(?<port>[0-9]{1,5}))?(?<path>[^:]{0,400}):";

pub(super) fn named<'a>(text: &'a str, squeezed: &'a str) -> impl Iterator<Item = PastedError> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            "(?:{}|{}|{})(?<called>failedtocallwebhook:)?(?:{POST})?",
            r"[Ff]ailedcalling(?:admission)?webhook(?<name>[A-Za-z0-9][A-Za-z0-9._-]*)[:;]",
            r"admissionwebhook(?<modifier>[A-Za-z0-9._-]+?)(?<bad>attemptedtomodifytheobject)",
            r"conversionwebhookfor(?<group>[a-z0-9][a-z0-9.-]*)/[a-z0-9]+,Kind=(?<kind>[A-Za-z0-9]+?)(?:failed:|(?<invalid>returned|failed,))",
        ))
    });
    find(&HEAD, text, squeezed)
}

/// Errors that have lost their beginning.
pub(super) fn headless<'a>(text: &'a str, squeezed: &'a str) -> impl Iterator<Item = PastedError> {
    static HEAD: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!("(?<called>tocallwebhook:)?{POST}")));
    find(&HEAD, text, squeezed)
}

fn find<'a>(
    head: &'a Regex,
    text: &'a str,
    squeezed: &'a str,
) -> impl Iterator<Item = PastedError> {
    // Walks along with the matches, so that a long log is read once.
    let (mut rest, mut rest_at) = (text, 0);
    head.captures_iter(squeezed).filter_map(move |head| {
        let end = head.get_match().end();
        (rest, rest_at) = (clean::skip(rest, end - rest_at), end);
        error(
            &head,
            &rest[..rest.len() - clean::skip(rest, LONGEST_REASON).len()],
        )
    })
}

fn error(head: &Captures, rest: &str) -> Option<PastedError> {
    let part = |name| head.name(name).map(|part| part.as_str().to_owned());
    let subject = match (
        part("name").or(part("modifier")),
        part("group").zip(part("kind")),
    ) {
        (Some(webhook), _) => Subject::Admission { webhook },
        (_, Some((group, kind))) => Subject::Conversion { group, kind },
        _ => Subject::Unnamed,
    };
    let number = part("port")
        .and_then(|digits| digits.parse().ok())
        .unwrap_or(443);
    let host = part("host").map(|host| (host.trim_matches(['[', ']']).to_owned(), number));
    // Any client's error has a URL. The API server's to a webhook has one of these marks.
    let is_a_call = subject != Subject::Unnamed
        || part("called").is_some()
        || part("host")?.rsplit('.').next() == Some("svc")
        || part("path").is_some_and(|it| it.contains("?timeout=") && !it.starts_with("/api"));
    let answered = |text: &str| Reason {
        symptom: Symptom::BadAnswer,
        text: text.to_owned(),
    };
    let mut reason = reason::read(rest);
    match (reason.symptom, &subject) {
        _ if part("bad").is_some() => reason = answered("attempted to modify the object"),
        _ if part("invalid").is_some() => {
            reason = answered("it returned objects that are not valid");
        }
        // The colon that seemed to end the URL was that of its port.
        _ if part("path").is_some_and(|it| it.is_empty())
            && rest.starts_with(|it: char| it.is_ascii_digit()) =>
        {
            reason = Reason {
                symptom: Symptom::CutOff,
                text: String::new(),
            };
        }
        // Go puts the URL before every error that is not the server's own answer.
        _ if host.is_some() => {}
        (Symptom::Proxy, _) if part("called").is_some() && !reason.text.starts_with("proxy") => {
            reason.symptom = Symptom::BadAnswer;
        }
        (Symptom::Other, Subject::Conversion { .. }) => reason.symptom = Symptom::BadAnswer,
        _ => {}
    }
    let address = reason::address(&reason.text);
    is_a_call.then_some(PastedError {
        subject,
        host,
        address,
        reason,
    })
}
