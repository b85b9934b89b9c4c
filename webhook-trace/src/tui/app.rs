//! What is on the screen, and what the keys do to it.

use std::sync::Arc;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    rows::{self, Choice, Row, RowKey},
    snapshot::Snapshot,
};

#[derive(Clone, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    List,
    /// Of this backend.
    Diagnosis(String),
    Events,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each has a key of its own")]
pub struct App {
    pub snapshot: Option<Arc<Snapshot>>,
    latest: Option<Arc<Snapshot>>,
    pub view: View,
    pub choice: Choice,
    pub is_frozen: bool,
    pub is_typing: bool,
    pub shows_help: bool,
    pub has_colour: bool,
    /// Unset until a key moves it, so that it rests on the worst row. Then it follows its row.
    selected: Option<RowKey>,
    /// The first row of the list that is in view.
    pub top_row: usize,
    /// The first line of another view, or of the help. Drawing keeps it in range.
    pub scroll: usize,
    /// How far a page key moves.
    pub page: usize,
}

impl App {
    pub fn new(has_colour: bool) -> Self {
        Self {
            has_colour,
            ..Self::default()
        }
    }

    pub fn update(&mut self, snapshot: Arc<Snapshot>) {
        self.latest = Some(snapshot);
        self.catch_up();
    }

    fn catch_up(&mut self) {
        if !self.is_frozen || self.snapshot.is_none() {
            self.snapshot.clone_from(&self.latest);
        }
    }

    /// The position of the selected row, or else of the row that it was listed under.
    pub fn position(&self, rows: &[Row]) -> usize {
        let Some((parent, name)) = &self.selected else {
            return 0;
        };
        let find = |parent: Option<&String>, name: &String| {
            rows.iter()
                .position(|row| row.parent.as_ref() == parent && row.name == *name)
        };
        find(parent.as_ref(), name)
            .or_else(|| find(None, parent.as_ref()?))
            .unwrap_or(0)
    }

    /// Returns false to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if is_control => return false,
            KeyCode::Char(_) if is_control => {}
            code if self.is_typing => self.type_filter(code),
            KeyCode::Char('q') => return false,
            KeyCode::Char('?') => (self.shows_help, self.scroll) = (!self.shows_help, 0),
            KeyCode::Esc => self.go_back(),
            KeyCode::Up | KeyCode::Char('k') => self.step(|at| at.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.step(|at| at.saturating_add(1)),
            KeyCode::PageUp => self.step({
                let page = self.page;
                move |at| at.saturating_sub(page)
            }),
            KeyCode::PageDown => self.step({
                let page = self.page;
                move |at| at.saturating_add(page)
            }),
            KeyCode::Home | KeyCode::Char('g') => self.step(|_| 0),
            KeyCode::End | KeyCode::Char('G') => self.step(|_| usize::MAX),
            _ if self.shows_help => {}
            KeyCode::Char('p') => {
                self.is_frozen = !self.is_frozen;
                self.catch_up();
            }
            KeyCode::Char('e') if self.view == View::Events => self.open(View::List),
            KeyCode::Char('e') => self.open(View::Events),
            _ if matches!(self.view, View::Diagnosis(_)) => {}
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('f') => self.choice.failures_only = !self.choice.failures_only,
            _ if self.view == View::Events => {}
            KeyCode::Char('s') => {
                (self.choice.order, self.selected) = (self.choice.order.next(), None);
            }
            KeyCode::Char('c') => {
                (self.choice.by_configuration, self.selected) =
                    (!self.choice.by_configuration, None);
            }
            code => self.act_on_row(code),
        }
        true
    }

    fn open(&mut self, view: View) {
        (self.view, self.scroll) = (view, 0);
    }

    fn go_back(&mut self) {
        if self.shows_help {
            (self.shows_help, self.scroll) = (false, 0);
        } else if self.view == View::List {
            (self.choice.filter, self.choice.failures_only) = (String::new(), false);
        } else {
            self.open(View::List);
        }
    }

    fn type_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(character) => self.choice.filter.push(character),
            KeyCode::Backspace => drop(self.choice.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.choice.filter, self.is_typing) = (String::new(), false),
            _ => {}
        }
    }

    fn step(&mut self, to: impl Fn(usize) -> usize) {
        if self.shows_help || self.view != View::List {
            self.scroll = to(self.scroll);
        } else if let Some(snapshot) = &self.snapshot {
            let rows = rows::list(snapshot, &self.choice);
            self.selected = rows
                .get(to(self.position(&rows)))
                .or(rows.last())
                .map(Row::key);
        }
    }

    fn act_on_row(&mut self, code: KeyCode) {
        let Some(snapshot) = self.snapshot.clone() else {
            return;
        };
        let rows = rows::list(&snapshot, &self.choice);
        let Some(row) = rows.get(self.position(&rows)) else {
            return;
        };
        let outer = row.parent.clone().unwrap_or_else(|| row.name.clone());
        let is_expanded = self.choice.expanded.contains(&outer);
        match code {
            KeyCode::Enter => {
                return self.open(View::Diagnosis(row.backend.diagnosis.backend.clone()));
            }
            KeyCode::Left | KeyCode::Char('h' | ' ') if is_expanded => {
                self.choice.expanded.remove(&outer)
            }
            KeyCode::Right | KeyCode::Char('l' | ' ') => self.choice.expanded.insert(outer),
            _ => return,
        };
        self.selected = Some(row.key());
    }
}
