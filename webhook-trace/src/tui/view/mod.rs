//! Draws the app: a header, one view, and a footer. One file for each.

mod diagnosis;
mod events;
mod frame;
mod help;
mod list;
mod paint;
mod path;

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Color,
    text::Line,
    widgets::Paragraph,
};

use super::app::{App, View};

pub fn draw(frame: &mut Frame, app: &mut App) {
    let snapshot = app.snapshot.clone();
    let width = usize::from(frame.area().width);
    let header = frame::header(snapshot.as_deref(), app, width);
    let heights = [
        Constraint::Length(height(&header)),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [top, body, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Paragraph::new(header), top);
    match (snapshot.as_deref(), app.view.clone()) {
        (snapshot, _) if app.shows_help => scrolled(frame, body, app, help::lines(snapshot, width)),
        (None, _) => frame.render_widget(" Reading the cluster and its agents…", body),
        (Some(snapshot), View::List) => list::draw(frame, body, app, snapshot),
        (Some(snapshot), View::Diagnosis(backend)) => {
            diagnosis::draw(frame, body, app, snapshot, &backend);
        }
        (Some(snapshot), View::Events) => events::draw(frame, body, app, snapshot),
    }
    frame.render_widget(frame::footer(app, width), bottom);
    if !app.has_colour {
        for cell in &mut frame.buffer_mut().content {
            (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
        }
    }
}

fn height(lines: &[Line]) -> u16 {
    lines.len().try_into().unwrap_or(u16::MAX)
}

/// Shows `lines` from where the user has scrolled to, and says if there are more.
fn scrolled(frame: &mut Frame, area: Rect, app: &mut App, lines: Vec<Line>) {
    let room = usize::from(area.height);
    app.page = room.saturating_sub(2).max(1);
    app.scroll = app.scroll.min(lines.len().saturating_sub(room));
    let below = lines.len().saturating_sub(app.scroll + room);
    let mut shown: Vec<_> = lines.into_iter().skip(app.scroll).take(room).collect();
    if let (Some(last), 1..) = (shown.last_mut(), below) {
        *last = Line::styled(format!("  ↓ {} more lines", below + 1), paint::FAINT);
    }
    frame.render_widget(Paragraph::new(shown), area);
}
