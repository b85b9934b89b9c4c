//! The main view. A row has two lines: its figures, then its sparkline and its cause.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
    widgets::Paragraph,
};

use super::paint::{self, BAD, BOLD, FAINT, GOOD, PLAIN, SELECTED, cell, cut};
use crate::{
    model::Status,
    tui::{
        app::App,
        figures,
        rows::{self, Row},
        snapshot::Snapshot,
    },
};

/// The marker and the status.
const LEAD: usize = 14;
const ROOMY: ([&str; 8], [usize; 8]) = (figures::HEADINGS, [7, 7, 9, 8, 6, 8, 7, 7]);
const TIGHT: ([&str; 8], [usize; 8]) = (
    ["CON/S", "REQ/S", "REF", "DROP", "TLS", "REQ", "P50", "P99"],
    [5, 6, 5, 5, 5, 5, 6, 6],
);

struct Columns {
    width: usize,
    name: usize,
    figures: [usize; 8],
}

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App, snapshot: &Snapshot) {
    let width = usize::from(area.width);
    let (headings, figures) = if width >= 110 { ROOMY } else { TIGHT };
    let name = width.saturating_sub(LEAD + figures.iter().sum::<usize>() + 1);
    let columns = Columns {
        width,
        name,
        figures,
    };

    let rows = rows::list(snapshot, &app.choice);
    let selected = app.position(&rows);
    app.page = (usize::from(area.height.saturating_sub(1)) / 2).max(1);
    let last_top = rows.len().saturating_sub(app.page);
    app.top_row = app
        .top_row
        .clamp((selected + 1).saturating_sub(app.page), selected)
        .min(last_top);

    let what = if app.choice.by_configuration {
        "CONFIG"
    } else {
        "BACKEND"
    };
    let place = if rows.len() > app.page {
        format!(" {}/{}", selected + 1, rows.len())
    } else {
        String::new()
    };
    let title = format!("{what}{place}, {}", app.choice.order.words());
    let mut heading = Line::from(vec![
        cell("   STATUS", LEAD, PLAIN),
        cell(&cut(&title, name.saturating_sub(1)), name, PLAIN),
    ])
    .style(BOLD);
    heading.extend(
        headings
            .iter()
            .zip(figures)
            .map(|(text, width)| Span::raw(format!("{text:>width$}"))),
    );
    let mut lines = vec![heading];
    for (index, row) in rows.iter().enumerate().skip(app.top_row).take(app.page) {
        let is_expanded = app.choice.expanded.contains(&row.name);
        lines.push(first_line(row, &columns, index == selected, is_expanded));
        lines.push(second_line(row, &columns));
    }
    if rows.is_empty() {
        let why = if snapshot.backends.is_empty() {
            "There are no webhooks."
        } else {
            "Nothing matches. Esc clears the filters."
        };
        lines.push(Line::from(format!("   {why}")));
    }
    frame.render_widget(Paragraph::new(lines), area);
}

fn first_line(row: &Row, columns: &Columns, is_selected: bool, is_expanded: bool) -> Line<'static> {
    let fold = match row.children {
        0 => ' ',
        _ if is_expanded => '▾',
        _ => '▸',
    };
    let (indent, name_style) = if row.parent.is_some() {
        ("└ ", PLAIN)
    } else {
        ("", BOLD)
    };
    let margin = if row.parent.is_some() { " " } else { "" };
    let status = format!("{margin}{}", row.status);
    let mut spans = vec![
        Span::raw(format!("{}{fold} ", if is_selected { '>' } else { ' ' })),
        cell(&status, LEAD - 3, paint::of_status(row.status)),
        cell(&format!("{indent}{}", row.name), columns.name, name_style),
    ];
    let figures = figures::of(&row.traffic).into_iter().zip(columns.figures);
    spans.extend(figures.enumerate().map(|(column, (figure, width))| {
        let style = match figure.as_str() {
            "0" | figures::UNKNOWN => FAINT,
            _ if figures::FAILURES.contains(&column) => BAD,
            _ => PLAIN,
        };
        Span::styled(format!("{figure:>width$}"), style)
    }));
    spans.push(Span::raw(" "));
    if is_selected {
        // One bar: reversed colours would make a patchwork of it.
        for span in &mut spans {
            span.style = SELECTED.patch(BOLD);
        }
    }
    Line::from(spans)
}

fn second_line(row: &Row, columns: &Columns) -> Line<'static> {
    let mut line = Line::from("   ");
    if row.parent.is_none() {
        line.extend(figures::sparkline(&row.traffic).map(|mark| {
            let style = match mark {
                '×' => BAD,
                '·' => FAINT,
                _ => GOOD,
            };
            Span::styled(mark.to_string(), style)
        }));
    }
    let indent = if row.parent.is_some() { LEAD + 2 } else { LEAD };
    line.push_span(" ".repeat(indent - line.width()));

    let cause = row.cause.map(|cause| cause.as_str().replace('_', " "));
    let policy = if row.policy.is_empty() {
        String::new()
    } else {
        format!(" ({})", row.policy)
    };
    let room = columns
        .width
        .saturating_sub(indent + policy.len() + cause.as_ref().map_or(0, String::len) + 3);
    line.push_span(Span::styled(
        cut(
            &row.related,
            if row.finding.is_some() {
                room.min(44)
            } else {
                room
            },
        ) + &cut(&policy, columns.width),
        FAINT,
    ));
    let remark = match (row.finding, row.status) {
        (Some(finding), _) => Some(&finding.summary),
        (None, Status::Unknown) if row.parent.is_none() => {
            row.backend.diagnosis.blind_spots.first()
        }
        (None, _) => None,
    };
    line.push_span("  ");
    if let Some(cause) = cause {
        line.push_span(Span::styled(
            cut(&cause, columns.width),
            paint::of_status(row.status),
        ));
        line.push_span("  ");
    }
    let room = columns.width.saturating_sub(line.width() + 1);
    if let Some(remark) = remark.filter(|_| room >= 16) {
        line.push_span(cut(remark, room));
    }
    line
}
