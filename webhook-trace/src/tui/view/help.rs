//! The keys, how to read the figures, and every warning in full.

use ratatui::text::{Line, Span};

use super::paint::{BOLD, DOUBTFUL, KEY, cell, fold};
use crate::tui::snapshot::Snapshot;

const KEYS: [(&str, &str); 11] = [
    ("↑ ↓ j k", "Move or scroll. Also PgUp, PgDn, g and G"),
    (
        "Enter",
        "The diagnosis: path, cause, evidence, fix, connections",
    ),
    ("→ ← Space", "Show or hide the endpoints"),
    ("e", "Events, the latest first"),
    ("/", "Filter by a name, a pod, a node, a status or a cause"),
    ("f", "Failures only"),
    ("c", "Group by configuration, or by backend"),
    ("s", "Sort: worst first, name, failures, requests, p99"),
    ("p", "Freeze, and resume"),
    ("Esc", "Go back, or clear the filters"),
    ("q", "Quit"),
];

const FIGURES: [(&str, &str); 7] = [
    (
        "CONN/S REQ/S",
        "New connections and requests a second, over 10 s",
    ),
    ("REFUSED", "Dials answered with a reset or an error"),
    ("DROPPED", "Dials that were discarded, or never answered"),
    ("TLS REQUEST", "Failed handshakes, and failed requests"),
    ("P50 P99", "Time to answer a request, over the last minute"),
    ("▂▅××·", "The last minute: answers, × failures, · no calls"),
    ("- +", "Not seen; at least"),
];

pub fn lines(snapshot: Option<&Snapshot>, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (title, entries) in [(" Keys", &KEYS[..]), (" Figures", &FIGURES)] {
        lines.push(Line::styled(title, BOLD));
        let entry = |(what, meaning): &(&str, &'static str)| {
            Line::from(vec![
                Span::raw("  "),
                cell(what, 14, KEY),
                Span::raw(*meaning),
            ])
        };
        lines.extend(entries.iter().map(entry));
    }
    let warnings = snapshot.iter().flat_map(|snapshot| &snapshot.warnings);
    let warnings = warnings.flat_map(|warning| fold(&format!(" ! {}", warning.text), width));
    warnings
        .map(|line| Line::styled(line, DOUBTFUL))
        .chain(lines)
        .collect()
}
