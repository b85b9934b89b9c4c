use std::{env, fs, path::Path};

use insta::assert_snapshot;

use super::{Layout, markdown, text};
use crate::{
    diagnose::diagnose,
    evidence::file::{self, tests::sample},
};

#[test]
fn each_format_reads_as_it_did() {
    let diagnosis = diagnose(&sample());
    assert_snapshot!("text", text::render(&Layout::new(&diagnosis, false), false));
    assert_snapshot!(
        "markdown",
        markdown::render(&Layout::new(&diagnosis, false))
    );
    assert_snapshot!("json", serde_json::to_string_pretty(&diagnosis).unwrap());
}

#[test]
fn text_from_outside_stays_text() {
    let mut diagnosis = diagnose(&sample());
    let odd = "\x1b[2J\n# <b>[a](b) `c` | \u{202e}";
    let backend = &mut diagnosis.backends[0];
    backend.backend.push_str(odd);
    backend.findings[0].summary.push_str(odd);
    backend.findings[0]
        .fix
        .push(crate::model::FixStep::Command(format!("kubectl ```{odd}")));
    diagnosis.blind_spots.insert(0, odd.to_owned());

    let (text, markdown) = (
        text::render(&Layout::new(&diagnosis, false), false),
        markdown::render(&Layout::new(&diagnosis, false)),
    );
    for output in [&text, &markdown] {
        assert!(!output.contains(['\x1b', '\u{202e}']) && !output.contains("\n# <b>"));
    }
    let mut prose = markdown.lines().filter(|line| !line.contains("kubectl"));
    assert!(
        prose.all(|line| !line.contains("[a](b)") && !line.contains(" <b>")),
        "{markdown}"
    );
    assert!(markdown.contains("````sh"), "{markdown}");
}

/// What `why` prints for one of the lab's recordings.
fn why(recording: &str, is_named: bool) -> String {
    let recordings = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    let evidence = file::load(&recordings.join(format!("{recording}.json"))).unwrap();
    text::render(&Layout::new(&diagnose(&evidence), is_named), false)
}

#[test]
fn a_whole_cluster_fits_the_first_screen() {
    for (name, most_lines) in [("healthy", 25), ("firewall", 60)] {
        let text = why(&format!("cluster/{name}"), false);
        assert!(
            text.starts_with("16 backends") && text.lines().count() <= most_lines,
            "{text}"
        );
        assert_snapshot!(name, text);
    }
}

#[test]
fn a_risk_takes_one_line_unless_it_is_asked_for() {
    let diagnosis = diagnose(
        &crate::diagnose::tests::scene::Scene::new()
            .gates(&["pods"])
            .evidence,
    );
    let lines = |is_named| {
        text::render(&Layout::new(&diagnosis, is_named), false)
            .lines()
            .count()
    };
    assert!(lines(false) == 2 && lines(true) > 10);
}

/// `INSTA_UPDATE=always` rewrites them.
#[test]
fn the_manual_shows_what_why_really_prints() {
    for (page, recording, is_named) in [
        ("README.md", "cluster/one-backend", true),
        ("docs/why.md", "cluster/healthy", false),
        ("docs/why.md", "cluster/firewall", false),
    ] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(page);
        let (text, mark) = (
            fs::read_to_string(&path).unwrap(),
            format!("<!-- {recording} -->\n```text\n"),
        );
        let (before, rest) = text.split_once(&mark).unwrap();
        let (shown, after) = rest.split_once("```").unwrap();
        let real = why(recording, is_named);
        if env::var("INSTA_UPDATE").is_ok_and(|it| it == "always") {
            fs::write(path, format!("{before}{mark}{real}```{after}")).unwrap();
        } else {
            assert_eq!(shown, real, "{page} is out of date");
        }
    }
}
