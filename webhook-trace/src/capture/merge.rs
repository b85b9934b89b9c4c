//! Puts several agents' packets into one order of time, while they are still coming.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::names::Names;
use crate::{diagnose::facts::timeline::shift, model::Packet};

/// A packet waits this long for what later ones tell of its connection.
const HOLD: SignedDuration = SignedDuration::from_millis(200);

pub struct Merge {
    /// For each source, up to when it has reported every packet.
    complete: Vec<Timestamp>,
    /// With their source, by time and arrival.
    held: BTreeMap<(Timestamp, usize), (usize, Packet)>,
    added: usize,
    names: Names,
}

impl Merge {
    pub fn new(sources: usize) -> Self {
        Self {
            complete: vec![Timestamp::MIN; sources],
            held: BTreeMap::new(),
            added: 0,
            names: Names::default(),
        }
    }

    pub fn add(&mut self, source: usize, packet: Packet) {
        self.names.learn(&packet);
        self.added += 1;
        self.held
            .insert((packet.time, self.added), (source, packet));
    }

    /// `None` says that the source has ended.
    pub fn complete(&mut self, source: usize, until: Option<Timestamp>) {
        self.complete[source] = until.unwrap_or(Timestamp::MAX);
    }

    /// The next packet that no source can still send an earlier one than.
    pub fn pop(&mut self) -> Option<(usize, Packet)> {
        let until = shift(*self.complete.iter().min()?, -HOLD);
        let first = self.held.first_entry().filter(|it| it.key().0 <= until)?;
        let (source, mut packet) = first.remove();
        self.names.complete(&mut packet);
        Some((source, packet))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::trails::tests::syn;

    #[test]
    fn a_packet_waits_for_the_slowest_source() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let packet = |second| Packet {
            time: at(second),
            ..syn("eth0")
        };
        let mut merge = Merge::new(2);
        merge.add(0, packet(2));
        merge.complete(0, Some(at(9)));
        assert!(merge.pop().is_none());
        merge.add(1, packet(1));
        merge.complete(1, None);
        let sources = std::iter::from_fn(|| merge.pop()).map(|it| it.0);
        assert_eq!(sources.collect::<Vec<_>>(), [1, 0]);
    }
}
