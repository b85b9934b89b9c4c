//! What the agent has lost or missed: in all, and by backend with its times.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use webhook_trace_common::counters::{Cell, Loss};

use super::{history::History, watchlist::Watchlist};
use crate::{
    model::{BackendLoss, LossReason, Losses},
    sensor::{Clock, Sensor},
};

/// The kernel only counts some misses, so we note when each total was first seen to have grown.
#[derive(Default)]
pub(super) struct MissTimes {
    any: Growth,
    blinding: Growth,
    unplaced: Growth,
}

#[derive(Default)]
struct Growth {
    total: u64,
    last: Option<Timestamp>,
}

impl Growth {
    fn date(&mut self, total: u64) -> Option<Timestamp> {
        if std::mem::replace(&mut self.total, total) != total {
            self.last = Some(Timestamp::now());
        }
        self.last
    }
}

pub(super) fn in_all(sensor: &Sensor, history: &History, times: &mut MissTimes) -> Result<Losses> {
    let lost = |loss| anyhow::Ok((reason(loss).to_string(), sensor.cell(Cell::Lost(loss))?));
    let skipped = sensor.skipped_runs();
    let missed = BTreeMap::from([
        lost(Loss::FlowsFull)?,
        lost(Loss::CountersFull)?,
        lost(Loss::Unreadable)?,
        (
            "hook_skipped".to_owned(),
            skipped.state_changes + skipped.packets,
        ),
    ]);
    let total = missed.values().sum();
    let unplaced = skipped.packets + sensor.cell(Cell::Unplaced)?;
    Ok(Losses {
        events_dropped: BTreeMap::from([
            lost(Loss::RingFull)?,
            (LossReason::HistoryFull.to_string(), history.evicted),
            ("not_saved".to_owned(), history.unsaved),
        ]),
        observations_missed: missed,
        last_missed: times.any.date(total),
        last_blind: times.blinding.date(total - skipped.state_changes),
        last_unplaced: times.unplaced.date(unplaced),
    })
}

/// Also lets go of the losses of backends that are gone.
pub(super) fn by_backend(
    sensor: &mut Sensor,
    history: &mut History,
    watchlist: &Watchlist,
) -> Result<HashMap<String, Vec<BackendLoss>>> {
    let mut losses = HashMap::<_, Vec<BackendLoss>>::new();
    let clock = Clock::now();
    let counted = sensor.losses(|key| {
        key.parts()
            .is_some_and(|(slot, ..)| watchlist.members(slot).next().is_some())
    })?;
    for (key, dated) in counted.iter().filter(|(_, dated)| dated.count > 0) {
        let Some((slot, side, loss)) = key.parts() else {
            continue;
        };
        for watched in watchlist.members(slot) {
            let loss = BackendLoss {
                reason: reason(loss),
                side: Some(side.into()),
                count: dated.count,
                first: clock.at(dated.first),
                last: clock.at(dated.last),
            };
            let name = watched.identity.name.to_string();
            losses.entry(name).or_default().push(loss);
        }
    }
    history
        .evicted_failures
        .retain(|name, _| watchlist.remembers(name));
    for (name, loss) in &history.evicted_failures {
        losses
            .entry(name.to_string())
            .or_default()
            .push(loss.clone());
    }
    Ok(losses)
}

fn reason(loss: Loss) -> LossReason {
    match loss {
        Loss::RingFull => LossReason::RingFull,
        Loss::FlowsFull => LossReason::FlowTableFull,
        Loss::CountersFull => LossReason::CounterTableFull,
        Loss::Unreadable => LossReason::Unreadable,
        Loss::Http2 => LossReason::Http2,
    }
}
