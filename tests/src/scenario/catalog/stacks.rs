//! The same cases for every TLS library and version: each frames its records in its own way.

use super::{DEADLINE, EOF, RESET, UNKNOWN_AUTHORITY};
use crate::roles::review::Handler;
use crate::roles::tls_server::TlsVersion;
use crate::scenario::{Plot, Scenario};
use crate::workload::{Certificate, ClientCertificate, Stack, Tls};

pub fn scenarios() -> Vec<Scenario> {
    let stacks = [
        ("go", Stack::Go),
        ("openssl", Stack::OpenSsl),
        ("rustls", Stack::Rustls),
    ];
    let versions = [("tls12", TlsVersion::V12), ("tls13", TlsVersion::V13)];
    let mut scenarios = Vec::new();
    for (stack_name, stack) in stacks {
        for (version_name, version) in versions {
            let tls = Tls {
                stack,
                version,
                ..Tls::default()
            };
            scenarios.extend(cases(&format!("{stack_name}-{version_name}"), tls));
        }
        scenarios.extend(second_hello(
            stack_name,
            Tls {
                stack,
                only_p384: true,
                ..Tls::default()
            },
        ));
    }
    scenarios
}

fn second_hello(prefix: &str, tls: Tls) -> [Scenario; 2] {
    [
        Scenario::new(format!("{prefix}-second-hello")).running(tls),
        Scenario::new(format!("{prefix}-second-hello-certificate-rejected"))
            .cause("cert_untrusted")
            .running(Tls {
                certificate: Certificate::Untrusted,
                ..tls
            })
            .error(UNKNOWN_AUTHORITY)
            .both_sides("tls_cert_rejected"),
    ]
}

fn cases(prefix: &str, tls: Tls) -> Vec<Scenario> {
    let case = |name| Scenario::new(format!("{prefix}-{name}")).running(tls);
    vec![
        case("healthy")
            .plot(Plot::Pooled)
            .both_sides("established answered answered"),
        case("asks-for-client-certificate").running(Tls {
            client_certificate: ClientCertificate::Optional,
            ..tls
        }),
        case("answers-late").call(Handler::AllowLate),
        case("closes-when-idle").running(Tls {
            idle_seconds: 3,
            ..tls
        }),
        case("slow")
            .cause("handler_slow")
            .call(Handler::Hang)
            .error(DEADLINE)
            .both_sides("established request_timeout"),
        case("slow-when-pooled")
            .cause("handler_slow")
            .plot(Plot::Pooled)
            .call(Handler::Hang)
            .error(DEADLINE)
            .both_sides("established answered request_timeout"),
        case("closes-mid-request")
            .cause("handler_aborted")
            .call(Handler::Close)
            .error(EOF)
            .both_sides("established request_aborted"),
        case("resets-mid-request")
            .cause("handler_aborted")
            .call(Handler::Reset)
            .error(RESET)
            .both_sides("established request_aborted"),
        case("certificate-rejected")
            .cause("cert_untrusted")
            .running(Tls {
                certificate: Certificate::Untrusted,
                ..tls
            })
            .error(UNKNOWN_AUTHORITY)
            .both_sides("tls_cert_rejected"),
        // Under TLS 1.3 the request races the alert, and may meet the closed socket first.
        case("demands-client-certificate")
            .cause("client_cert_required")
            .running(Tls {
                client_certificate: ClientCertificate::Required,
                ..tls
            })
            .error("remote error: tls:|connection reset by peer|broken pipe|use of closed network")
            .both_sides("tls_alert"),
    ]
}
