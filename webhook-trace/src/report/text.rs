//! A diagnosis for a terminal.

use super::{NO_WEBHOOKS, alternatives, by_interest, common_blind_spots, endpoints, webhooks};
use crate::{
    model::{BackendDiagnosis, Basis, Diagnosis, Finding, FixStep, Status},
    text::escape,
};

const WIDTH: usize = 100;
/// The columns that labels take.
pub const LABEL: usize = 12;

pub fn render(diagnosis: &Diagnosis, colour: bool) -> String {
    if diagnosis.backends.is_empty() {
        return NO_WEBHOOKS.to_owned();
    }
    let mut page = Page {
        text: String::new(),
        colour,
        width: WIDTH,
    };
    let (told, listed) = by_interest(diagnosis);
    let common = common_blind_spots(diagnosis);
    for backend in told {
        page.heading(backend);
        page.backend(backend, &common);
        page.text.push('\n');
    }
    for backend in &listed {
        page.heading(backend);
        page.section(
            "Not seen",
            backend
                .blind_spots
                .iter()
                .filter(|spot| backend.status == Status::Unknown && !common.contains(spot)),
        );
    }
    if !common.is_empty() {
        page.text.push_str(if listed.is_empty() {
            "For all backends\n"
        } else {
            "\nFor all backends\n"
        });
        page.section("Not seen", common);
    }
    page.text.trim_end().to_owned() + "\n"
}

/// One backend without its heading, and without colour. Commands may be wider than `width`.
pub fn body(backend: &BackendDiagnosis, width: usize) -> String {
    let mut page = Page {
        text: String::new(),
        colour: false,
        width,
    };
    page.backend(backend, &[]);
    page.text
}

struct Page {
    text: String,
    colour: bool,
    width: usize,
}

impl Page {
    fn styled(&self, style: &str, text: &str) -> String {
        if self.colour {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }

    fn heading(&mut self, backend: &BackendDiagnosis) {
        let style = match backend.status {
            Status::Broken => "1;31",
            Status::Degraded | Status::AtRisk => "1;33",
            Status::Healthy | Status::Recovered => "1;32",
            _ => "1",
        };
        let status = self.styled(
            style,
            &format!("{:LABEL$}", escape(backend.status.as_str())),
        );
        self.text += &[&status, &*escape(&backend.backend), "\n"].concat();
    }

    fn backend(&mut self, backend: &BackendDiagnosis, common: &[&String]) {
        if !backend.webhooks.is_empty() {
            self.wrapped("", "", &webhooks(backend));
        }
        for finding in &backend.findings {
            self.finding(finding);
        }
        let mark = self.text.len();
        self.section("Impact", &backend.impact);
        self.endpoints(backend);
        self.section(
            "Not seen",
            backend
                .blind_spots
                .iter()
                .filter(|spot| !common.contains(spot)),
        );
        if self.text.len() > mark && !backend.findings.is_empty() {
            self.text.insert(mark, '\n');
        }
    }

    fn finding(&mut self, finding: &Finding) {
        self.text.push('\n');
        let cause = self.styled("1", &escape(finding.cause.as_str()));
        self.line(
            "Cause",
            &format!("{cause} ({})", escape(finding.basis.as_str())),
        );
        self.wrapped("", "", &finding.summary);
        let clues = finding.evidence.iter().map(|clue| match clue.basis {
            Basis::Observed => clue.text.clone(),
            _ => format!("{} ({})", clue.text, clue.basis),
        });
        self.section("Evidence", clues);
        for (index, moment) in finding.timeline.iter().enumerate() {
            let time = moment.time.strftime("%H:%M:%S%.3fZ");
            self.line(
                if index == 0 { "Timeline" } else { "" },
                &format!("{time}  {}", escape(&moment.text)),
            );
        }
        for (index, step) in finding.fix.iter().enumerate() {
            let label = if index == 0 { "Fix" } else { "" };
            match step {
                // Never wrapped, so that it can be copied.
                FixStep::Command(command) => self.line(label, &format!("  {}", escape(command))),
                FixStep::Sentence(sentence) => self.wrapped(label, "- ", sentence),
            }
        }
        self.section("Or else", alternatives(finding));
    }

    fn endpoints(&mut self, backend: &BackendDiagnosis) {
        let rows: Vec<_> = endpoints(backend)
            .into_iter()
            .map(|row| row.map(|cell| escape(&cell).into_owned()))
            .collect();
        let [a, b, c] = [0, 1, 2].map(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
                .min(WIDTH)
        });
        for (index, [status, address, place, cause]) in rows.iter().enumerate() {
            let row = format!("{status:a$}  {address:b$}  {place:c$}  {cause}");
            self.line(if index == 0 { "Endpoints" } else { "" }, row.trim_end());
        }
    }

    fn section(&mut self, label: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, item) in items.into_iter().enumerate() {
            self.wrapped(if index == 0 { label } else { "" }, "- ", item.as_ref());
        }
    }

    /// Escapes `text`, and breaks it between words.
    fn wrapped(&mut self, mut label: &str, bullet: &str, text: &str) {
        let indent = " ".repeat(bullet.len());
        let options = textwrap::Options::new(self.width.saturating_sub(LABEL))
            .initial_indent(bullet)
            .subsequent_indent(&indent)
            // A name must stay in one piece, so that it can be copied.
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        for line in textwrap::wrap(&escape(text), options) {
            self.line(std::mem::take(&mut label), &line);
        }
    }

    fn line(&mut self, label: &str, text: &str) {
        let label = format!("  {label:0$}", LABEL - 2);
        self.text.extend([&label, text, "\n"]);
    }
}
