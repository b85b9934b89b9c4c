//! A diagnosis for pasting into an issue.

use super::{NO_WEBHOOKS, alternatives, by_interest, common_blind_spots, endpoints, webhooks};
use crate::{
    model::{BackendDiagnosis, Diagnosis, Finding, FixStep},
    text::escape,
};

pub fn render(diagnosis: &Diagnosis) -> String {
    if diagnosis.backends.is_empty() {
        return NO_WEBHOOKS.to_owned();
    }
    let (told, listed) = by_interest(diagnosis);
    let common = common_blind_spots(diagnosis);
    let mut blocks: Vec<_> = told
        .iter()
        .flat_map(|told| backend(told, &common))
        .collect();
    if !listed.is_empty() {
        blocks.push("## Without findings".to_owned());
        let rows = listed
            .iter()
            .map(|backend| [backend.status.to_string(), backend.backend.clone()]);
        blocks.extend(table(["Status", "Backend"], rows));
    }
    blocks.extend(section("Not seen, for all backends", common));
    blocks.join("\n\n") + "\n"
}

fn backend(backend: &BackendDiagnosis, common: &[&String]) -> Vec<String> {
    let mut blocks = vec![format!(
        "## {}: {}",
        plain(&backend.backend),
        plain(backend.status.as_str())
    )];
    if !backend.webhooks.is_empty() {
        blocks.push(format!("Serves {}.", plain(&webhooks(backend))));
    }
    blocks.extend(backend.findings.iter().flat_map(finding));
    blocks.extend(section("Impact", &backend.impact));
    blocks.extend(table(
        ["Status", "Endpoint", "Pod", "Cause"],
        endpoints(backend),
    ));
    blocks.extend(section(
        "Not seen",
        backend
            .blind_spots
            .iter()
            .filter(|spot| !common.contains(spot)),
    ));
    blocks
}

fn finding(finding: &Finding) -> Vec<String> {
    let mut blocks = vec![
        format!(
            "### {} ({})",
            plain(finding.cause.as_str()),
            plain(finding.basis.as_str())
        ),
        plain(&finding.summary),
    ];
    blocks.extend(section(
        "Evidence",
        finding
            .evidence
            .iter()
            .map(|clue| format!("{} ({})", clue.text, clue.basis)),
    ));
    let moments = finding
        .timeline
        .iter()
        .map(|moment| [format!("{:.3}", moment.time), moment.text.clone()]);
    blocks.extend(table(["Time", "Event"], moments));
    blocks.push("**Fix**".to_owned());
    blocks.extend(finding.fix.iter().map(|step| match step {
        FixStep::Command(command) => fenced(command),
        FixStep::Sentence(sentence) => plain(sentence),
    }));
    blocks.extend(section("Or else", alternatives(finding)));
    blocks
}

fn section(title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let items: Vec<_> = items
        .into_iter()
        .map(|item| format!("- {}", plain(item.as_ref())))
        .collect();
    (!items.is_empty()).then(|| format!("**{title}**\n\n{}", items.join("\n")))
}

fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    let rows = rows
        .into_iter()
        .map(|row| format!("| {} |", row.map(|cell| plain(&cell)).join(" | ")));
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| {
        format!(
            "| {} |\n{}|\n{}",
            header.join(" | "),
            "|---".repeat(N),
            rows.join("\n")
        )
    })
}

fn fenced(command: &str) -> String {
    let longest = command
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}sh\n{}\n{fence}", escape(command))
}

/// Text that stays text. GitHub makes links and mentions even of escaped characters, so words that
/// could become one are set as code.
fn plain(text: &str) -> String {
    let word = |word: &str| {
        if word.contains(['@', '#']) || word.contains("://") || word.contains("www.") {
            return format!("`{}`", word.replace('`', "'").replace('|', "\\|"));
        }
        let mut escaped = String::new();
        for (at, character) in word.char_indices() {
            let is_inside = || {
                word[..at].ends_with(char::is_alphanumeric)
                    && word[at + 1..].starts_with(char::is_alphanumeric)
            };
            if "\\`*[]<>|~&$".contains(character) || (character == '_' && !is_inside()) {
                escaped.push('\\');
            }
            escaped.push(character);
        }
        escaped
    };
    escape(text)
        .split(' ')
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}
