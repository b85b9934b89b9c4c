//! The main view. A row has two lines: its figures, then its sparkline and its cause. Where the
//! backends would not all fit, it has one.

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
        names::shorten,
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

/// The figures of a row that has one line, which come after its cause.
const FEW_WIDTHS: [usize; 3] = [5, 5, 6];
const CAUSE: usize = 19;

struct Columns {
    width: usize,
    name: usize,
    /// Zero where the cause has a line of its own.
    cause: usize,
    figures: Vec<(&'static str, usize)>,
}

impl Columns {
    fn new(width: usize, is_dense: bool) -> Self {
        let ((headings, widths), cause) = match (width, is_dense) {
            (140.., true) => ((&ROOMY.0[..], &ROOMY.1[..]), CAUSE + 6),
            (_, true) => (
                (&figures::FEW_HEADINGS[..], &FEW_WIDTHS[..]),
                CAUSE + if width >= 100 { 6 } else { 0 },
            ),
            (110.., false) => ((&ROOMY.0[..], &ROOMY.1[..]), 0),
            (_, false) => ((&TIGHT.0[..], &TIGHT.1[..]), 0),
        };
        Self {
            width,
            name: width.saturating_sub(LEAD + cause + widths.iter().sum::<usize>() + 1),
            cause,
            figures: headings
                .iter()
                .copied()
                .zip(widths.iter().copied())
                .collect(),
        }
    }
}

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App, snapshot: &Snapshot) {
    let (rows, room) = (
        rows::list(snapshot, &app.choice),
        usize::from(area.height.saturating_sub(1)),
    );
    // Expanding a row does not change the layout.
    let is_dense = rows.iter().filter(|row| row.parent.is_none()).count() * 2 > room;
    let columns = Columns::new(area.width.into(), is_dense);
    let name = columns.name;
    let selected = app.position(&rows);
    app.page = (room / if is_dense { 1 } else { 2 }).max(1);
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
    heading.push_span(cell("CAUSE", columns.cause, PLAIN));
    heading.extend(
        (columns.figures.iter()).map(|&(text, width)| Span::raw(format!("{text:>width$}"))),
    );
    let mut lines = vec![heading];
    let names: Vec<_> = rows.iter().map(|row| row.name.as_str()).collect();
    let (shown, gap) = (
        app.top_row..rows.len().min(app.top_row + app.page),
        usize::from(is_dense),
    );
    for index in shown {
        let row = &rows[index];
        let indent = if row.parent.is_some() { "└ " } else { "" };
        let room = name.saturating_sub(indent.chars().count() + gap);
        let name = format!("{indent}{}", shorten(names[index], &names, room));
        let is_expanded = app.choice.expanded.contains(&row.name);
        lines.push(first_line(
            row,
            &name,
            &columns,
            index == selected,
            is_expanded,
        ));
        lines.extend((!is_dense).then(|| second_line(row, &columns)));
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

fn first_line(
    row: &Row,
    name: &str,
    columns: &Columns,
    is_selected: bool,
    is_expanded: bool,
) -> Line<'static> {
    let fold = match row.children {
        0 => ' ',
        _ if is_expanded => '▾',
        _ => '▸',
    };
    let name_style = if row.parent.is_some() { PLAIN } else { BOLD };
    let cause = row.cause.map(|cause| cause.as_str().replace('_', " "));
    let margin = if row.parent.is_some() { " " } else { "" };
    let status = format!("{margin}{}", row.status);
    let mut spans = vec![
        Span::raw(format!("{}{fold} ", if is_selected { '>' } else { ' ' })),
        cell(&status, LEAD - 3, paint::of_status(row.status)),
        cell(name, columns.name, name_style),
        cell(
            &cause.unwrap_or_default(),
            columns.cause,
            paint::of_status(row.status),
        ),
    ];
    let (figures, failures) = if columns.figures.len() == FEW_WIDTHS.len() {
        (figures::few(&row.traffic).to_vec(), 1..2)
    } else {
        (figures::of(&row.traffic).to_vec(), figures::FAILURES)
    };
    let figures = figures.into_iter().zip(&columns.figures);
    spans.extend(figures.enumerate().map(|(column, (figure, &(_, width)))| {
        let style = match figure.as_str() {
            "0" | figures::UNKNOWN => FAINT,
            _ if failures.contains(&column) => BAD,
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
