//! The maps and the load-time settings. The agent finds them by name.

use core::mem::{size_of, zeroed};

use aya_ebpf::{
    Global,
    bindings::BPF_F_NO_PREALLOC,
    btf_maps::{self, ArrayOfMaps},
    macros::{btf_map, map},
    maps::{Array, CgroupArray, HashMap, LpmTrie, RingBuf},
};
use webhook_trace_common::{
    address::Address,
    backlog::Backlog,
    counters::{AnswerKey, Cell, CounterKey, Counters, DatedCount, LossKey},
    filter::{AddressBits, Filter},
    flow::{Flow, SEATS},
    record::SMALL_RING_BYTES,
    refusals::{self, Bucket},
    settings::{DROP_REASONS, DropClass, Settings},
    tap::{self, Armed, Budget, Progress},
    target::{Slot, Target},
    tunnel::SealedDrops,
};

use crate::table::{Hashes, Seat};

#[unsafe(no_mangle)]
// SAFETY: `Settings` holds only integers.
pub static SETTINGS: Global<Settings> = Global::new(unsafe { zeroed() });

/// Reads one field of the settings. The verifier sees it as a constant.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = (&raw const $crate::maps::SETTINGS)
            .cast::<webhook_trace_common::settings::Settings>();
        // SAFETY: `Global` is a transparent wrapper, and the loader filled it in.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

// Written by the agent. The hash maps take memory only for what they hold.

/// All of `.bss`, which the agent writes as a map. A program reaches it with no lookup.
#[unsafe(no_mangle)]
// SAFETY: `Filter` holds only integers.
static mut FILTER: Filter = unsafe { zeroed() };

#[inline(always)]
pub fn filter() -> &'static Filter {
    let filter = &raw const FILTER;
    // SAFETY: no program writes it, and any mix of its old and new bytes is a valid filter.
    unsafe { &*filter }
}

#[map]
pub static TARGETS: HashMap<Address, Target> =
    HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);
/// In milliseconds.
#[map]
pub static TIMEOUTS: HashMap<Slot, u32> = HashMap::with_max_entries(1 << 14, BPF_F_NO_PREALLOC);
/// By [`Slot::name_key`].
#[map]
pub static NAMES: HashMap<u64, Slot> = HashMap::with_max_entries(1 << 12, BPF_F_NO_PREALLOC);
/// Addresses from which API servers call, in network byte order.
#[map]
pub static API_SERVERS: LpmTrie<[u32; 4], u32> = LpmTrie::with_max_entries(1024, BPF_F_NO_PREALLOC);
#[map]
pub static DROP_CLASSES: Array<DropClass> = Array::with_max_entries(DROP_REASONS, 0);
/// The root of the node's cgroup tree.
#[map]
pub static NODE_CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);
/// Non-zero while the packet and drop programs are not attached, or are about to go.
#[map]
pub static DORMANT: Array<u32> = Array::with_max_entries(1, 0);

// Written by the programs. The agent fills an array of maps, and chooses each one's size.

#[map]
pub static FLOW_SEATS: Array<Seat<Flow>> = Array::with_max_entries(SEATS, 0);
#[btf_map]
pub static FLOWS: Hashes<Flow> = Hashes::new();
/// Other ways to find a flow, for packets that have left their socket behind or not reached it.
#[map]
pub static ALIAS_SEATS: Array<Seat<u64>> = Array::with_max_entries(ALIAS_SEAT_COUNT, 0);
pub const ALIAS_SEAT_COUNT: u32 = 4 * SEATS;
#[btf_map]
pub static ALIASES: Hashes<u64> = Hashes::new();
#[map]
pub static REFUSALS: Array<Bucket> = Array::with_max_entries(refusals::BUCKETS, 0);
#[map]
pub static COUNTERS: HashMap<CounterKey, Counters> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);
#[map]
pub static ANSWERS: HashMap<AnswerKey, DatedCount> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);
#[map]
pub static LOSSES: HashMap<LossKey, DatedCount> =
    HashMap::with_max_entries(1 << 13, BPF_F_NO_PREALLOC);
#[map]
pub static BACKLOGS: HashMap<Slot, Backlog> = HashMap::with_max_entries(1 << 12, BPF_F_NO_PREALLOC);
#[map]
pub static SEALED_DROPS: Array<SealedDrops> = Array::with_max_entries(1, 0);
#[map]
pub static CELLS: Array<u64> = Array::with_max_entries(Cell::COUNT, 0);
#[btf_map]
pub static RECORDS: Ring = Ring::new();
/// Takes the place of [`RECORDS`] while the node traces.
#[btf_map]
pub static MANY_RECORDS: ArrayOfMaps<Ring, 1> = ArrayOfMaps::new();
/// Where the node's processes have dialled since it went dormant.
#[map]
pub static DIALLED: Array<AddressBits> = Array::with_max_entries(1, 0);
/// Each record asks a dormant agent to wake.
#[map]
pub static WAKES: RingBuf = RingBuf::with_byte_size(1 << 12, 0);

// Of the taps.

/// Zero while nothing is armed. It changes with the clients and the armed addresses.
#[map]
pub static TAP_EPOCH: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub static ARMED: HashMap<Address, Armed> = HashMap::with_max_entries(1 << 12, BPF_F_NO_PREALLOC);
#[map]
pub static TAP_PROGRESS: Array<Progress> = Array::with_max_entries(tap::CELLS, 0);
/// By `Novelty`.
#[map]
pub static TAP_BUDGETS: Array<Budget> = Array::with_max_entries(2, 0);
#[btf_map]
pub static PACKETS: ArrayOfMaps<Ring, 1> = ArrayOfMaps::new();

pub type Ring = btf_maps::RingBuf<u64, { SMALL_RING_BYTES as usize }>;

/// Flows and counters are too large for the stack, so new ones are copied from here. `V` must be
/// valid when zeroed.
#[inline(always)]
pub fn zeros<V>() -> &'static V {
    static ZEROS: [u64; 80] = [0; 80];
    const { assert!(size_of::<V>() <= size_of::<[u64; 80]>()) };
    // SAFETY: the source is large enough and aligned, and all users are `Zeroable`.
    unsafe { &*(&raw const ZEROS).cast::<V>() }
}

/// Copies a value out of a map.
#[inline(always)]
pub fn lookup<K, V: Copy>(map: &HashMap<K, V>, key: &K) -> Option<V> {
    // SAFETY: the kernel keeps an element's memory valid for as long as a program runs.
    map.get_ptr(key).map(|value| unsafe { *value })
}
