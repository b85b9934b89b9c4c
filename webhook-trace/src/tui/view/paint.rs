//! Styles, and the only ways in which text from outside gets on the screen.

use ratatui::{
    style::{Color, Modifier, Style},
    text::Span,
};

use crate::{model::Status, text::escape};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const BAD: Style = BOLD.fg(Color::Red);
pub const DOUBTFUL: Style = Style::new().fg(Color::Yellow);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const KEY: Style = BOLD.fg(Color::Cyan);

pub fn of_status(status: &Status) -> Style {
    match status {
        Status::Broken => BAD,
        Status::Degraded => DOUBTFUL.patch(BOLD),
        Status::AtRisk => DOUBTFUL,
        Status::Recovered => Style::new().fg(Color::Cyan),
        Status::Healthy => GOOD,
        _ => PLAIN,
    }
}

fn width_of(character: char) -> usize {
    Span::raw(&*character.encode_utf8(&mut [0; 4])).width()
}

/// Escaped, and cut to at most `width` columns.
pub fn cut(text: &str, width: usize) -> String {
    let text = escape(text);
    if Span::raw(&*text).width() <= width {
        return text.into_owned();
    }
    let mut used = 1;
    let kept = text.chars().take_while(|&character| {
        used += width_of(character);
        used <= width
    });
    kept.chain((width > 0).then_some('…')).collect()
}

/// Escaped, and exactly `width` columns wide.
pub fn cell(text: &str, width: usize, style: Style) -> Span<'static> {
    let text = cut(text, width);
    let padding = " ".repeat(width - Span::raw(&text).width());
    Span::styled(text + &padding, style)
}

/// Escaped, and broken wherever a line is full.
pub fn fold(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut used) = (vec![String::new()], 0);
    for character in escape(text).chars() {
        used += width_of(character);
        if used > width {
            lines.push(String::new());
            used = width_of(character);
        }
        lines
            .last_mut()
            .into_iter()
            .for_each(|line| line.push(character));
    }
    lines
}
