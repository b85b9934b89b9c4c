//! The connection is made, and the webhook's end spoils the handshake.

use super::{Account, Group, Rule, is, observed_if};
use crate::{
    diagnose::words::{inferred, observed},
    model::{Cause, Clue, Side, Symptom},
};

pub static INTERRUPTED: Rule = Rule::new(
    Cause::TlsInterrupted,
    |_, failure| is(failure, Symptom::TlsInterrupted),
    |case, group| {
        let is_own = group
            .connections()
            .any(|connection| connection.on(&Side::Webhook).is_some());
        let who = if is_own {
            group.places()
        } else {
            format!("{}, or something on the way to it,", group.places())
        };
        Account::new(format!(
            "The server in {who} closes the connection during the TLS handshake."
        ))
        .fix(
            "Typically it cannot load its certificate, or a mesh sidecar wants mutual TLS on that \
             port: exempt the port from the mesh. Its log should say:",
        )
        .then(case.logs(&group.endpoints, &["--tail=50"]))
    },
);

pub static STALLED: Rule = Rule::new(
    Cause::TlsStalled,
    |_, failure| {
        let was_seen = failure
            .connection()
            .is_some_and(|connection| connection.on(&Side::Webhook).is_some());
        is(failure, Symptom::TlsTimeout).map(|_| observed_if(was_seen))
    },
    |case, group| {
        let received = group
            .connections()
            .find_map(|connection| connection.on(&Side::Webhook)?.detail.from_caller);
        let clue = match received {
            Some(hello) => observed(format!(
                "The ClientHello arrived whole ({} bytes), and no packet is missing",
                hello.bytes
            )),
            None => inferred(
                "Without the webhook's side, an MTU hole that swallows its reply would look the \
                 same",
            ),
        };
        Account::new(format!(
            "The connection to {} is made, and the TLS handshake never finishes.",
            group.places()
        ))
        .clues([clue])
        .fix(
            "The process is hung, throttled or waiting for its certificate. Check its CPU limit \
             and its log:",
        )
        .then(case.logs(&group.endpoints, &["--tail=50"]))
    },
);

pub static NOT_TLS: Rule = Rule::new(
    Cause::NotTls,
    |_, failure| is(failure, Symptom::NotTls),
    |_, group| {
        Account::new(format!(
            "What answers in {} does not speak TLS: typically it is the metrics or health port.",
            group.places()
        ))
        .fix(format!(
            "Point the Service's targetPort at the HTTPS port, or turn TLS on for {}. The API \
             server calls webhooks over HTTPS only.",
            group.ports()
        ))
    },
);

fn alert(group: &Group) -> Option<Clue> {
    let detail = &group.best().connection()?.main().detail;
    let code = detail.alert?;
    let name = match code {
        40 => " (handshake_failure)",
        42 => " (bad_certificate)",
        70 => " (protocol_version)",
        71 => " (insufficient_security)",
        80 => " (internal_error)",
        112 => " (unrecognized_name)",
        116 => " (certificate_required)",
        120 => " (no_application_protocol)",
        _ => "",
    };
    Some(observed(format!(
        "The {} sent TLS alert {code}{name}",
        detail.alert_from.as_ref().unwrap_or(&Side::Webhook)
    )))
}

pub static INCOMPATIBLE: Rule = Rule::new(
    Cause::TlsIncompatible,
    |_, failure| is(failure, Symptom::TlsIncompatible),
    |case, group| {
        Account::new(format!(
            "The API server and {} cannot agree on a TLS handshake.",
            group.places()
        ))
        .clues(alert(group))
        .fix(
            "Let the server offer TLS 1.2 or 1.3 with an ECDHE cipher suite, and HTTP/1.1. An \
             internal_error usually means that it has no certificate to serve:",
        )
        .then(case.logs(&group.endpoints, &["--tail=50"]))
    },
);

pub static CLIENT_CERT: Rule = Rule::new(
    Cause::ClientCertRequired,
    |_, failure| is(failure, Symptom::ClientCertRequired),
    |_, group| {
        let asked = group
            .connections()
            .any(|connection| connection.main().detail.client_cert_requested);
        Account::new(format!(
            "The server in {} demands a client certificate, and the API server has none that it \
             accepts.",
            group.places()
        ))
        .clues(asked.then(|| {
            observed(
                "The webhook asked for a client certificate, and answered the caller's reply with \
                 an alert",
            )
        }))
        .clues(alert(group))
        .fix(
            "Turn client authentication off for that port, or give the API server a certificate \
             for it through --admission-control-config-file. Managed control planes allow only \
             the first.",
        )
    },
);
