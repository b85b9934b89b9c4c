//! The taps: loaded with the other programs, and attached only while a client has armed them.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, MapData},
};
use webhook_trace_common::{
    address::Address,
    tap::{Armed, BriefRecord, Budget, Novelty, PacketRecord},
};

use super::{
    holder::{self, Holder, Ring},
    hooks::{self, Verified},
    maps::{self, Plain, Table},
    series::Latest,
    syscall, watch,
};

/// Each program and its tracepoint. At a socket, the packet programs do the taps' work.
const TAPS: [(&str, &str); 2] = [
    ("wt_tap_drop", "kfree_skb"),
    ("wt_tap_device", "netif_receive_skb"),
];
const RING_BYTES: u32 = 4 << 20;

/// `None` for a program that is no tap.
pub(super) fn hook(program: &str) -> Option<&'static str> {
    TAPS.iter().find(|tap| tap.0 == program).map(|tap| tap.1)
}

pub struct Taps {
    /// With their tracepoints.
    programs: Arc<[(OwnedFd, &'static str)]>,
    epoch: Array<MapData, u64>,
    armed: Table<Address, Armed>,
    applied: HashMap<Address, Armed>,
    budgets: Array<MapData, Plain<Budget>>,
    holder: Holder,
}

/// Dropping it detaches the taps and frees their ring buffer, which waits for the kernel.
pub struct Attached {
    links: Vec<OwnedFd>,
    packets: Ring,
    holder: Holder,
    latest: Latest,
}

impl Attached {
    /// Hands over what the ring buffer holds. The programs' budget bounds that. Returns how many
    /// brief records were of no use, because their series was no longer known.
    pub fn drain(&mut self, mut handle: impl FnMut(&PacketRecord)) -> u64 {
        let mut orphans = 0;
        while let Some(bytes) = self.packets.next() {
            if let Ok(brief) = bytemuck::try_from_bytes::<BriefRecord>(&bytes) {
                match self.latest.complete(brief) {
                    Some(record) => handle(record),
                    None => orphans += 1,
                }
            } else if let Ok(record) = bytemuck::checked::try_from_bytes::<PacketRecord>(&bytes) {
                self.latest.remember(record);
                handle(record);
            }
        }
        orphans
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.links.clear();
        // If it stays, the next arming replaces it.
        let _ = self.holder.set(None);
    }
}

impl Taps {
    pub(super) fn take(ebpf: &mut Ebpf, verified: &mut Verified) -> Result<Self> {
        let programs = TAPS.map(|(name, hook)| Ok((hooks::take(verified, name, name)?, hook)));
        Ok(Self {
            programs: programs.into_iter().collect::<Result<_>>()?,
            epoch: maps::take(ebpf, "TAP_EPOCH")?,
            armed: maps::take(ebpf, "ARMED")?,
            applied: HashMap::new(),
            budgets: maps::take(ebpf, "TAP_BUDGETS")?,
            holder: Holder::new(ebpf, "PACKETS", 0)?,
        })
    }

    /// Returns the work, which waits for the kernel.
    pub fn attacher(&self) -> impl FnOnce() -> Result<Attached> + use<> {
        let (programs, holder) = (self.programs.clone(), self.holder.clone());
        move || {
            let links = programs.iter().map(|(program, hook)| {
                syscall::trace(program.as_fd()).with_context(|| format!("cannot attach to {hook}"))
            });
            let attached = Attached {
                links: links.collect::<Result<_>>()?,
                packets: holder::new_ring(RING_BYTES)?,
                holder,
                latest: Latest::new(),
            };
            attached.holder.set(Some(attached.packets.as_fd()))?;
            Ok(attached)
        }
    }

    /// Returns how many addresses did not fit.
    pub fn arm(&mut self, wanted: &HashMap<Address, Armed>) -> Result<usize> {
        if *wanted == self.applied {
            return Ok(0);
        }
        let before = self.applied.clone();
        let left_out = watch::sync(&mut self.armed, &mut self.applied, wanted)?;
        if self.applied != before {
            self.forget_series()?;
        }
        Ok(left_out.len())
    }

    /// Every connection is then new, and the taps decide again who wants its packets.
    pub fn forget_series(&mut self) -> Result<()> {
        let fresh = RandomState::new().hash_one(()) | 1;
        let epoch = if self.applied.is_empty() { 0 } else { fresh };
        Ok(self.epoch.set(0, epoch, 0)?)
    }

    /// How many such packets have gone unreported since the agent started, at most.
    pub fn lost(&self, novelty: Novelty) -> Result<u64> {
        let skipped = (self.programs.iter())
            .filter(|_| novelty == Novelty::Notable)
            .map(|(tap, _)| syscall::skipped_runs(tap.as_fd()));
        Ok(self.budgets.get(&(novelty as u32), 0)?.0.lost + skipped.sum::<u64>())
    }
}
