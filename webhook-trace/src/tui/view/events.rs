//! The stream of events.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
    widgets::Paragraph,
};

use super::paint::{BAD, BOLD, FAINT, GOOD, PLAIN, cell, cut};
use crate::{
    model::Event,
    report::event::story,
    tui::{app::App, snapshot::Snapshot},
};

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App, snapshot: &Snapshot) {
    let is_chosen = |event: &&Event| {
        let place = event.endpoint.iter().flat_map(|endpoint| &endpoint.pod);
        let webhooks = event
            .webhooks
            .iter()
            .flat_map(|webhook| [&webhook.configuration, &webhook.name]);
        let names = place
            .chain(webhooks)
            .chain([&event.backend, &event.node, &event.connection]);
        (event.is_failure() || !app.choice.failures_only)
            && app
                .choice
                .matches(names.map(String::as_str).chain([event.outcome.as_str()]))
    };
    let events: Vec<_> = snapshot.events.iter().filter(is_chosen).collect();
    app.page = usize::from(area.height.saturating_sub(1)).max(1);
    app.scroll = app.scroll.min(events.len().saturating_sub(app.page));
    let shown = || events.iter().skip(app.scroll).take(app.page);

    let width = usize::from(area.width);
    let node = shown()
        .map(|event| event.node.len())
        .max()
        .unwrap_or(0)
        .clamp(4, (width / 6).max(4));
    let line = |[time, name, side, outcome, rest]: [&str; 5], style| {
        let mut line = Line::from(vec![
            Span::styled(format!(" {time:13}"), FAINT),
            cell(name, node, PLAIN),
            cell(&format!(" {side}"), 9, PLAIN),
            cell(outcome, 18, style),
        ]);
        line.push_span(cut(rest, width.saturating_sub(line.width())));
        line
    };
    let mut lines = vec![line(["TIME", "NODE", "SIDE", "OUTCOME", "BACKEND"], PLAIN).style(BOLD)];
    lines.extend(shown().map(|event| {
        let time = event.time.strftime("%H:%M:%S%.3f").to_string();
        let cells = [
            &time,
            &event.node,
            event.side.as_str(),
            event.outcome.as_str(),
            &story(event),
        ];
        line(cells, if event.is_failure() { BAD } else { GOOD })
    }));
    if events.is_empty() {
        lines.push(Line::from(
            " No events. Answered requests on open connections make none.",
        ));
    }
    frame.render_widget(Paragraph::new(lines), area);
}
