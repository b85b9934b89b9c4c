//! One backend: the path, what `why` says, and the latest connections.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{
    paint::{self, BAD, BOLD, FAINT, GOOD, KEY, PLAIN, cell, cut, fold},
    path, scrolled,
};
use crate::{
    report::text,
    tui::{
        app::App,
        snapshot::{Connection, Sighting, Snapshot},
    },
};

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App, snapshot: &Snapshot, name: &str) {
    let width = usize::from(area.width);
    let mut backends = snapshot.backends.iter();
    let Some(backend) = backends.find(|backend| backend.diagnosis.backend == name) else {
        let gone = cut(&format!("  No configuration names {name} any more."), width);
        return frame.render_widget(gone, area);
    };
    let status = &backend.diagnosis.status;
    let title = [
        cell(
            &format!("  {status}"),
            text::LABEL,
            paint::of_status(status),
        ),
        Span::styled(cut(name, width), BOLD),
    ];
    let mut lines = vec![Line::from_iter(title), Line::default()];
    lines.extend(path::lines(backend, width));
    lines.push(Line::default());
    for line in text::body(&backend.diagnosis, width.saturating_sub(1).min(120)).lines() {
        match line.split_at_checked(text::LABEL) {
            Some((label, rest)) if Span::raw(line).width() <= width => {
                lines.push(Line::from(vec![
                    Span::styled(label.to_owned(), KEY),
                    Span::raw(rest.to_owned()),
                ]));
            }
            // A command is broken at the edge and not indented, so that it can still be copied.
            _ => lines.extend(fold(line.trim_start(), width).into_iter().map(Line::from)),
        }
    }
    lines.push(Line::default());
    lines.extend(connections(&backend.connections, width));
    scrolled(frame, area, app, lines);
}

fn connections(connections: &[Connection], width: usize) -> Vec<Line<'static>> {
    if connections.is_empty() {
        return vec![Line::styled(
            "  No connection was opened or failed in this time.",
            FAINT,
        )];
    }
    let side = (width.saturating_sub(text::LABEL) / 3).min(32);
    let sighting = |sighting: &Sighting| match sighting {
        Sighting::Failed(outcome) => cell(&cut(outcome, side.saturating_sub(1)), side, BAD),
        Sighting::Worked(outcome) => cell(outcome, side, GOOD),
        Sighting::Nothing => cell("nothing seen", side, PLAIN),
        Sighting::NoAgent => cell("? no agent", side, FAINT),
    };
    let heading = format!(
        "  {:10}{:side$}{:side$}ENDPOINT",
        "TIME", "CALLER SAW", "WEBHOOK SAW"
    );
    let rows = connections.iter().map(|connection| {
        let endpoint = connection.endpoint.as_ref();
        let endpoint = endpoint.map(|at| at.pod.clone().unwrap_or_else(|| at.address.to_string()));
        Line::from(vec![
            Span::styled(connection.time.strftime("  %H:%M:%S  ").to_string(), FAINT),
            sighting(&connection.caller),
            sighting(&connection.webhook),
            Span::raw(cut(
                &endpoint.unwrap_or_default(),
                width.saturating_sub(text::LABEL + 2 * side),
            )),
        ])
    });
    [Line::styled(heading, BOLD)]
        .into_iter()
        .chain(rows)
        .collect()
}
