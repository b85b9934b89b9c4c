//! The taps: loaded with the other programs, and attached only while a client has armed them.

use std::{
    collections::HashMap,
    fs::File,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, MapData, RingBuf},
};
use webhook_trace_common::{
    address::Address,
    tap::{Armed, Budget, Novelty, PacketRecord},
};

use super::{
    maps::{self, Plain, Table},
    syscall, watch,
};

/// Each program, its hook, and for a cgroup's hook its number. The device comes last, so that what
/// it sees arrive is also seen at a socket or a drop.
const TAPS: [(&str, &str, Option<u32>); 4] = [
    ("wt_tap_in", "cgroup_skb_ingress", Some(0)),
    ("wt_tap_out", "cgroup_skb_egress", Some(1)),
    ("wt_tap_drop", "kfree_skb", None),
    ("wt_tap_device", "netif_receive_skb", None),
];

/// `None` for a program that is no tap.
pub(super) fn hook(program: &str) -> Option<&'static str> {
    TAPS.iter().find(|tap| tap.0 == program).map(|tap| tap.1)
}

pub struct Taps {
    /// In the order of [`TAPS`], with the node's cgroup.
    programs: Arc<(Vec<OwnedFd>, File)>,
    armed: Table<Address, Armed>,
    applied: HashMap<Address, Armed>,
    budgets: Array<MapData, Plain<Budget>>,
    packets: RingBuf<MapData>,
}

/// Dropping it detaches the taps, which can wait for the kernel.
pub struct Attached {
    _links: Vec<OwnedFd>,
}

impl Taps {
    pub(super) fn take(ebpf: &mut Ebpf, cgroup: File) -> Result<Self> {
        let programs = TAPS.iter().map(|(name, ..)| {
            let program = ebpf.program(name);
            let program = program.with_context(|| format!("the eBPF object lacks {name}"))?;
            Ok(program.fd()?.as_fd().try_clone_to_owned()?)
        });
        Ok(Self {
            programs: Arc::new((programs.collect::<Result<_>>()?, cgroup)),
            armed: maps::take(ebpf, "ARMED")?,
            applied: HashMap::new(),
            budgets: maps::take(ebpf, "TAP_BUDGETS")?,
            packets: maps::take(ebpf, "PACKETS")?,
        })
    }

    /// Returns the work, which can wait for the kernel.
    pub fn attacher(&self) -> impl FnOnce() -> Result<Attached> + use<> {
        let shared = self.programs.clone();
        move || {
            let (programs, cgroup) = &*shared;
            let links = programs
                .iter()
                .zip(TAPS)
                .map(|(program, (_, hook, number))| {
                    let link = match number {
                        Some(number) => syscall::link(program.as_fd(), cgroup.as_fd(), number),
                        None => syscall::trace(program.as_fd()),
                    };
                    link.with_context(|| format!("cannot attach to {hook}"))
                });
            let links = links.collect::<Result<_>>()?;
            Ok(Attached { _links: links })
        }
    }

    /// Returns how many addresses did not fit.
    pub fn arm(&mut self, wanted: &HashMap<Address, Armed>) -> Result<usize> {
        Ok(watch::sync(&mut self.armed, &mut self.applied, wanted)?.len())
    }

    /// Hands over what the ring buffer holds. The programs' budget bounds that.
    pub fn drain(&mut self, mut handle: impl FnMut(&PacketRecord)) {
        while let Some(bytes) = self.packets.next() {
            if let Ok(record) = bytemuck::checked::try_from_bytes(&bytes) {
                handle(record);
            }
        }
    }

    /// How many such packets have gone unreported since the agent started, at most.
    pub fn lost(&self, novelty: Novelty) -> Result<u64> {
        let programs = self.programs.0.iter().zip(TAPS);
        let skipped = programs
            .filter(|(_, (.., number))| number.is_none() && novelty == Novelty::Notable)
            .map(|(program, _)| syscall::skipped_runs(program.as_fd()));
        Ok(self.budgets.get(&(novelty as u32), 0)?.0.lost + skipped.sum::<u64>())
    }
}
