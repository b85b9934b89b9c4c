//! A rule's words.

use crate::{
    admission::recovery::Repair,
    diagnose::{
        steps::{Change, Step, Words},
        words::{inferred, observed},
    },
    model::{Clue, Hop, LastSeen, Moment, Opening},
};

#[derive(Default)]
pub struct Explanation {
    pub summary: String,
    pub clues: Vec<Clue>,
    pub steps: Vec<Step>,
    pub timeline: Vec<Moment>,
    pub last_seen: Option<LastSeen>,
    pub shared: Option<Shared>,
    /// What the steps have to write, which the failing webhook may itself block.
    pub repairs: Vec<Repair>,
}

/// What to say instead, if other backends have the same cause and key.
pub struct Shared {
    pub key: String,
    pub summary: String,
    pub steps: Vec<Step>,
}

impl Explanation {
    /// The steps so far must be the same for every backend that has this key.
    pub fn shared(self, key: impl Into<String>, summary: impl Into<String>) -> Self {
        let steps = self.steps.clone();
        self.shared_as(
            key,
            Self {
                steps,
                ..Self::new(summary)
            },
        )
    }

    pub fn shared_as(mut self, key: impl Into<String>, told: Self) -> Self {
        self.shared = Some(Shared {
            key: key.into(),
            summary: told.summary,
            steps: told.steps,
        });
        self
    }

    pub fn open(mut self, openings: Vec<Opening>) -> Self {
        self.steps.extend(openings.into_iter().map(Step::Opening));
        self
    }

    pub fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            ..Self::default()
        }
    }

    pub fn observed(mut self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.clues.extend(texts.into_iter().map(observed));
        self
    }

    pub fn inferred(mut self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.clues.extend(texts.into_iter().map(inferred));
        self
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        self.advise_if(Some(advice))
    }

    pub fn advise_if(mut self, advice: Option<impl Into<String>>) -> Self {
        self.steps.extend(advice.map(|it| Step::Advice(it.into())));
        self
    }

    /// `purpose` has no full stop, as the command may follow it.
    pub fn inspect(mut self, purpose: impl Into<String>, command: Option<Words>) -> Self {
        self.steps.push(Step::Inspect(purpose.into(), command));
        self
    }

    pub fn change(mut self, change: Change) -> Self {
        self.steps.push(Step::Change(change));
        self
    }

    pub fn last_seen(mut self, place: Option<(Hop, String)>) -> Self {
        self.last_seen = place.map(|(hop, how)| LastSeen { hop, how });
        self
    }

    pub fn needs(mut self, repairs: &[Repair]) -> Self {
        self.repairs.extend(repairs);
        self
    }
}
