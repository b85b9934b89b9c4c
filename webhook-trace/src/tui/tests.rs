use std::sync::Arc;

use insta::assert_snapshot;
use jiff::SignedDuration;
use ratatui::{
    Terminal,
    backend::TestBackend,
    crossterm::event::{KeyCode, KeyEvent},
    style::Color,
};

use super::{Meter, Snapshot, app::App, table, view};
use crate::{diagnose::diagnose, evidence::file::tests::sample, model::Evidence};

const SIZES: [(u16, u16); 2] = [(80, 24), (140, 40)];
/// A name, and the keys that lead there.
const VIEWS: [(&str, &str); 7] = [
    ("list", ""),
    ("endpoints", "/tyk\n "),
    ("configurations", "cs "),
    ("diagnosis", "/ingress\n\n"),
    ("connections", "/tyk\n\nG"),
    ("events", "ef"),
    ("help", "?"),
];

fn moved(mut evidence: Evidence, seconds: i64) -> Evidence {
    let by = SignedDuration::from_secs(seconds);
    evidence.time += by;
    for agent in &mut evidence.agents {
        agent.status.time += by;
    }
    evidence
}

/// As if it had been watched since before the first call.
fn snapshot(evidence: &Evidence) -> Snapshot {
    let (mut meter, mut before) = (Meter::default(), moved(evidence.clone(), -8));
    for agent in &mut before.agents {
        agent.events.clear();
        for backend in &mut agent.status.backends {
            (backend.counts, backend.answers) = (Vec::new(), Vec::new());
        }
    }
    Snapshot::new(&before, diagnose(&before), &mut meter);
    Snapshot::new(evidence, diagnose(evidence), &mut meter)
}

fn app(evidence: &Evidence, keys: &str) -> App {
    let mut app = App::new(true);
    app.update(Arc::new(snapshot(evidence)));
    press(&mut app, keys);
    app
}

fn press(app: &mut App, keys: &str) {
    for key in keys.chars() {
        assert!(app.press(KeyEvent::from(match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        })));
    }
}

fn draw(app: &mut App, (columns, rows): (u16, u16)) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| view::draw(frame, app)).unwrap();
    terminal.backend().clone()
}

fn selected(app: &mut App) -> String {
    let screen = draw(app, SIZES[0]).to_string();
    let line = screen.lines().find(|line| line.starts_with("\">")).unwrap();
    line.split_whitespace().nth(2).unwrap().to_owned()
}

#[test]
fn each_view_looks_as_it_did() {
    for (name, keys) in VIEWS {
        for size in SIZES {
            assert_snapshot!(
                format!("{name}-{}x{}", size.0, size.1),
                draw(&mut app(&sample(), keys), size)
            );
        }
    }
    assert_snapshot!("table", table(&snapshot(&sample()), None));
}

#[test]
fn what_is_unseen_is_shown_as_that() {
    let mut evidence = sample();
    evidence
        .agents
        .retain(|agent| !agent.status.runs_api_server);
    evidence
        .agents_missing
        .insert("cp".into(), "connection refused".into());
    assert_snapshot!(
        "unseen",
        draw(&mut app(&evidence, "/ingress\n\n"), SIZES[0])
    );
}

#[test]
fn any_size_will_do() {
    for (_, keys) in VIEWS {
        let mut app = app(&sample(), keys);
        for columns in [0, 1, 5, 13, 20, 57, 109, 110, 400] {
            for rows in [0, 1, 3, 4, 5, 100] {
                draw(&mut app, (columns, rows));
            }
        }
    }
}

#[test]
fn names_from_outside_stay_text() {
    let saved = serde_json::to_string(&sample()).unwrap();
    let odd = saved
        .replace("tyk", r"tyk\u001b[2J\u202e\n界")
        .replace("worker1", r"w\u0007\r");
    let evidence = serde_json::from_str(&odd).unwrap();
    let is_raw = |character: char| character == '\u{202e}' || character.is_control();
    for (name, keys) in VIEWS {
        let screen = draw(&mut app(&evidence, keys), SIZES[1]);
        assert!(
            !screen
                .buffer()
                .content
                .iter()
                .any(|cell| cell.symbol().contains(is_raw)),
            "{name}"
        );
    }
    assert!(
        draw(&mut app(&evidence, ""), SIZES[1])
            .to_string()
            .contains(r"tyk\u{1b}[2J")
    );
    assert!(
        !table(&snapshot(&evidence), None)
            .lines()
            .any(|line| line.contains(is_raw))
    );
}

#[test]
fn without_colour_it_says_the_same() {
    for (_, keys) in VIEWS {
        let mut app = app(&sample(), keys);
        let coloured = draw(&mut app, SIZES[0]);
        app.has_colour = false;
        let plain = draw(&mut app, SIZES[0]);
        assert_eq!(plain.to_string(), coloured.to_string());
        assert!(
            plain
                .buffer()
                .content
                .iter()
                .all(|cell| cell.fg == Color::Reset)
        );
    }
}

#[test]
fn the_selection_follows_its_row_and_a_frozen_screen_stands_still() {
    let mut app = app(&sample(), "jp");
    let (row, screen) = (selected(&mut app), draw(&mut app, SIZES[0]));
    let mut later = moved(sample(), 1);
    later
        .backends
        .retain(|facts| !facts.backend.is_named("gatekeeper"));
    app.update(Arc::new(snapshot(&later)));
    assert_eq!(draw(&mut app, SIZES[0]), screen);
    press(&mut app, "p");
    assert!(!draw(&mut app, SIZES[0]).to_string().contains("gatekeeper"));
    assert_eq!(selected(&mut app), row);
}

#[test]
fn failures_are_counted_once_and_leave_with_the_window() {
    let mut meter = Meter::default();
    let mut refusals = |evidence: &Evidence| {
        let snapshot = Snapshot::new(evidence, diagnose(evidence), &mut meter);
        let mut backends = snapshot.backends.iter();
        let backend = backends.find(|backend| backend.diagnosis.backend.starts_with("app-mesh"));
        backend.unwrap().traffic.failures.unwrap().counts[0]
    };
    assert_eq!(refusals(&sample()), 3);
    assert_eq!(refusals(&moved(sample(), 1)), 3);

    let mut restarted = moved(sample(), 2);
    for agent in &mut restarted.agents {
        agent
            .status
            .backends
            .iter_mut()
            .for_each(|backend| backend.counts.clear());
    }
    assert_eq!(refusals(&restarted), 3);
    assert_eq!(refusals(&moved(restarted, 900)), 0);
}

fn sixteen_backends() -> Evidence {
    let path = "tests/recordings/cluster/firewall.json";
    crate::evidence::file::load(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path))
        .unwrap()
}

#[test]
fn sixteen_backends_fit_a_small_terminal() {
    let mut evidence = sixteen_backends();
    evidence
        .agents_missing
        .insert("worker3".into(), "connection refused".into());
    let screen = draw(&mut app(&evidence, ""), SIZES[0]).to_string();
    let rows = screen.lines().filter(|line| line.contains('▸'));
    let names: std::collections::HashSet<_> = rows
        .map(|row| row.chars().skip(15).take(29).collect::<String>())
        .collect();
    assert!(
        names.len() == 16 && screen.contains("9 share one cause"),
        "{screen}"
    );
    assert_snapshot!("sixteen-80x24", screen);
    for width in [60, 80, 120, 200] {
        let table = table(&snapshot(&evidence), Some(width));
        assert!(
            table.lines().all(|line| line.chars().count() <= width),
            "{table}"
        );
        assert_eq!(table.matches("dropped_in_network").count(), 9, "{table}");
    }
}

#[test]
fn a_miss_is_told_of_only_while_it_can_affect_the_screen() {
    let shows = |ago, keys| {
        let mut evidence = sample();
        let (last, status) = (
            evidence.time - SignedDuration::from_secs(ago),
            &mut evidence.agents[0].status,
        );
        status.losses.last_missed = Some(evidence.time);
        let loss =
            serde_json::json!([{"reason": "unreadable", "count": 1, "first": last, "last": last}]);
        let tyk = status
            .backends
            .iter_mut()
            .find(|it| it.backend.starts_with("tyk"));
        tyk.unwrap().losses = serde_json::from_value(loss).unwrap();
        draw(&mut app(&evidence, keys), SIZES[1])
            .to_string()
            .contains("missed")
    };
    assert!(shows(5, "") && shows(5, "/tyk\n"));
    assert!(!shows(5, "/ingress\n") && !shows(1000, ""));
}
