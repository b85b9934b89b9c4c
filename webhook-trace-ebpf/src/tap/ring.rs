//! The taps' ring buffer, and the budget that guards it.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use webhook_trace_common::tap::Novelty;

use crate::{
    kernel::now,
    maps::{PACKETS, TAP_BUDGETS},
    report,
};

/// `fill` gets the time, and must write the record without reading it. False if it was lost.
#[inline(always)]
pub fn send<T: 'static>(novelty: Novelty, fill: impl FnOnce(&mut T, u64)) -> bool {
    let (Some(budget), Some(ring)) = (TAP_BUDGETS.get_ptr_mut(novelty as u32), PACKETS.get(0))
    else {
        return false;
    };
    // SAFETY: array elements live as long as the map.
    let (budget, time) = (unsafe { &mut *budget }, now());
    if budget.allows(time)
        && let Some(mut entry) = ring.reserve_untyped::<T>(0)
    {
        // SAFETY: `fill` reads nothing of it, and writes every field.
        fill(unsafe { entry.assume_init_mut() }, time);
        // The agent looks often while it is armed.
        entry.submit(BPF_RB_NO_WAKEUP.into());
        return true;
    }
    report::increase(&raw mut budget.lost, 1);
    false
}
