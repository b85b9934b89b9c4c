//! The lines that one client has yet to be sent.

use bytes::{BufMut, Bytes, BytesMut};
use foldhash::HashMap;
use webhook_trace_common::tap::{Novelty, PacketRecord, Series};

use crate::{
    model::{Briefs, Packet, PacketLine},
    sensor::Clock,
};

/// What a slow client may leave unread. Further packets are counted as lost.
const MOST_BYTES: usize = 2 << 20;
/// So few stay in the processor's cache until they are encoded.
const BRIEF_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    lines: BytesMut,
    /// They come after the lines.
    briefs: Briefs,
    /// The monotonic time of the first of them.
    began: u64,
    /// By cell, the series whose latest packet the client gets.
    told: HashMap<u32, Series>,
}

impl Outbox {
    /// Returns false unless the packet is routine, the client knows its series, and there is room.
    pub(super) fn add_brief(&mut self, record: &PacketRecord, clock: &Clock) -> bool {
        let cell = record.series.cell();
        let is_brief = record.novelty == Novelty::Routine
            && self.told.get(&cell) == Some(&record.series)
            && self.has_room();
        let Some(headers) = record.headers().filter(|_| is_brief) else {
            return false;
        };
        if self.briefs.is_empty() {
            (self.briefs.time, self.began) = (clock.at(record.time), record.time);
        }
        let nanos = record.time.wrapping_sub(self.began).cast_signed();
        self.briefs.append(cell, nanos, record.length, headers);
        if self.briefs.len() >= BRIEF_BYTES {
            self.write_briefs();
        }
        true
    }

    /// Returns false if there is no room, or `describe` gives nothing.
    pub(super) fn add(
        &mut self,
        series: Series,
        describe: impl FnOnce() -> Option<Packet>,
    ) -> bool {
        let packet = self.has_room().then(describe).flatten();
        let Some(packet) = packet else {
            // It may have begun another connection between the same ports.
            self.told.remove(&series.cell());
            return false;
        };
        if let Some(cell) = packet.cell {
            self.told.insert(cell, series);
        }
        self.write(&PacketLine::Packet(packet.into()));
        true
    }

    /// All that has gathered, and then `last`.
    pub(super) fn take(&mut self, last: &PacketLine) -> Bytes {
        self.write(last);
        self.lines.split().freeze()
    }

    fn has_room(&self) -> bool {
        self.lines.len() < MOST_BYTES
    }

    fn write_briefs(&mut self) {
        // Once the client has the last chunk, this takes its memory again.
        if self.lines.is_empty() && !self.briefs.is_empty() {
            self.lines.reserve(MOST_BYTES);
        }
        self.briefs.move_to(&mut self.lines);
    }

    fn write(&mut self, line: &PacketLine) {
        self.write_briefs();
        if serde_json::to_writer((&mut self.lines).writer(), line).is_ok() {
            self.lines.put_u8(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use bytemuck::Zeroable;
    use jiff::Timestamp;

    use super::*;
    use crate::{evidence::trails::tests::syn, model::TapReport};

    const CLOCK: Clock = Clock {
        monotonic: 0,
        wall: Timestamp::UNIX_EPOCH,
    };
    /// They share a cell.
    const ONE: Series = Series(1 << 32 | 7);
    const OTHER: Series = Series(2 << 32 | 7);

    fn routine(series: Series, time: u64) -> PacketRecord {
        let mut record = PacketRecord::zeroed();
        (record.series, record.time, record.header_len) = (series, time, 40);
        (record.headers[0], record.headers[9], record.headers[32]) = (0x45, 6, 0x50);
        record
    }

    fn introduce(outbox: &mut Outbox, series: Series, device: &str) -> bool {
        let cell = Some(series.cell());
        outbox.add(series, || {
            Some(Packet {
                cell,
                ..syn(device)
            })
        })
    }

    /// The device and time of each brief packet, as a client reads them.
    fn read(outbox: &mut Outbox, latest: &mut HashMap<u32, Packet>) -> Vec<(String, i128)> {
        let report = TapReport {
            node: "a".into(),
            time: CLOCK.wall,
            lost: 0,
            cut_short: None,
        };
        let (chunk, mut packets) = (outbox.take(&PacketLine::Report(report)), Vec::new());
        for line in str::from_utf8(&chunk).unwrap().lines() {
            match serde_json::from_str(line).unwrap() {
                PacketLine::Packet(it) => latest.extend([(it.cell.unwrap(), *it)]),
                PacketLine::Briefs(it) => packets.extend(it.packets(latest).unwrap()),
                PacketLine::Report(_) => {}
            }
        }
        let told = |it: Packet| (it.device.unwrap(), it.time.as_nanosecond());
        packets.into_iter().map(told).collect()
    }

    #[test]
    fn a_brief_packet_keeps_its_series_when_another_takes_the_cell() {
        let mut outbox = Outbox::default();
        assert!(!outbox.add_brief(&routine(ONE, 1), &CLOCK));
        assert!(introduce(&mut outbox, ONE, "eth0") && outbox.add_brief(&routine(ONE, 2), &CLOCK));
        assert!(introduce(&mut outbox, OTHER, "eth1"));
        assert!(!outbox.add_brief(&routine(ONE, 3), &CLOCK));
        assert!(outbox.add_brief(&routine(OTHER, 4), &CLOCK));
        assert_eq!(
            read(&mut outbox, &mut HashMap::new()),
            [("eth0".into(), 2), ("eth1".into(), 4)]
        );
    }

    #[test]
    fn a_slow_client_gets_what_fitted_and_then_a_whole_packet_again() {
        let (mut outbox, mut latest) = (Outbox::default(), HashMap::new());
        assert!(introduce(&mut outbox, ONE, "eth0"));
        let fitted = (0..100_000).take_while(|time| outbox.add_brief(&routine(ONE, *time), &CLOCK));
        let fitted: Vec<_> = fitted.map(|time| ("eth0".into(), time.into())).collect();
        assert!(!introduce(&mut outbox, ONE, "eth1"));
        assert_eq!(read(&mut outbox, &mut latest), fitted);
        assert!(!outbox.add_brief(&routine(ONE, 0), &CLOCK));
        assert!(introduce(&mut outbox, ONE, "eth1") && outbox.add_brief(&routine(ONE, 5), &CLOCK));
        assert_eq!(read(&mut outbox, &mut latest), [("eth1".into(), 5)]);
    }
}
