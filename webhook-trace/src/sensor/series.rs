//! Makes the taps' brief records whole, from the latest full record of their series.

use webhook_trace_common::tap::{BriefRecord, CELLS, PacketRecord, Series};

/// Each cell has its series, and the one before: while one CPU gives a cell to a new series,
/// another may still be writing a brief record of the old one.
pub(super) struct Latest(Vec<[Option<Box<PacketRecord>>; 2]>);

impl Latest {
    pub(super) fn new() -> Self {
        Self(vec![[None, None]; CELLS as usize])
    }

    pub(super) fn remember(&mut self, record: &PacketRecord) {
        if record.series == Series::NONE {
            return;
        }
        let [current, previous] = &mut self.0[record.series.cell() as usize];
        let replaced = current.replace(Box::new(*record));
        if let Some(other) = replaced.filter(|it| it.series != record.series) {
            *previous = Some(other);
        }
    }

    /// `None` if two other series have taken its cell since.
    pub(super) fn complete(&mut self, brief: &BriefRecord) -> Option<&PacketRecord> {
        let mut known = self.0[brief.series.cell() as usize].iter_mut().flatten();
        let record = known.find(|it| it.series == brief.series)?;
        record.continue_with(brief);
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// The connection that a brief record of owner 1 gets, after full records of these owners
    /// and connections in the same cell.
    fn connection_after(records: &[(u64, u32)]) -> Option<u32> {
        let series = |owner: u64| Series(owner << 32 | 7);
        let mut latest = Latest::new();
        for &(owner, connection) in records {
            latest.remember(&PacketRecord {
                series: series(owner),
                connection,
                ..PacketRecord::zeroed()
            });
        }
        let brief = BriefRecord {
            series: series(1),
            ..BriefRecord::zeroed()
        };
        latest.complete(&brief).map(|it| it.connection)
    }

    #[test]
    fn a_packet_keeps_its_connection_when_another_series_has_just_taken_the_cell() {
        assert_eq!(connection_after(&[(1, 10), (2, 20)]), Some(10));
        assert_eq!(connection_after(&[(1, 10), (2, 20), (2, 21)]), Some(10));
    }

    #[test]
    fn a_packet_belongs_to_the_latest_connection_between_its_ports() {
        assert_eq!(connection_after(&[(1, 10), (2, 20), (1, 11)]), Some(11));
        assert_eq!(connection_after(&[(1, 10), (1, 11), (2, 20)]), Some(11));
    }

    #[test]
    fn a_packet_never_gets_the_connection_of_another_series() {
        assert_eq!(connection_after(&[]), None);
        assert_eq!(connection_after(&[(1, 10), (2, 20), (3, 30)]), None);
    }
}
