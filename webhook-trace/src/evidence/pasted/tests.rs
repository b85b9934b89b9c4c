use proptest::prelude::*;

use super::*;
use crate::model::Symptom;

const REFUSED: &str = r#"Internal error occurred: failed calling webhook "mpod.kb.io": failed to call webhook: Post "https://hook.tyk.svc:443/mutate?timeout=10s": dial tcp 10.96.1.2:443: connect: connection refused"#;

fn brief(text: impl AsRef<[u8]>) -> Vec<(String, Symptom)> {
    let errors = parse(text.as_ref()).unwrap();
    let brief = |error: &PastedError| (backend_of(error).name, error.reason.symptom);
    errors.iter().map(brief).collect()
}

fn wrapped(text: &str, width: usize, prefix: &str) -> String {
    let lines = text.as_bytes().chunks(width).map(String::from_utf8_lossy);
    lines
        .flat_map(|line| [prefix.to_owned(), line.into_owned(), "\n".to_owned()])
        .collect()
}

#[test]
fn reads_an_error_however_it_was_passed_on() {
    let json = |text: &str| serde_json::json!({"level": "error", "msg": text}).to_string();
    let url = "https://hook.tyk.svc:443/mutate?timeout=10s";
    let forms = [
        format!("Error from server (InternalError): error when creating \"a.yaml\": {REFUSED}\n"),
        format!("Error: INSTALLATION FAILED: 1 error occurred:\n\t* {REFUSED}\n\n"),
        format!(
            "╷\n│ Error: \n{}│ \n│   with helm_release.tyk,\n╵\n",
            wrapped(REFUSED, 50, "│ ")
        ),
        format!("one or more objects failed to apply, reason: {REFUSED} (retried 5 times)."),
        json(REFUSED),
        json(&json(REFUSED)),
        REFUSED.replace(url, &format!("[{url}]({url})")),
        format!(
            "\x1b[31m│\x1b[0m \x1b[1m{}\x1b[0m",
            REFUSED.replace("dial", "\x1b[0mdial")
        ),
        wrapped(REFUSED, 40, "> ").replace('\n', "\r\n"),
        wrapped(REFUSED, 70, "2026-01-05T10:00:00.1234567Z "),
        REFUSED
            .replace("failed to call webhook: ", "")
            .replace(&format!("\"{url}\""), url),
        REFUSED.replace('"', "&quot;"),
        REFUSED.replace('"', "“"),
        format!("{REFUSED}\n{REFUSED}"),
    ];
    let utf16 = format!("\u{feff}{REFUSED}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        let (errors, shown) = (parse(&form), String::from_utf8_lossy(&form));
        let Ok([error]) = errors.as_deref() else {
            panic!("{errors:?} from {shown}");
        };
        assert!(names(error, "mpod.kb.io"), "{shown}");
        assert_eq!(backend_of(error).name, "tyk/hook:443", "{shown}");
        assert_eq!(error.reason.symptom, Symptom::Refused, "{shown}");
        assert_eq!(error.address, "10.96.1.2:443".parse().ok(), "{shown}");
    }
}

#[test]
fn knows_each_way_in_which_go_says_that_a_call_failed() {
    let (head, _) = REFUSED.split_once("dial tcp").unwrap();
    for (reason, symptom) in [
        ("context deadline exceeded", Symptom::Timeout),
        (
            "net/http: request canceled while waiting for connection (Client.Timeout exceeded \
             while awaiting headers)",
            Symptom::Timeout,
        ),
        ("dial tcp [fd00::1]:443: i/o timeout", Symptom::DialTimeout),
        (
            "dial tcp 10.1.0.2:9443: connect: no route to host",
            Symptom::Unreachable,
        ),
        (
            "dial tcp: lookup hook.example on 10.0.0.2:53: no such host",
            Symptom::Unresolved,
        ),
        (
            "proxyconnect tcp: dial tcp 10.0.0.1:3128: connect: connection refused",
            Symptom::Proxy,
        ),
        ("Gateway Timeout", Symptom::Proxy),
        ("No agent available", Symptom::NoTunnel),
        ("Address is not allowed", Symptom::AddressNotAllowed),
        (r#"service "hook" not found"#, Symptom::ServiceMissing),
        (
            r#"no endpoints available for service "hook""#,
            Symptom::NoEndpoints,
        ),
        (
            "read tcp 10.0.0.1:5000->10.1.0.2:9443: read: connection reset by peer",
            Symptom::Cut,
        ),
        ("use of closed network connection", Symptom::Cut),
        ("EOF", Symptom::Cut),
        ("net/http: TLS handshake timeout", Symptom::TlsTimeout),
        (
            "http: server gave HTTP response to HTTPS client",
            Symptom::NotTls,
        ),
        (
            "remote error: tls: certificate required",
            Symptom::ClientCertRequired,
        ),
        (
            "tls: failed to verify certificate: x509: certificate signed by unknown authority",
            Symptom::CertUntrusted,
        ),
        (
            "x509: certificate has expired or is not yet valid: current time",
            Symptom::CertExpired,
        ),
        (
            "x509: certificate is valid for a, b, not hook.tyk.svc",
            Symptom::CertNameMismatch,
        ),
        ("context canceled", Symptom::Cancelled),
        ("something new", Symptom::Other),
    ] {
        assert_eq!(
            brief(format!("{head}{reason}")),
            [("tyk/hook:443".to_owned(), symptom)],
            "{reason}"
        );
    }
}

#[test]
fn finds_several_errors_and_conversion_webhooks() {
    let conversion = r#"conversion webhook for cert-manager.io/v1alpha2, Kind=Issuer failed: Post "https://webhook.cert-manager.svc:443/convert?timeout=30s": EOF"#;
    let expected = [
        ("tyk/hook:443".to_owned(), Symptom::Refused),
        ("cert-manager/webhook:443".to_owned(), Symptom::Cut),
    ];
    assert_eq!(brief(format!("[{REFUSED}, {conversion}]")), expected);
}

#[test]
fn keeps_nothing_of_what_follows_the_error() {
    for reason in ["connection refused", "something new"] {
        let text = REFUSED.replace("connection refused", reason) + "\" token=hunter2";
        assert!(!format!("{:?}", parse(text.as_bytes()).unwrap()).contains("hunter2"));
    }
}

#[test]
fn says_when_there_is_no_failed_call() {
    let denial = br#"admission webhook "policy.example.io" denied the request: no"#;
    assert_eq!(
        parse(denial),
        Err(NoError::Denied("policy.example.io".to_owned()))
    );
    for text in ["", "connection refused", "\u{0}\u{ff}"] {
        assert_eq!(parse(text.as_bytes()), Err(NoError::NotFound));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_line_may_be_wrapped_anywhere(width in 1_usize..200, around in "\\PC{0,40}") {
        let text = format!("{around}\n{}{around}", wrapped(REFUSED, width, ""));
        prop_assert_eq!(brief(text), [("tyk/hook:443".to_owned(), Symptom::Refused)]);
    }
}
