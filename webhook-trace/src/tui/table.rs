//! The main view as plain text: a line for each backend, with nothing cut short.

use super::{figures, rows::Row, snapshot::Snapshot};
use crate::text::escape;

pub fn table(snapshot: &Snapshot) -> String {
    const LEFT: [&str; 4] = ["STATUS", "BACKEND", "CONFIGURATIONS", "POLICY"];
    let headings = LEFT.into_iter().chain(figures::HEADINGS).chain(["CAUSE"]);
    let mut lines = vec![headings.map(str::to_owned).collect::<Vec<_>>()];
    for row in snapshot.backends.iter().map(Row::of_backend) {
        let cause = row
            .finding
            .map(|finding| format!("{}: {}", finding.cause, finding.summary));
        let left = [row.status.to_string(), row.name, row.related, row.policy];
        let cells = left
            .into_iter()
            .chain(figures::of(&row.traffic))
            .chain([cause.unwrap_or_default()]);
        let cell = |text: String| {
            escape(if text.is_empty() {
                figures::UNKNOWN
            } else {
                &text
            })
            .into_owned()
        };
        lines.push(cells.map(cell).collect());
    }
    let width = |column: usize| {
        lines
            .iter()
            .map(|cells| cells[column].chars().count())
            .max()
    };
    let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
    let line = |cells: &Vec<String>| {
        let cells = cells
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, &width))| match column {
                _ if column == widths.len() - 1 => cell.clone(),
                _ if column < LEFT.len() => format!("{cell:width$}"),
                _ => format!("{cell:>width$}"),
            });
        cells.collect::<Vec<_>>().join("  ") + "\n"
    };
    lines.iter().map(line).collect()
}
