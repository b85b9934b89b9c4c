//! The connection is made, and the TLS handshake fails.

use std::time::Duration;

use super::{DEADLINE, EOF, RESET, UNKNOWN_AUTHORITY};
use crate::fault::Fault;
use crate::roles::raw_server::Behaviour;
use crate::roles::tls_server::TlsVersion;
use crate::scenario::{EVERY_NETWORK, Mode, Scenario};
use crate::workload::{Certificate, Stack, Tls};

pub fn scenarios() -> Vec<Scenario> {
    [handshakes(), certificates()].concat()
}

fn serving(certificate: Certificate) -> Tls {
    Tls {
        certificate,
        ..Tls::default()
    }
}

fn handshakes() -> Vec<Scenario> {
    // The API server closes a stalled handshake after 10 s, which must not count again.
    let stalls = |name| {
        Scenario::new(name)
            .error(DEADLINE)
            .both_sides("tls_timeout")
            .watch_for(12)
    };
    vec![
        Scenario::new("reset-after-hello")
            .cause("tls_interrupted")
            .running(Behaviour::ResetAfterHello)
            .error(RESET)
            .both_sides("tls_reset")
            .modes(EVERY_NETWORK),
        Scenario::new("close-after-hello")
            .cause("tls_interrupted")
            .running(Behaviour::CloseAfterHello)
            .error(EOF)
            .both_sides("tls_eof"),
        Scenario::new("plain-http")
            .cause("not_tls")
            .running(Behaviour::PlainHttp)
            .error("http: server gave HTTP response to HTTPS client")
            .both_sides("not_tls"),
        Scenario::new("tls11-only")
            .cause("tls_incompatible")
            .running(Tls {
                stack: Stack::Go,
                version: TlsVersion::V11,
                ..Tls::default()
            })
            .error("remote error: tls: protocol version not supported")
            .both_sides("tls_alert"),
        stalls("handshake-stalls")
            .cause("tls_stalled")
            .running(Behaviour::Stall),
        stalls("handshake-stalls-long-timeout")
            .cause("tls_stalled")
            .running(Behaviour::Stall)
            .setup(|setup| setup.webhook.timeout = Duration::from_secs(15))
            .error("net/http: TLS handshake timeout"),
        stalls("mtu-hole-towards-webhook")
            .cause("mtu_blackhole")
            .fault(Fault::MtuHoleTowardsWebhook)
            .modes([Mode::Iptables, Mode::Vxlan]),
        stalls("mtu-hole-from-webhook")
            .cause("mtu_blackhole")
            .running(serving(Certificate::Large))
            .fault(Fault::MtuHoleFromWebhook),
    ]
}

fn certificates() -> Vec<Scenario> {
    let rejected = |name, certificate| {
        Scenario::new(name)
            .running(serving(certificate))
            .both_sides("tls_cert_rejected")
    };
    vec![
        rejected("wrong-ca-bundle", Certificate::Untrusted)
            .cause("cert_untrusted")
            .error(UNKNOWN_AUTHORITY)
            .modes(EVERY_NETWORK),
        rejected("expired-certificate", Certificate::Expired)
            .cause("cert_expired")
            .error("x509: certificate has expired or is not yet valid"),
        rejected("wrong-name", Certificate::WrongName)
            .cause("cert_name_mismatch")
            .error("x509: certificate is valid for webhook.elsewhere.svc, not"),
        rejected("certificate-for-clients", Certificate::ForClients)
            .cause("cert_unacceptable")
            .error("x509: certificate specifies an incompatible key usage"),
        rejected("kubelet-answers", Certificate::OfNode)
            .setup(|setup| setup.pods[0].port = 10250)
            .cause("wrong_server")
            .error("x509: certificate is valid for worker1, not"),
        Scenario::new("no-certificate")
            .cause("no_certificate")
            .running(Tls {
                stack: Stack::Go,
                ..serving(Certificate::Missing)
            })
            .error("remote error: tls: unrecognized name")
            .both_sides("tls_alert"),
    ]
}
