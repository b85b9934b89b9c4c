use proptest::prelude::*;

use super::*;
use crate::{
    diagnose::{diagnose, tests::scene::Scene},
    evidence::{Question, file},
    model::{Diagnosis, FixStep},
    report::{Layout, text},
};

const REFUSED: &str = r#"Internal error occurred: failed calling webhook "mpod.kb.io": failed to call webhook: Post "https://hook.tyk.svc:443/mutate?timeout=10s": dial tcp 10.96.1.2:443: connect: connection refused"#;

fn brief(text: impl AsRef<[u8]>) -> Vec<(String, Symptom)> {
    let errors = parse(text.as_ref()).unwrap().errors;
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
        wrapped(REFUSED, 30, "10:00:01.123 STDERR tofu: │ "),
        wrapped(REFUSED, 30, "10:00:01.123 STDERR tofu: │ ").replace(' ', "\u{a0}"),
        wrapped(REFUSED, 45, "[pod/installer-5f7d/helm] "),
        wrapped(REFUSED, 60, "Dec 20 10:00:01 cp k3s[812]: "),
        REFUSED.replace('"', "&#x22;").replace('/', "&sol;"),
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
        let (errors, shown) = (
            parse(&form).map(|it| it.errors),
            String::from_utf8_lossy(&form),
        );
        let Ok([error]) = errors.as_deref() else {
            panic!("{errors:?} from {shown}");
        };
        assert!(names(error, "mpod.kb.io"), "{shown}");
        assert_eq!(backend_of(error).name, "tyk/hook:443", "{shown}");
        assert_eq!(error.reason.symptom, Symptom::Refused, "{shown}");
        assert_eq!(error.address, "10.96.1.2:443".parse().ok(), "{shown}");
    }
}

/// With no cluster.
fn diagnosis(text: &str) -> Diagnosis {
    let errors = parse(text.as_bytes())
        .unwrap_or_else(|why| panic!("{text}: {why}"))
        .errors;
    let mut evidence = Scene::new().no_agents().evidence;
    (evidence.backends, evidence.cluster) = Default::default();
    file::narrow(
        &mut evidence,
        &Question {
            errors,
            ..Question::default()
        },
    )
    .unwrap();
    diagnose(&evidence)
}

/// Each row of the table, as its text, its cause, and words that the answer must have.
fn known() -> impl Iterator<Item = (String, &'static str, &'static str)> {
    const POST: &str = r#"Post "https://hook.tyk.svc:443/mutate?timeout=10s":"#;
    const NAMED: &str = r#"Internal error occurred: failed calling webhook "mpod.kb.io":"#;
    let rows = include_str!("known.txt").lines();
    rows.filter(|row| !row.is_empty() && !row.starts_with('#'))
        .map(|row| {
            let [cause, says, text] = row.splitn(3, '|').map(str::trim).collect::<Vec<_>>()[..]
            else {
                panic!("{row}");
            };
            let text = (text.replace("CALL", "NAMED failed to call webhook: POST"))
                .replace("CONVERT", "conversion webhook for tyk.io/v1, Kind=Api")
                .replace("NAMED", NAMED)
                .replace("POST", POST);
            (text, cause, says)
        })
}

#[test]
fn each_known_error_gives_its_cause() {
    let wrong = known().filter_map(|(text, cause, says)| {
        let diagnosis = diagnosis(&text);
        let finding = &diagnosis.backends[0].findings[0];
        let told = format!("{} {:?}", finding.summary, finding.fix);
        let is_right = finding.cause.as_str() == cause
            && told.contains(says)
            && !told.contains("not recognise");
        (!is_right).then(|| format!("{text}\n  {}: {told}\n", finding.cause))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn with_no_cluster_every_sentence_is_whole() {
    let broken = pattern(
        r"\b(?:TCP|port|pod|Service|the|an?) the\b| [.,:]( |$)|  |\(\)|^[a-z]|\bunnamed\b|\{",
    );
    let service = "https://hook.tyk.svc:443";
    let forms = known().flat_map(|(text, ..)| {
        let tail = text.split_once("10s\": ").map(|it| it.1.to_owned());
        let tail = tail.filter(|it| parse(it.as_bytes()).is_ok());
        [text.replace(service, "https://hooks.example:8443"), text]
            .into_iter()
            .chain(tail)
    });
    for text in forms {
        let diagnosis = diagnosis(&text);
        let shown = text::render(&Layout::new(&diagnosis, true), false);
        for finding in diagnosis.backends.iter().flat_map(|it| &it.findings) {
            let others = finding.alternatives.iter().map(|it| &it.summary);
            for summary in others.chain([&finding.summary]) {
                assert!(
                    summary.ends_with('.') && !broken.is_match(summary),
                    "{shown}"
                );
            }
            for clue in &finding.evidence {
                assert!(!clue.text.trim_end().ends_with(':'), "{shown}");
            }
            assert!(!finding.fix.is_empty(), "{shown}");
            for (index, step) in finding.fix.iter().enumerate() {
                let has_command = finding
                    .fix
                    .get(index + 1)
                    .and_then(FixStep::command)
                    .is_some();
                let end = if has_command { ':' } else { '.' };
                match step {
                    FixStep::Opening(_) | FixStep::Snippet(_) => {}
                    FixStep::Sentence(it) | FixStep::WayOut(it) => {
                        assert!(it.ends_with(end) && !broken.is_match(it), "{shown}");
                    }
                    FixStep::Command(it) => assert!(!it.contains("unnamed"), "{shown}"),
                }
            }
        }
    }
}

#[test]
fn an_error_that_later_calls_got_past_is_left_out() {
    let failing = |reasons: &[&str]| {
        let lines = reasons.iter().map(|it| {
            REFUSED.replace("dial tcp 10.96.1.2:443: connect: connection refused", it) + "\n"
        });
        let pasted = parse(lines.collect::<String>().as_bytes()).unwrap();
        (pasted.errors.len(), pasted.overtaken)
    };
    let (refused, untrusted) = (
        "connection refused",
        "x509: certificate signed by unknown authority",
    );
    assert_eq!(
        failing(&["service \"hook\" not found", refused, untrusted]),
        (1, 2)
    );
    assert_eq!(failing(&[refused, untrusted, refused]), (2, 0));
    assert_eq!(failing(&["context deadline exceeded", untrusted]), (2, 0));
}

#[test]
fn errors_past_the_limit_are_counted() {
    let lines = (0..70).map(|n| REFUSED.replace("mpod", &format!("m{n}")) + "\n");
    let pasted = parse(lines.collect::<String>().as_bytes()).unwrap();
    assert_eq!((pasted.errors.len(), pasted.past_limit), (MOST_ERRORS, 6));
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
    let denial =
        r#"admission webhook "policy.example.io" denied the request: dial tcp: i/o timeout"#;
    for (text, why) in [
        (denial, NoError::Denied("policy.example.io".into())),
        (
            r#"admission webhook "a.io" does not support dry run"#,
            NoError::NoDryRun("a.io".into()),
        ),
        (
            "ValidatingAdmissionPolicy 'a.io' with binding 'b' denied request",
            NoError::Policy("a.io".into()),
        ),
        (
            "Unable to connect to the server: x509: certificate signed by unknown authority",
            NoError::ApiServer,
        ),
        (
            "Error: UPGRADE FAILED: another operation is in progress",
            NoError::NotFound,
        ),
        ("", NoError::NotFound),
        ("\u{0}\u{ff}", NoError::NotFound),
    ] {
        assert_eq!(parse(text.as_bytes()), Err(why));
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
