//! When calls to one endpoint, or to a whole backend, were seen to work.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Answers, Event, Side};

pub fn shift(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

#[derive(Clone, Default)]
pub struct Timeline<'a> {
    /// Completed handshakes of calls, in order.
    pub handshakes: Vec<&'a Event>,
    /// The latest handshake of a path probe, which proves the path and nothing beyond it.
    pub last_probe: Option<Timestamp>,
    pub answers: Vec<&'a Answers>,
}

impl<'a> Timeline<'a> {
    pub fn last_handshake(&self) -> Option<Timestamp> {
        self.handshakes.last().map(|event| event.time)
    }

    pub fn last_answer(&self) -> Option<Timestamp> {
        self.answers.iter().map(|answers| answers.last).max()
    }

    pub fn last_success(&self) -> Option<Timestamp> {
        self.last_handshake().max(self.last_answer())
    }

    pub fn answers_on(&self, side: &Side) -> impl Iterator<Item = &'a Answers> {
        let all = self.answers.iter().copied();
        all.filter(move |answers| answers.side == *side)
    }

    /// Requests answered since the agents began to watch, by the side that saw more of them.
    pub fn answered(&self) -> u64 {
        let on = |side| self.sum(&side, |answers| answers.count);
        on(Side::Caller).max(on(Side::Webhook))
    }

    /// How many requests were certainly answered after `start`.
    pub fn least_answered_since(&self, start: Timestamp) -> u64 {
        let within = self.on_best_side(|answers| match answers {
            _ if answers.first >= start => answers.count,
            _ => (answers.last >= start).into(),
        });
        let side = |side| self.handshakes.iter().filter(move |it| it.side == side);
        let opened = side(Side::Caller).count().max(side(Side::Webhook).count());
        if within == 0 {
            0
        } else {
            within.max(opened as u64).min(self.answered())
        }
    }

    /// The same number, had the requests come at an even pace.
    pub fn likely_answered_since(&self, start: Timestamp) -> u64 {
        let spread = self.on_best_side(|answers| {
            let span = |from| u128::try_from(answers.last.duration_since(from).as_millis());
            let (within, whole) = (span(start).unwrap_or(0), span(answers.first).unwrap_or(0));
            let share = u128::from(answers.count) * within.min(whole) / whole.max(1);
            share.try_into().unwrap_or(u64::MAX)
        });
        spread.max(self.least_answered_since(start))
    }

    /// The webhook's side may take another client for the API server, so the caller's comes first.
    fn on_best_side(&self, count: impl Fn(&Answers) -> u64) -> u64 {
        match self.sum(&Side::Caller, &count) {
            0 => self.sum(&Side::Webhook, &count),
            seen => seen,
        }
    }

    pub fn sum(&self, side: &Side, count: impl Fn(&Answers) -> u64) -> u64 {
        let counts = self.answers_on(side).map(count);
        counts.fold(0, u64::saturating_add)
    }
}
