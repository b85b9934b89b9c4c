//! Puts the client's and the agents' times on the cluster's clock, which dates the objects.

use jiff::{SignedDuration, Timestamp};

use crate::model::AgentEvidence;

/// A smaller difference between two clocks changes no cause.
const NEGLIGIBLE: SignedDuration = SignedDuration::from_millis(250);

/// How far another clock is ahead of ours. A request takes time, so this is a range.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Offset {
    pub least: SignedDuration,
    pub most: SignedDuration,
}

impl Offset {
    /// From an answer that has just come, and that rounds `theirs` down to `resolution`.
    pub fn measure(asked: Timestamp, theirs: Timestamp, resolution: SignedDuration) -> Self {
        Self {
            least: theirs.duration_since(Timestamp::now().max(asked)),
            most: theirs.duration_since(asked) + resolution,
        }
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let (least, most) = (self.least.max(other.least), self.most.min(other.most));
        (least <= most).then_some(Self { least, most })
    }

    /// What to add to this clock's times to get those of a clock that is `ahead` of ours.
    pub fn correction(self, ahead: SignedDuration) -> SignedDuration {
        let error = ahead - ahead.clamp(self.least, self.most);
        Some(error)
            .filter(|it| it.abs() > NEGLIGIBLE)
            .unwrap_or_default()
    }
}

/// How far the cluster's clock is ahead of ours. The first offset is trusted most, and those that
/// agree with it make it more exact.
pub fn of_cluster(offsets: impl Iterator<Item = Offset>) -> SignedDuration {
    let agreed = offsets.reduce(|agreed, next| agreed.overlap(next).unwrap_or(agreed));
    let differing = agreed.filter(|it| !it.correction(SignedDuration::ZERO).is_zero());
    differing.map_or(SignedDuration::ZERO, |it| (it.least + it.most) / 2)
}

/// Moves every time in an agent's answer.
pub fn shift(agent: &mut AgentEvidence, by: SignedDuration) {
    let status = &mut agent.status;
    let mut times = vec![&mut status.time, &mut status.started];
    times.extend(
        status
            .index
            .last_sync
            .iter_mut()
            .chain(&mut status.history_since)
            .chain(&mut status.losses.last_missed)
            .chain(&mut status.losses.last_blind)
            .chain(&mut status.losses.last_unplaced),
    );
    for dropped in status.datapaths.iter_mut().flat_map(|on| &mut on.dropped) {
        times.extend([&mut dropped.first, &mut dropped.last]);
    }
    let mut listeners = Vec::new();
    for backend in &mut status.backends {
        times.push(&mut backend.watched_since);
        times.extend(
            backend
                .answers
                .iter_mut()
                .flat_map(|answers| [&mut answers.first, &mut answers.last]),
        );
        for loss in backend.losses.iter_mut().flatten() {
            times.extend([&mut loss.first, &mut loss.last]);
        }
        for endpoint in &mut backend.endpoints {
            times.push(&mut endpoint.watched_since);
            listeners.extend(endpoint.listeners.iter_mut().flatten());
        }
    }
    for change in &mut agent.changes {
        times.push(&mut change.time);
        listeners.extend(&mut change.listeners);
    }
    times.extend(
        listeners
            .into_iter()
            .filter_map(|listener| listener.since.as_mut()),
    );
    times.extend(agent.events.iter_mut().map(|event| &mut event.time));
    for time in times {
        *time = time.checked_add(by).unwrap_or(*time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clock_that_is_wrong_is_corrected() {
        let millis = SignedDuration::from_millis;
        let range = |(least, most)| Offset {
            least: millis(least),
            most: millis(most),
        };
        for (offsets, cluster, corrections) in [
            ([(-700, 400), (-10, 10), (-900, 20)], 0, [0, 0, 0]),
            (
                [(59_400, 60_500), (59_990, 60_010), (59_000, 60_020)],
                60_000,
                [0, 0, 0],
            ),
            ([(-700, 400), (-10, 10), (5000, 5020)], 0, [0, 0, -5000]),
        ] {
            let offsets = offsets.map(range);
            let ahead = of_cluster(offsets.into_iter());
            assert_eq!(ahead, millis(cluster));
            assert_eq!(
                offsets.map(|it| it.correction(ahead)),
                corrections.map(millis)
            );
        }
    }
}
