//! When the API server's kernel sends again what goes unanswered.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use super::timeline::shift;

/// In milliseconds after the first packet, for the 30 s that the API server lets a dial last.
type Schedule = &'static [i64];

/// From Linux 6.5, and before.
pub const SYNS: &[Schedule] = &[
    &[0, 1000, 2000, 3000, 4000, 5000, 7000, 11_000, 19_000],
    &[0, 1000, 3000, 7000, 15_000],
];
/// Of a request on an open connection.
pub const DATA: &[Schedule] = &[&[0, 200, 600, 1400, 3000, 6200, 12_600, 25_400]];

/// The earliest and the latest that each packet leaves. A timer may fire an eighth late.
fn sends(
    schedule: Schedule,
    began: &RangeInclusive<Timestamp>,
) -> impl Iterator<Item = (Timestamp, Timestamp)> {
    let after = |time: &Timestamp, millis| shift(*time, SignedDuration::from_millis(millis));
    (schedule.iter()).map(move |&at| (after(began.start(), at), after(began.end(), at + at / 8)))
}

/// Whether a packet certainly left within `period`, on any of the schedules.
pub fn leaves_within(
    schedules: &[Schedule],
    began: &RangeInclusive<Timestamp>,
    period: &RangeInclusive<Timestamp>,
) -> bool {
    schedules.iter().all(|schedule| {
        sends(schedule, began)
            .any(|(first, last)| period.contains(&first) && period.contains(&last))
    })
}

/// By when the first packet after `now` has left, unless there will be none.
pub fn next_by(schedules: &[Schedule], began: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let began = began..=began;
    let next = |schedule| sends(schedule, &began).find(|(first, _)| *first > now);
    let next = schedules.iter().copied().filter_map(next);
    next.map(|(_, last)| last).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_certain_only_on_every_kernel() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let leaves = |from, until| leaves_within(SYNS, &(at(0)..=at(0)), &(at(from)..=at(until)));
        assert!(leaves(2, 4) && leaves(10, 17));
        assert!(!leaves(10, 14) && !leaves(16, 30));
        let next = |now| next_by(SYNS, at(0), at(now)).map(Timestamp::as_second);
        assert_eq!(
            [2, 10, 16, 20].map(next),
            [Some(3), Some(16), Some(21), None]
        );
    }
}
