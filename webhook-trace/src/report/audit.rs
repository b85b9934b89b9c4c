//! An audit, for a terminal or in Markdown.

use super::{
    markdown::{self, plain},
    text::{LABEL, Page, WIDEST_ROW, WIDTH},
};
use crate::{
    diagnose::words::count,
    model::{Audit, Severity},
    text::{escape, shorten},
};

/// With more risks, a low one takes one line.
const MOST_IN_FULL: usize = 6;

fn headline(audit: &Audit) -> String {
    let counts = Severity::WORST_FIRST.iter().filter_map(|severity| {
        let found = audit
            .risks
            .iter()
            .filter(|it| it.severity == *severity)
            .count();
        (found > 0).then(|| format!("{found} {severity}"))
    });
    let (counts, backends) = (
        counts.collect::<Vec<_>>().join(", "),
        count(audit.backends, "backend"),
    );
    let found = match audit.risks.len() {
        0 if audit.backends == 0 => "There is no webhook to check.".to_owned(),
        0 => format!("No risk in {backends}."),
        risks => format!("{} in {backends}: {counts}.", count(risks, "risk")),
    };
    match audit.muted {
        0 => found,
        muted => format!("{found} {muted} muted."),
    }
}

pub fn text(audit: &Audit, is_named: bool, colour: bool) -> String {
    let mut page = Page::new(WIDTH, colour);
    page.text = headline(audit) + "\n";
    let is_brief = !is_named && audit.risks.len() > MOST_IN_FULL;
    let (brief, whole): (Vec<_>, Vec<_>) = audit
        .risks
        .iter()
        .partition(|it| is_brief && it.severity == Severity::Low);
    for risk in whole {
        page.paragraph();
        let style = match risk.severity {
            Severity::High => "1;31",
            Severity::Medium => "1;33",
            Severity::Low => "1",
        };
        let severity = page.styled(style, &format!("{:LABEL$}", risk.severity));
        page.text
            .extend([&severity, risk.check, "  ", &escape(&risk.backend), "\n"]);
        page.wrapped("", "", &risk.summary);
        page.fix(&risk.fix);
    }
    if !brief.is_empty() {
        page.paragraph();
        let width = brief.iter().map(|it| it.check.len()).max().unwrap_or(0);
        for risk in brief {
            let line = format!(
                "{:LABEL$}{:width$}  {}",
                risk.severity,
                risk.check,
                escape(&risk.backend)
            );
            page.text.extend([&shorten(&line, WIDEST_ROW), "\n"]);
        }
        page.wrapped("", "", "`audit NAME` tells more about a low risk.");
    }
    if !audit.blind_spots.is_empty() {
        page.paragraph();
        page.section("Not seen", &audit.blind_spots);
    }
    page.text
}

pub fn markdown(audit: &Audit) -> String {
    let mut blocks = vec![headline(audit)];
    for risk in &audit.risks {
        blocks.push(format!(
            "## {}: {} of {}",
            risk.severity,
            risk.check,
            plain(&risk.backend)
        ));
        blocks.push(plain(&risk.summary));
        blocks.extend(markdown::fix(&risk.fix));
    }
    blocks.extend(markdown::section("Not seen", &audit.blind_spots));
    blocks.join("\n\n") + "\n"
}
