//! The eBPF programs, from the outside: load, attach, tell them what to watch, and read them.
//! It knows nothing of Kubernetes, and holds all of this crate's `unsafe`.
#![expect(unsafe_code, reason = "the bpf system call, and casts of plain data")]

mod btf;
pub mod cgroup;
mod clock;
mod dial_hooks;
mod dormancy;
mod drop_reasons;
mod holder;
mod hooks;
mod large_maps;
mod load;
mod maps;
mod packet_hooks;
pub mod preflight;
mod program;
mod refusal;
mod series;
mod sweep;
mod syscall;
mod taps;
mod watch;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::Result;
use tokio::io::{Interest, unix::AsyncFd};
use webhook_trace_common::{
    counters::{AnswerKey, Cell, CounterKey, Counters, DatedCount, LossKey},
    filter::AddressBits,
    record::{ListenRecord, OutcomeRecord, SweepRecord},
    tunnel::SealedDrops,
};

pub use self::{
    clock::Clock,
    drop_reasons::DropReasons,
    hooks::SkippedRuns,
    load::{Loaded, Options},
    taps::{Attached, Taps},
    watch::Plan,
};
use self::{
    holder::Ring,
    hooks::Hooks,
    large_maps::{Holders, LargeMaps},
    maps::Maps,
    packet_hooks::PacketHooks,
    watch::Applied,
};
use crate::model::Hook;

pub enum Record<'a> {
    Outcome(&'a OutcomeRecord),
    Listen(&'a ListenRecord),
    /// A deadline, in monotonic time.
    Sweep(u64),
}

/// The process ending in any way detaches everything: nothing is pinned.
pub struct Sensor {
    pub drop_reasons: DropReasons,
    hooks: Hooks,
    maps: Maps,
    records: Ring,
    holders: Holders,
    large: Option<LargeMaps>,
    applied: Applied,
    packet_hooks: PacketHooks,
    /// The far ends of the connections that the node had as it went dormant.
    held: Box<AddressBits>,
}

impl Sensor {
    pub fn hooks(&self) -> Vec<Hook> {
        self.hooks.list(self.packet_hooks.lock().trouble.is_some())
    }

    pub fn blind_spots(&self) -> Vec<String> {
        let trouble = self.packet_hooks.lock().trouble.clone();
        let trouble = trouble.map(|why| format!("no packet is seen: {why}"));
        (self.hooks.blind_spots().into_iter().chain(trouble)).collect()
    }

    /// Readable when the small ring buffer has records.
    pub fn readiness(&self) -> io::Result<AsyncFd<OwnedFd>> {
        readiness(&self.records)
    }

    /// Hands over up to `most` records, and returns how many there were.
    pub fn drain(&mut self, most: usize, mut handle: impl FnMut(Record<'_>)) -> usize {
        let large = self.large.as_mut().map(|large| &mut large.records);
        let mut count = 0;
        for ring in std::iter::once(&mut self.records).chain(large) {
            while count < most
                && let Some(bytes) = ring.next()
            {
                count += 1;
                if let Ok(record) = bytemuck::checked::try_from_bytes(&bytes) {
                    handle(Record::Outcome(record));
                } else if let Ok(record) = bytemuck::try_from_bytes(&bytes) {
                    handle(Record::Listen(record));
                } else if let Ok(SweepRecord(due)) = bytemuck::try_from_bytes(&bytes) {
                    handle(Record::Sweep(*due));
                }
            }
        }
        count
    }

    /// The counts of every key that `keep` wants. The others are deleted.
    pub fn counters(
        &mut self,
        keep: impl Fn(&CounterKey) -> bool,
    ) -> Result<Vec<(CounterKey, Counters)>> {
        maps::retain(&mut self.maps.counters, |key, _| keep(key))
    }

    /// As [`counters`](Self::counters).
    pub fn answers(
        &mut self,
        keep: impl Fn(&AnswerKey, &DatedCount) -> bool,
    ) -> Result<Vec<(AnswerKey, DatedCount)>> {
        maps::retain(&mut self.maps.answers, keep)
    }

    /// As [`counters`](Self::counters).
    pub fn losses(
        &mut self,
        keep: impl Fn(&LossKey) -> bool,
    ) -> Result<Vec<(LossKey, DatedCount)>> {
        maps::retain(&mut self.maps.losses, |key, _| keep(key))
    }

    pub fn sealed_drops(&self) -> Result<SealedDrops> {
        Ok(self.maps.sealed_drops.get(&0, 0)?.0)
    }

    pub fn cell(&self, cell: Cell) -> Result<u64> {
        Ok(self.maps.cells.get(&cell.index(), 0)?)
    }

    pub fn skipped_runs(&self) -> SkippedRuns {
        self.hooks.skipped_runs()
    }
}

/// Gives back what parsing the kernel's types or listing a large cluster has left in the heap.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Lets go of the program's code and constants, most of which ran only at the start or belong to the
/// client. The kernel can then reclaim them first, and maps again the few pages that are used.
pub fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let start = (&raw const __executable_start).cast_mut();
    // Rounded down for any size of page, since the call rounds up.
    let len = ((&raw const etext).addr() - start.addr()) & !0xffff;
    for advice in [nix::libc::MADV_COLD, nix::libc::MADV_DONTNEED] {
        // SAFETY: the linker puts nothing there that is ever written, so the file has the same bytes.
        unsafe { nix::libc::madvise(start.cast(), len, advice) };
    }
}

/// Lets a task wait for a ring buffer that something else owns.
pub fn readiness(ring: &impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    let copy = ring.as_fd().try_clone_to_owned()?;
    // SAFETY: the copy is owned, so it stays open and unchanged for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, SectionKind};

    /// Every atomic instruction's operation, from its last four bytes.
    fn atomic_operations() -> Vec<u32> {
        let object = object::File::parse(super::load::OBJECT).unwrap();
        let code = object
            .sections()
            .filter(|at| at.kind() == SectionKind::Text);
        code.flat_map(|section| section.data().unwrap().as_chunks::<8>().0)
            .filter(|instruction| matches!(instruction[0], 0xc3 | 0xdb))
            .map(|instruction| u32::from_le_bytes(*instruction.last_chunk().unwrap()))
            .collect()
    }

    #[test]
    fn counts_are_added_to_without_fetching() {
        const ADD: u32 = 0;
        const FETCH_AND_ADD: u32 = 1;
        let operations = atomic_operations();
        assert!(operations.contains(&ADD) && !operations.contains(&FETCH_AND_ADD));
    }
}
