//! Counts a flow's verdicts, and then tries to tell the agent about them.

use core::{
    hint::black_box,
    intrinsics::{AtomicOrdering::SeqCst, atomic_or, atomic_xadd, atomic_xchg},
};

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP},
    maps::HashMap,
};
use webhook_trace_common::{
    counters::{AnswerKey, Cell, CounterKey, Counters, Histogram},
    flow::{Flow, Sink},
    outcome::Stage,
    record::{OutcomeRecord, SweepRecord},
};

use crate::{
    kernel::now,
    maps::{ANSWERS, CELLS, COUNTERS, RECORDS, RING_BYTES, insert_zeroed},
};

/// Ends every step of a flow.
#[inline(never)]
pub fn publish(flow: &mut Flow) {
    flow.publish(&mut Maps);
    if flow.schedule.due != 0 {
        arm_sweep(flow.schedule.due);
    }
}

/// The agent sleeps until the earliest deadline that it has been told of.
#[inline(always)]
fn arm_sweep(due: u64) {
    let Some(told) = CELLS.get_ptr_mut(Cell::NextSweep as u32) else {
        return;
    };
    // SAFETY: array elements live as long as the map. A race only sends a second record.
    unsafe {
        if due < (*told).wrapping_sub(1)
            && RECORDS.output::<SweepRecord>(SweepRecord(due), 0).is_ok()
        {
            *told = due;
        }
    }
}

#[inline(always)]
pub fn add(cell: Cell) {
    if let Some(cell) = CELLS.get_ptr_mut(cell as u32) {
        increase(cell, 1);
    }
}

#[inline(always)]
fn increase(counter: *mut u64, by: u64) {
    // SAFETY: callers pass an aligned field of a map element.
    unsafe { atomic_xadd::<u64, u64, { SeqCst }>(counter, by) };
}

#[inline(never)]
fn counters(flow: &Flow) -> Option<&'static mut Counters> {
    let key = CounterKey::new(flow.origin.slot, flow.origin.side, flow.origin.kind);
    tally(&COUNTERS, &key)
}

/// The counts under `key`, made on first use.
#[inline(always)]
fn tally<K, V>(map: &HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    let found = map.get_ptr_mut(key).or_else(|| {
        let _ = insert_zeroed(map, key);
        map.get_ptr_mut(key)
    });
    if found.is_none() {
        add(Cell::CountersFull);
    }
    // SAFETY: the element stays valid while the program runs, and counts only change atomically.
    found.map(|counts| unsafe { &mut *counts })
}

struct Maps;

impl Sink for Maps {
    #[inline(always)]
    fn fetch_or(cell: &mut u32, bits: u32) -> u32 {
        // SAFETY: a reference is valid and aligned.
        unsafe { atomic_or::<u32, u32, { SeqCst }>(cell, bits) }
    }

    #[inline(always)]
    fn take(cell: &mut u32) -> u32 {
        // SAFETY: a reference is valid and aligned.
        unsafe { atomic_xchg::<u32, { SeqCst }>(cell, 0) }
    }

    #[inline(always)]
    fn attempt(&mut self, flow: &Flow) {
        if let Some(counters) = counters(flow) {
            increase(&raw mut counters.attempts, 1);
        }
    }

    // `black_box` keeps the bounds checks that the compiler could prove and the verifier cannot.

    #[inline(never)]
    fn count(&mut self, flow: &Flow, verdict_code: u8) {
        let index = || black_box(usize::from(verdict_code));
        if let Some(count) = counters(flow).and_then(|all| all.verdicts.get_mut(index())) {
            increase(count, 1);
        }
    }

    #[inline(never)]
    fn latency(&mut self, flow: &Flow, stage: Stage, micros: u32) {
        let index = || black_box(stage as usize);
        let Some(histogram) = counters(flow).and_then(|all| all.latency.get_mut(index())) else {
            return;
        };
        increase(&raw mut histogram.sum_us, micros.into());
        if let Some(bucket) = histogram
            .buckets
            .get_mut(black_box(Histogram::bucket(micros)))
        {
            increase(bucket, 1);
        }
    }

    #[inline(never)]
    fn answer(&mut self, flow: &Flow) {
        let key = AnswerKey {
            destination: flow.origin.destination,
            slot: flow.origin.slot,
            side: flow.origin.side as u32,
        };
        if let Some(answers) = tally(&ANSWERS, &key) {
            answers.last = now();
            if answers.first == 0 {
                answers.first = answers.last;
            }
            increase(&raw mut answers.count, 1);
        }
    }

    #[inline(never)]
    fn event(&mut self, flow: &Flow, verdict_code: u8, took_us: u32) {
        let Some(mut entry) = RECORDS.reserve::<OutcomeRecord>(0) else {
            return add(Cell::RingFull);
        };
        // SAFETY: `describe` reads nothing and writes every field.
        flow.describe(
            unsafe { entry.assume_init_mut() },
            verdict_code,
            took_us,
            now(),
        );
        // Otherwise only the first unread record wakes the agent, which then lets more gather.
        let is_filling = RECORDS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(RING_BYTES / 3);
        entry.submit(if is_filling {
            BPF_RB_FORCE_WAKEUP.into()
        } else {
            0
        });
    }
}
