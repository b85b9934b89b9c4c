//! The main view as plain text, with a line for each backend.

use super::{figures, names::shorten, rows::Row, snapshot::Snapshot};
use crate::text::escape;

/// Of a cause, at least its name is shown.
const CAUSE: usize = 23;

/// For a terminal so many columns wide, or else with nothing cut short.
pub fn table(snapshot: &Snapshot, columns: Option<usize>) -> String {
    let rows: Vec<_> = snapshot.backends.iter().map(Row::of_backend).collect();
    let column = |heading: &str, is_left, cell: &dyn Fn(&Row) -> String| {
        let cells = rows.iter().map(|row| match cell(row) {
            text if text.is_empty() => figures::UNKNOWN.to_owned(),
            text => escape(&text).into_owned(),
        });
        Column(
            [heading.to_owned()].into_iter().chain(cells).collect(),
            is_left,
        )
    };
    let status = || column("STATUS", true, &|row| row.status.to_string());
    let name = |width| {
        let all: Vec<_> = rows.iter().map(|row| row.name.as_str()).collect();
        column("BACKEND", true, &|row| shorten(&row.name, &all, width))
    };
    let figure = |(at, heading): (usize, _)| {
        column(heading, false, &|row| figures::of(&row.traffic)[at].clone())
    };
    let all_figures = || {
        figures::HEADINGS
            .into_iter()
            .enumerate()
            .map(figure)
            .collect::<Vec<_>>()
    };
    let few = figures::FEW_HEADINGS.into_iter().enumerate();
    let few = || {
        few.clone().map(|(at, heading)| {
            column(heading, false, &|row| {
                figures::few(&row.traffic)[at].clone()
            })
        })
    };
    let related = vec![
        column("CONFIGURATIONS", true, &|row| row.related.clone()),
        column("POLICY", true, &|row| row.policy.clone()),
    ];

    let room = columns.unwrap_or(usize::MAX);
    let taken = |columns: &[Column]| columns.iter().map(|it| it.width() + 2).sum::<usize>();
    let left = vec![status(), name(usize::MAX)];
    let layouts = [
        [left.clone(), related, all_figures()].concat(),
        [left, all_figures()].concat(),
    ];
    let fitting = layouts.into_iter().find(|it| taken(it) + CAUSE <= room);
    let mut columns = fitting.unwrap_or_else(|| {
        let mut columns: Vec<_> = [status()].into_iter().chain(few()).collect();
        columns.insert(
            1,
            name(room.saturating_sub(taken(&columns) + 2 + CAUSE).max(12)),
        );
        columns
    });
    let rest = room.saturating_sub(taken(&columns));
    columns.push(column("CAUSE", true, &|row| match row.finding {
        Some(finding) if rest < 2 * CAUSE => finding.cause.to_string(),
        Some(finding) => format!("{}: {}", finding.cause, finding.summary),
        None => String::new(),
    }));

    let widths: Vec<_> = columns.iter().map(Column::width).collect();
    let line = |index: usize| {
        let cells = columns
            .iter()
            .zip(&widths)
            .map(|(Column(cells, is_left), &width)| {
                let cell = &cells[index];
                if *is_left {
                    format!("{cell:width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
        let line = cells.collect::<Vec<_>>().join("  ");
        crate::text::shorten(line.trim_end(), room) + "\n"
    };
    (0..=rows.len()).map(line).collect()
}

/// Its heading and its cells, and whether they are set to the left.
#[derive(Clone)]
struct Column(Vec<String>, bool);

impl Column {
    fn width(&self) -> usize {
        self.0
            .iter()
            .map(|it| it.chars().count())
            .max()
            .unwrap_or(0)
    }
}
