//! The connection is made, and the webhook's end spoils the handshake.

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::Scope,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{backend::Facts, reports::Detail},
        failures::failure::Failure,
    },
    model::{Cause, Hop, Side, Symptom},
};

const HANDSHAKE_FAILURE: u8 = 40;
const PROTOCOL_VERSION: u8 = 70;
const INTERNAL_ERROR: u8 = 80;
const UNRECOGNIZED_NAME: u8 = 112;
const NO_APPLICATION_PROTOCOL: u8 = 120;

/// One that was sent in the clear, or that the error names.
struct Alert {
    code: u8,
    from: Side,
}

impl Alert {
    fn of(facts: &Facts, failure: &Failure) -> Option<Self> {
        let detail = failure.connection().map(|it| &it.main().detail);
        let ((Some(code), _) | (None, Detail::Alert(code))) =
            (detail.and_then(|it| it.alert), failure.detail(facts))
        else {
            return None;
        };
        let from = detail
            .and_then(|it| it.alert_from.clone())
            .unwrap_or(Side::Webhook);
        Some(Self { code, from })
    }

    fn clue(&self) -> String {
        let name = match self.code {
            HANDSHAKE_FAILURE => " (handshake_failure)",
            42 => " (bad_certificate)",
            PROTOCOL_VERSION => " (protocol_version)",
            71 => " (insufficient_security)",
            INTERNAL_ERROR => " (internal_error)",
            UNRECOGNIZED_NAME => " (unrecognized_name)",
            116 => " (certificate_required)",
            NO_APPLICATION_PROTOCOL => " (no_application_protocol)",
            _ => "",
        };
        format!("The {} sent TLS alert {}{name}", self.from, self.code)
    }
}

pub struct Interrupted {
    was_seen: bool,
}

impl Rule for Interrupted {
    const ENTRY: &Entry = &Entry {
        cause: Cause("tls_interrupted"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`connection reset by peer`, or `EOF`.",
        known_by: "The webhook's end sent RST or FIN during the handshake.",
        fix: "Read the server's log: it may fail to load its certificate. Exempt the port from a \
              service mesh. For other TLS failures, see the sections below.",
    };

    fn detect(_: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let was_seen = failure.has_arrived();
        (failure.symptom == Symptom::TlsInterrupted).then(|| Claim::observed(Self { was_seen }))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let or = if self.was_seen {
            ""
        } else {
            ", or something on the way to it,"
        };
        Explanation::new(format!(
            "{}{or} closes the connection during the TLS handshake.",
            scope.the_server()
        ))
        .inspect(
            "Typically it cannot load its certificate, or a mesh sidecar wants mutual TLS on that \
             port: exempt the port from the mesh. Its log should say",
            scope.logs(),
        )
        .needs(&[Repair::EditWorkload])
    }
}

pub struct Stalled {
    hello_bytes: Option<u32>,
}

impl Rule for Stalled {
    const ENTRY: &Entry = &Entry {
        cause: Cause("tls_stalled"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`TLS handshake timeout`, or `context deadline exceeded`.",
        known_by: "The ClientHello arrived whole, and the handshake never finished.",
        fix: "The process is hung, throttled or waiting for its certificate.",
    };

    fn detect(_: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let is_observed = failure.has_arrived() && !failure.lost_packets();
        let hello = failure
            .seen_on(&Side::Webhook)
            .and_then(|it| it.detail.from_caller);
        let hello_bytes = hello.filter(|_| is_observed).map(|hello| hello.bytes);
        (failure.symptom == Symptom::TlsTimeout)
            .then(|| Claim::new(Self { hello_bytes }, is_observed))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let whole = |bytes| {
            format!("The ClientHello arrived whole ({bytes} bytes), and no packet is missing")
        };
        let caveat =
            "Without the webhook's side, an MTU hole that swallows its reply would look the same";
        Explanation::new(format!(
            "The connection to {} is made, and the TLS handshake never finishes.",
            scope.places()
        ))
        .observed(self.hello_bytes.map(whole))
        .inferred((!scope.is_observed).then_some(caveat))
        .inspect(
            "The process is hung, throttled or waiting for its certificate. Check its CPU limit \
             and its log",
            scope.logs(),
        )
        .needs(&[Repair::EditWorkload])
    }
}

pub struct NotTls;

impl Rule for NotTls {
    const ENTRY: &Entry = &Entry {
        cause: Cause("not_tls"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`server gave HTTP response to HTTPS client`.",
        known_by: "The answer to the ClientHello was not TLS.",
        fix: "Point the Service at the HTTPS port, or turn TLS on.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        (failure.symptom == Symptom::NotTls)
            .then(|| Claim::new(Self, !failure.may_be_foreign(facts)))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        Explanation::new(format!(
            "What answers in {} does not speak TLS: typically it is the metrics or health port.",
            scope.places()
        ))
        .advise(format!(
            "Point the Service's targetPort at the HTTPS port, or turn TLS on for {}. The API \
             server calls webhooks over HTTPS only.",
            scope.ports()
        ))
        .needs(&[Repair::EditService])
    }
}

pub struct Incompatible(Option<Alert>);

impl Rule for Incompatible {
    const ENTRY: &Entry = &Entry {
        cause: Cause("tls_incompatible"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`remote error: tls: protocol version not supported`, or `handshake failure`.",
        known_by: "The webhook's end sent an alert. Its code is given if it was in the clear.",
        fix: "It follows from the alert: offer TLS 1.2 or 1.3, an ECDHE cipher suite, or HTTP/1.1.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let alert = Alert::of(facts, failure);
        // These two say nothing of what the ends have in common.
        let is_servers_own = (alert.as_ref())
            .is_some_and(|it| matches!(it.code, INTERNAL_ERROR | UNRECOGNIZED_NAME));
        (failure.symptom == Symptom::TlsIncompatible && !is_servers_own)
            .then(|| Claim::observed(Self(alert)))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let advice = match self.0.as_ref().map(|alert| alert.code) {
            Some(PROTOCOL_VERSION) => "Let the server offer TLS 1.2 or 1.3",
            Some(NO_APPLICATION_PROTOCOL) => "Let the server offer http/1.1 in ALPN",
            Some(HANDSHAKE_FAILURE) => {
                "Let the server offer an ECDHE cipher suite that fits its key. OpenSSL also sends \
                 this alert when it has no certificate"
            }
            _ => "Let the server offer TLS 1.2 or 1.3 with an ECDHE cipher suite, and HTTP/1.1",
        };
        Explanation::new(format!(
            "The API server and {} cannot agree on a TLS handshake.",
            scope.places()
        ))
        .observed(self.0.as_ref().map(Alert::clue))
        .inspect(format!("{advice}. Its log has its own view"), scope.logs())
        .needs(&[Repair::EditWorkload])
    }
}

pub struct NoCertificate(Alert);

impl Rule for NoCertificate {
    const ENTRY: &Entry = &Entry {
        cause: Cause("no_certificate"),
        specificity: Specificity::Specific,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`remote error: tls: unrecognized name`, or `internal error`.",
        known_by: "The server answered the ClientHello with one of those alerts. `internal error` \
                   has rarer causes too, and makes it `inferred`.",
        fix: "Check that the Secret holds a certificate, that it is mounted, and that whatever \
              issues it has run.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let alert =
            Alert::of(facts, failure).filter(|_| failure.symptom == Symptom::TlsIncompatible)?;
        let is_observed = alert.code == UNRECOGNIZED_NAME;
        (is_observed || alert.code == INTERNAL_ERROR).then(|| Claim::new(Self(alert), is_observed))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let name = scope.backend.destination.server_name();
        let name = name.map(|name| format!(" for {name}")).unwrap_or_default();
        let has = if scope.is_observed {
            "has"
        } else {
            "most likely has"
        };
        Explanation::new(format!(
            "{} {has} no certificate{name} loaded.",
            scope.the_server()
        ))
        .observed([self.0.clue()])
        .inspect(
            "Check that its Secret holds a certificate, that the Secret is mounted, and that \
             whatever issues it has run. Its log should say which is missing",
            scope.logs(),
        )
        .needs(&[Repair::EditSecret])
    }
}

pub struct ClientCertRequired {
    was_asked: bool,
    alert: Option<Alert>,
}

impl Rule for ClientCertRequired {
    const ENTRY: &Entry = &Entry {
        cause: Cause("client_cert_required"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Tls,
        symptom: "`remote error: tls: certificate required`. Under TLS 1.2, `bad certificate` or \
                  `handshake failure`.",
        known_by: "The server asked for a client certificate, and answered the reply with an alert.",
        fix: "Turn client authentication off for that port, or give the API server a certificate \
              through `--admission-control-config-file`.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        (failure.symptom == Symptom::ClientCertRequired).then(|| {
            Claim::observed(Self {
                was_asked: (failure.connection())
                    .is_some_and(|it| it.main().detail.client_cert_requested),
                alert: Alert::of(facts, failure),
            })
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        Explanation::new(format!(
            "{} demands a client certificate, and the API server has none that it \
             accepts.",
            scope.the_server()
        ))
        .observed(self.was_asked.then_some(
            "The webhook asked for a client certificate, and answered the caller's reply with an alert",
        ))
        .observed(self.alert.as_ref().map(Alert::clue))
        .advise(
            "Turn client authentication off for that port, or give the API server a certificate \
             for it through --admission-control-config-file. Managed control planes allow only \
             the first.",
        )
        .needs(&[Repair::EditWorkload])
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{NotTls, PacketDropped, TlsAlert, TlsReset, TlsTimeout},
    };

    fn alert(code: u8) -> Scene {
        Scene::new()
            .on_both(TlsAlert)
            .last(|it| it.detail.alert = Some(code))
    }

    #[test]
    fn the_alert_decides_the_cause_and_the_fix() {
        alert(112).is("broken no_certificate").never("ECDHE");
        alert(80).is("broken no_certificate?").never("ECDHE");
        alert(70)
            .is("broken tls_incompatible")
            .says("TLS 1.2 or 1.3")
            .never("ECDHE");
        alert(120).is("broken tls_incompatible").says("ALPN");
        alert(40).is("broken tls_incompatible").says("ECDHE");
        alert(116).is("broken client_cert_required");
        Scene::new()
            .pasted("remote error: tls: unrecognized name")
            .is("broken no_certificate");
    }

    #[test]
    fn a_stall_is_the_servers_only_if_no_packet_is_missing() {
        Scene::new().on_both(TlsTimeout).is("broken tls_stalled");
        Scene::new()
            .at_caller(TlsTimeout)
            .is("broken tls_stalled?")
            .says("MTU hole");
        (Scene::new()
            .on_both(TlsTimeout)
            .also_at_webhook(PacketDropped))
        .is("broken dropped_on_webhook_node");
    }

    #[test]
    fn a_reset_that_the_pods_node_did_not_see_may_be_anybodys() {
        Scene::new()
            .on_both(TlsReset)
            .is("broken tls_interrupted")
            .never("on the way");
        Scene::new()
            .at_caller(TlsReset)
            .is("broken tls_interrupted")
            .says("on the way");
    }

    #[test]
    fn plain_http_from_another_program_is_the_selectors_fault() {
        Scene::new().on_both(NotTls).is("broken not_tls");
        let scene = Scene::new()
            .serves(|_| (), |_| ())
            .add_pod("other-a")
            .answers()
            .to("other-a")
            .on_both(NotTls);
        scene.changes("degraded selector_too_broad");
    }
}
