//! The header, which says how far the figures can be trusted, and the footer with the keys.

use ratatui::text::{Line, Span};

use super::paint::{self, BAD, BOLD, DOUBTFUL, FAINT, KEY, PLAIN, SELECTED, cut};
use crate::{
    diagnose::words::list,
    tui::{
        app::{App, View},
        rows::is_chosen,
        snapshot::Snapshot,
    },
};

pub fn header(snapshot: Option<&Snapshot>, app: &App, width: usize) -> Vec<Line<'static>> {
    let mut first = Line::from(Span::styled(" webhook-trace", KEY));
    let Some(snapshot) = snapshot else {
        return vec![first, Line::default()];
    };
    first.push_span(format!("  agents: {} reached", snapshot.agents_reached));
    if !snapshot.agents_missing.is_empty() {
        let missing = &snapshot.agents_missing;
        let text = format!(", {} missing ({})", missing.len(), list(missing));
        first.push_span(Span::styled(
            cut(&text, width.saturating_sub(first.width() + 22)),
            BAD,
        ));
    }
    let frozen = Span::styled(
        if app.is_frozen { " FROZEN " } else { "" },
        SELECTED.patch(DOUBTFUL),
    );
    let time = Span::styled(snapshot.time.strftime(" %H:%M:%S UTC").to_string(), FAINT);
    let first = spread(first, Line::from(vec![frozen, time]), width);

    let mut second = Line::from(" ");
    for same in snapshot
        .backends
        .chunk_by(|a, b| a.diagnosis.status == b.diagnosis.status)
    {
        let status = &same[0].diagnosis.status;
        second.push_span(Span::styled(
            format!("{} {status}  ", same.len()),
            paint::of_status(status),
        ));
    }
    let window = Line::styled(format!("failures in {:#}", snapshot.window), FAINT);
    let mut lines = vec![first, spread(second, window, width)];

    if let Some(shared) = snapshot.shared_causes.first() {
        let (backends, cause) = (
            shared.backends.len(),
            shared.cause.as_str().replace('_', " "),
        );
        let text = format!(" {backends} share one cause, {cause}: {}", shared.summary);
        lines.push(Line::styled(cut(&text, width.saturating_sub(1)), BAD));
    }
    let is_on_screen = |name: &String| match &app.view {
        View::Diagnosis(shown) => shown == name,
        _ => (snapshot.backends.iter())
            .any(|it| it.diagnosis.backend == *name && is_chosen(it, &app.choice)),
    };
    let warnings = snapshot.warnings.iter();
    let warnings = warnings.filter(|it| {
        it.backends
            .as_ref()
            .is_none_or(|all| all.iter().any(is_on_screen))
    });
    if let [worst, rest @ ..] = &warnings.map(|it| &it.text).collect::<Vec<_>>()[..] {
        let more = if rest.is_empty() {
            String::new()
        } else {
            format!(" (? has {} more)", rest.len())
        };
        let worst = cut(worst, width.saturating_sub(more.len() + 4));
        lines.push(Line::styled(format!(" ! {worst}{more}"), DOUBTFUL));
    }
    lines
}

/// Puts `right` at the right edge, if there is room for it.
fn spread(mut left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    if let Some(gap) = width.checked_sub(left.width() + right.width() + 1) {
        left.push_span(" ".repeat(gap));
        left.spans.extend(
            right
                .spans
                .into_iter()
                .map(|span| span.patch_style(right.style)),
        );
    }
    left
}

pub fn footer(app: &App, width: usize) -> Line<'static> {
    let choice = &app.choice;
    let filter = cut(&choice.filter, width / 2);
    if app.is_typing {
        let typed = [
            Span::styled(format!(" /{filter}"), BOLD),
            Span::styled(" ", SELECTED),
        ];
        return hints(
            typed.into(),
            &[("Enter", "keep"), ("Esc", "clear")],
            &[],
            width,
        );
    }
    let group = if choice.by_configuration {
        "by backend"
    } else {
        "by config"
    };
    let failures = (
        "f",
        if choice.failures_only {
            "all"
        } else {
            "failures"
        },
    );
    let freeze = ("p", if app.is_frozen { "resume" } else { "freeze" });
    let (back, scroll) = (("Esc", "back"), ("↑↓", "scroll"));
    let keys: &[_] = match app.view {
        _ if app.shows_help => &[back, scroll],
        View::List => &[
            ("Enter", "why"),
            ("→", "expand"),
            ("e", "events"),
            ("/", "filter"),
            failures,
            ("c", group),
            ("s", "sort"),
            freeze,
        ],
        View::Diagnosis(_) => &[back, scroll, ("e", "events"), freeze],
        View::Events => &[back, scroll, ("/", "filter"), failures, freeze],
    };
    let is_filtered = !app.shows_help && !matches!(app.view, View::Diagnosis(_));
    let filters = [
        (!filter.is_empty()).then(|| format!(" /{filter} ")),
        choice.failures_only.then(|| " failures only ".to_owned()),
    ];
    let filters = filters.into_iter().flatten().filter(|_| is_filtered);
    let filters = filters.map(|text| Span::styled(text, SELECTED.patch(DOUBTFUL)));
    hints(
        filters.collect(),
        keys,
        &[("?", "help"), ("q", "quit")],
        width,
    )
}

/// As many of `keys` as fit before `always`.
fn hints(
    start: Vec<Span<'static>>,
    keys: &[(&str, &str)],
    always: &[(&str, &str)],
    width: usize,
) -> Line<'static> {
    let hint = |(key, does): &(&str, &str)| {
        [
            Span::styled(format!(" {key}"), KEY),
            Span::styled(format!(" {does} "), PLAIN),
        ]
    };
    let end: Line = always.iter().flat_map(hint).collect();
    let mut line = Line::from(start);
    for hint in keys.iter().map(hint) {
        if line.width() + hint[0].width() + hint[1].width() + end.width() > width {
            break;
        }
        line.spans.extend(hint);
    }
    line.spans.extend(end.spans);
    line
}
