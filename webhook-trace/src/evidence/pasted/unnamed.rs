//! Text about a failed call that does not have the API server's usual beginning.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    calls,
    clean::{pattern, worded},
    reason,
};
use crate::model::{PastedError, Reason, Subject, Symptom};

type Found<'a> = Box<dyn Iterator<Item = PastedError> + 'a>;

/// The ways to read the text, the most telling first.
pub(super) fn find<'a>(text: &'a str, squeezed: &'a str) -> impl Iterator<Item = Found<'a>> {
    let ways: [Found; 4] = [
        Box::new(calls::headless(text, squeezed)),
        Box::new(annotations(text)),
        Box::new(phrases(text)),
        Box::new(tails(text)),
    ];
    ways.into_iter()
}

fn error(subject: Subject, reason: Reason) -> PastedError {
    let address = reason::address(&reason.text);
    PastedError {
        subject,
        host: None,
        address,
        reason,
    }
}

/// An audit event names each webhook that failed open, and no more.
fn annotations(text: &str) -> impl Iterator<Item = PastedError> {
    static FAILED_OPEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"failed-open\.[a-z]+\.webhook\.admission\.k8s\.io/round_[0-9]+_index_[0-9]+[\\"' ]*[:=][\\"'\s]*([a-z0-9][a-z0-9.-]*)"#,
        )
    });
    FAILED_OPEN.captures_iter(text).map(|found| {
        let (symptom, text) = (Symptom::CutOff, "it failed open".to_owned());
        error(
            Subject::Admission {
                webhook: found[1].to_owned(),
            },
            Reason { symptom, text },
        )
    })
}

fn phrases(text: &str) -> impl Iterator<Item = PastedError> {
    static PHRASES: LazyLock<Vec<(Regex, Symptom)>> = LazyLock::new(|| {
        // A Go server's own log, where the API server is the remote end.
        let log = |rest| format!(r"TLS handshake error from \S+ (?:{rest})");
        let phrases = [
            (log("remote error: tls: (?:bad certificate|unknown certificate(?: authority)?|expired certificate)"), Symptom::CertRejected),
            (log("tls: client didn.?t provide a certificate"), Symptom::ClientCertRequired),
            (log("(?:tls: )?no certificates? (?:configured|available|found)"), Symptom::TlsIncompatible),
            (log("tls: (?:no cipher suite supported by both|client offered only unsupported versions)"), Symptom::TlsIncompatible),
            (log(r"EOF|(?:read|write) tcp \S+ (?:i/o timeout|read: connection reset by peer)"), Symptom::Other),
            (concat!(
                "request did not complete within (?:requested timeout|the allotted timeout|[0-9]+s)",
                "|the server was unable to return a response in the time allotted",
                "|failed to complete (?:mutation|validation) in [0-9]+s",
                r"|apiserver\.latency\.k8s\.io/(?:mutating|validating)-webhook",
            ).to_owned(), Symptom::WriteTimeout),
        ];
        phrases
            .map(|(source, symptom)| (worded(&source), symptom))
            .into()
    });
    PHRASES.iter().filter_map(|(phrase, symptom)| {
        let words: Vec<_> = phrase.find(text)?.as_str().split_whitespace().collect();
        Some(error(
            Subject::Unnamed,
            Reason {
                symptom: *symptom,
                text: words.join(" "),
            },
        ))
    })
}

/// A reason by itself.
fn tails(text: &str) -> impl Iterator<Item = PastedError> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        worded(concat!(
            r"(?<before>(?:to call webhook|error trying to reach service): )|(?<head>[Ff]ailed calling webhook)",
            r"|\b(?:x509:|tls:|(?:dial|read|write) tcp|dial timeout|proxy error|proxyconnect|remote error",
            r"|net/http:|http: server gave|context deadline|connection re[fs]|no route to host|i/o timeout",
            r"|no endpoints|no service port|service [a-z0-9-]+ not found|cannot route|No agent|Address is not",
            r"|received invalid webhook|expected webhook response)",
        ))
    });
    let mut read_up_to = 0;
    START.captures_iter(text).filter_map(move |found| {
        let start = found
            .name("before")
            .map_or(found.get_match().start(), |it| it.end());
        let rest = &text[start..];
        let mut reason = reason::read(&rest[..rest.floor_char_boundary(reason::LONGEST)]);
        if found.name("head").is_some() {
            reason.symptom = Symptom::CutOff;
        }
        // One reason may hold the start of another.
        let is_new = start >= read_up_to && reason.symptom != Symptom::Other;
        is_new.then(|| {
            read_up_to = start + reason.text.len();
            error(Subject::Unnamed, reason)
        })
    })
}
