use insta::assert_snapshot;

use super::{markdown, text};
use crate::{diagnose::diagnose, evidence::file::tests::sample};

#[test]
fn each_format_reads_as_it_did() {
    let diagnosis = diagnose(&sample());
    assert_snapshot!("text", text::render(&diagnosis, false));
    assert_snapshot!("markdown", markdown::render(&diagnosis));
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
    backend.blind_spots.push(odd.to_owned());

    let (text, markdown) = (
        text::render(&diagnosis, false),
        markdown::render(&diagnosis),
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
