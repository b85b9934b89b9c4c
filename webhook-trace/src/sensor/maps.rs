//! Typed handles on the programs' maps.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, IterableMap, LpmTrie, Map, MapData, MapError},
};
use bytemuck::Pod;
use nix::libc;
use webhook_trace_common::{
    address::Address,
    counters::{AnswerCount, AnswerKey, CounterKey, Counters},
    filter::Filter,
    flow::{Flow, Schedule},
    settings::DropClass,
    target::{Slot, Target},
};

/// Carries bytemuck's checked promise of plain data over to aya's unchecked one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: every bit pattern of a `bytemuck::Pod` is valid, and it has no padding.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// A flow as the agent sees it: its schedule, which comes first, and the kernel's own business.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct ScheduledFlow {
    pub(super) schedule: Schedule,
    rest: [u8; size_of::<Flow>() - size_of::<Schedule>()],
}

pub(super) type Table<K, V> = HashMap<MapData, Plain<K>, Plain<V>>;

pub(super) struct Maps {
    pub filter: Array<MapData, Plain<Filter>>,
    pub targets: Table<Address, Target>,
    pub timeouts: Table<Slot, u32>,
    pub names: Table<u64, Slot>,
    pub api_servers: LpmTrie<MapData, [u8; 16], u32>,
    pub drop_classes: Array<MapData, Plain<DropClass>>,
    pub flows: Table<u64, ScheduledFlow>,
    pub counters: Table<CounterKey, Counters>,
    pub answers: Table<AnswerKey, AnswerCount>,
    pub cells: Array<MapData, u64>,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            filter: take(ebpf, "FILTER")?,
            targets: take(ebpf, "TARGETS")?,
            timeouts: take(ebpf, "TIMEOUTS")?,
            names: take(ebpf, "NAMES")?,
            api_servers: take(ebpf, "API_SERVERS")?,
            drop_classes: take(ebpf, "DROP_CLASSES")?,
            flows: take(ebpf, "FLOWS")?,
            counters: take(ebpf, "COUNTERS")?,
            answers: take(ebpf, "ANSWERS")?,
            cells: take(ebpf, "CELLS")?,
        })
    }
}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    let map = ebpf
        .take_map(name)
        .with_context(|| format!("the eBPF object lacks the map {name}"))?;
    T::try_from(map).with_context(|| format!("the map {name} does not match this program"))
}

/// Returns the entries that `keep` wants, and deletes the rest.
pub(super) fn retain<K: Pod, V: Pod>(
    table: &mut Table<K, V>,
    keep: impl Fn(&K, &V) -> bool,
) -> Result<Vec<(K, V)>> {
    let (mut kept, mut unwanted) = (Vec::new(), Vec::new());
    for_each(table, |key, value| {
        if keep(key, value) {
            kept.push((*key, *value));
        } else {
            unwanted.push(*key);
        }
    })?;
    for key in unwanted {
        table.remove(&Plain(key))?;
    }
    Ok(kept)
}

/// The `batch` member of `union bpf_attr`.
#[repr(C)]
struct BatchAttributes {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

/// Reads a table in batches, which aya cannot. Going key by key costs two calls for each, and
/// starts over whenever the programs delete the current one.
pub(super) fn for_each<K: Pod, V: Pod>(
    table: &Table<K, V>,
    mut visit: impl FnMut(&K, &V),
) -> Result<()> {
    const BPF_MAP_LOOKUP_BATCH: libc::c_long = 24;
    const BATCH: u32 = 256;
    let (mut keys, mut values) = (
        vec![K::zeroed(); BATCH as usize],
        vec![V::zeroed(); BATCH as usize],
    );
    let mut position = 0_u32;
    let mut attributes = BatchAttributes {
        in_batch: 0,
        out_batch: &raw mut position as u64,
        keys: keys.as_mut_ptr() as u64,
        values: values.as_mut_ptr() as u64,
        count: 0,
        map_fd: table.map().fd().as_fd().as_raw_fd().cast_unsigned(),
        elem_flags: 0,
        flags: 0,
    };
    loop {
        attributes.count = BATCH;
        // SAFETY: both buffers hold `count` elements, of the sizes that aya checked against the map.
        let status = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                BPF_MAP_LOOKUP_BATCH,
                &raw mut attributes,
                size_of::<BatchAttributes>(),
            )
        };
        let error = (status != 0).then(io::Error::last_os_error);
        let is_last = match error {
            Some(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).context("cannot read an eBPF map");
            }
            error => error.is_some(),
        };
        keys.iter()
            .zip(&values)
            .take(attributes.count as usize)
            .for_each(|(key, value)| visit(key, value));
        if is_last {
            return Ok(());
        }
        attributes.in_batch = attributes.out_batch;
    }
}
