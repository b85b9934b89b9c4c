//! Gathers the failures source by source, and groups them by their cause.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    facts::backend::Facts,
    failures::{
        counted::counted,
        failure::{Failure, Source},
        foreseen::{foresee, impossible},
        reported::reported,
        state::{self, FailureState},
        traced,
    },
    rank::{Ranked, rank},
    rules::rule::Specificity,
};
use crate::model::{Cause, Endpoint};

/// The failures of one cause at one place.
pub struct Occurrence<'r> {
    pub endpoint: Option<&'r Endpoint>,
    pub state: FailureState,
    /// The one that was seen best comes first.
    pub failures: Vec<&'r Ranked<'r>>,
}

/// The occurrences of one cause, worst first. There is at least one.
pub struct Verdict<'r>(pub Vec<Occurrence<'r>>);

impl<'r> Verdict<'r> {
    pub fn state(&self) -> FailureState {
        self.0[0].state
    }

    pub fn best(&self) -> &'r Ranked<'r> {
        self.0[0].failures[0]
    }

    pub fn cause(&self) -> Cause {
        self.best().winner.entry.cause
    }

    pub fn is_vague(&self) -> bool {
        self.best().winner.entry.specificity == Specificity::Fallback
    }

    /// What is over has no place in the words about what still happens.
    pub fn telling(&self) -> impl Iterator<Item = &Occurrence<'r>> {
        let all = self.0.iter();
        all.filter(|it| it.state.is_current() == self.state().is_current())
    }

    /// Those of [`Self::telling`], each once.
    pub fn failures(&self) -> Vec<&'r Failure<'r>> {
        let mut failures = Vec::<&Failure>::new();
        for ranked in self.telling().flat_map(|it| &it.failures) {
            if !failures
                .iter()
                .any(|known| std::ptr::eq(*known, &raw const ranked.failure))
            {
                failures.push(&ranked.failure);
            }
        }
        failures
    }
}

/// A source adds only what the better ones before it do not account for. Also returns how many
/// failed connections were other clients'.
pub fn collect<'a>(facts: &Facts<'a>) -> (Vec<Ranked<'a>>, usize) {
    let ranked = |failures: Vec<Failure<'a>>| failures.into_iter().map(|it| rank(facts, it));
    let (mut seen, strangers) = traced::on_the_wire(facts);
    let is_now = !facts.evidence.is_past;
    seen.extend(
        impossible(facts)
            .filter(|_| is_now)
            .map(|it| Failure::new(it, None, Source::Objects)),
    );
    seen.extend(traced::of_probes(facts, &Vec::from_iter(&seen)));
    let mut all: Vec<_> = ranked(seen).collect();

    let foreseen = foresee(facts, &up_to(facts, &all, FailureState::Undated));
    all.extend(ranked(foreseen).filter(|_| is_now));
    let reported = reported(facts, &up_to(facts, &all, FailureState::Risk));
    all.extend(ranked(reported));

    // Failures that were over before the counters rose do not explain that rise.
    let rising = facts.counts.as_ref().filter(|counts| counts.is_rising());
    let is_rise_untraced = rising.is_some_and(|counts| {
        let mut traced = all.iter().filter_map(|it| it.failure.connection());
        !traced.any(|connection| counts.may_have_risen_by(connection, facts.timeout()))
    });
    let limit = if is_rise_untraced {
        FailureState::Intermittent
    } else {
        FailureState::Over
    };
    let is_explained = !up_to(facts, &all, limit).is_empty();
    all.extend(ranked(counted(facts, is_explained)));
    (all, strangers)
}

/// The failures whose state is `limit` or worse.
fn up_to<'r>(facts: &Facts, all: &'r [Ranked], limit: FailureState) -> Vec<&'r Failure<'r>> {
    let occurrences = judge(facts, all).into_iter().flat_map(|verdict| verdict.0);
    let within = occurrences.filter(|occurrence| occurrence.state <= limit);
    within
        .flat_map(|it| it.failures)
        .map(|it| &it.failure)
        .collect()
}

/// Most telling first.
pub fn judge<'r>(facts: &Facts, all: &'r [Ranked]) -> Vec<Verdict<'r>> {
    let mut causes = BTreeMap::<_, BTreeMap<_, (_, Vec<&Ranked>)>>::new();
    for ranked in all {
        let places = causes.entry(ranked.winner.entry.cause).or_default();
        let mut endpoints: Vec<_> = ranked.winner.endpoints.iter().map(Some).collect();
        if endpoints.is_empty() {
            endpoints.push(ranked.failure.endpoint.as_ref());
        }
        for at in endpoints {
            let place = places.entry(at.map(|at| (at.address, &at.pod)));
            place.or_insert((at, Vec::new())).1.push(ranked);
        }
    }
    let verdicts = causes.into_values().map(|places| {
        let places = places.into_values();
        let mut places: Vec<_> = places.map(|(at, all)| occurrence(facts, at, all)).collect();
        places.sort_by_key(|it| (it.state, it.failures[0].winner.basis.clone()));
        Verdict(places)
    });
    let mut verdicts: Vec<_> = verdicts.collect();
    verdicts.sort_by_cached_key(|verdict| {
        let (state, winner) = (verdict.state(), &verdict.best().winner);
        let sizes = verdict
            .failures()
            .into_iter()
            .map(|it| it.connections().len());
        let is_settled = matches!(verdict.best().failure.source, Source::Objects);
        (
            (
                state.max(FailureState::Intermittent),
                verdict.is_vague(),
                state,
            ),
            (
                !is_settled,
                Reverse(sizes.sum::<usize>()),
                winner.basis.clone(),
            ),
        )
    });
    verdicts
}

fn occurrence<'r>(
    facts: &Facts,
    endpoint: Option<&'r Endpoint>,
    mut failures: Vec<&'r Ranked<'r>>,
) -> Occurrence<'r> {
    failures.sort_by_key(
        |Ranked {
             failure, winner, ..
         }| {
            let seen = failure
                .connection()
                .map(|it| (it.events().count(), it.ended()));
            let is_counted = matches!(failure.source, Source::Counters(_));
            let is_settled = matches!(failure.source, Source::Objects);
            (!is_settled, winner.basis.clone(), Reverse(seen), is_counted)
        },
    );
    let latest = failures.iter().max_by_key(|it| it.failure.time(facts));
    let presence = latest.unwrap_or(&failures[0]).winner.presence;
    let plain: Vec<_> = failures.iter().map(|it| &it.failure).collect();
    Occurrence {
        endpoint,
        state: state::of(facts, &plain, &failures[0].winner.basis, presence),
        failures,
    }
}
