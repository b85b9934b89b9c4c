//! What must hold however the network treats an exchange. The seed is fixed, so a failure repeats.

use std::sync::LazyLock;

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use webhook_trace_common::outcome::{Outcome, Side};

use crate::{
    noise, recordings,
    wire::{Packet, Wire, play},
};

static RECORDINGS: LazyLock<Vec<(String, Wire, Vec<Outcome>)>> = LazyLock::new(recordings::all);

/// TCP's own handshake stays as it is: nothing can overtake it.
const OPENING: usize = 3;

/// Cuts packets in two. Half the cuts fall in the first few bytes, where the headers are.
fn cut(packets: &mut Vec<Packet>, cuts: &[(Index, Index, bool)]) {
    for (which, at, is_early) in cuts {
        let long: Vec<_> = (0..packets.len())
            .filter(|&index| packets[index].payload.len() > 1)
            .collect();
        let Some(&index) = long.get(which.index(long.len().max(1))) else {
            return;
        };
        let room = packets[index].payload.len() - 1;
        let at = 1 + at.index(if *is_early { room.min(12) } else { room });
        let tail = packets[index].split_off(at);
        packets.insert(index + 1, tail);
    }
}

fn duplicate(packets: &mut Vec<Packet>, copies: &[(Index, Index)]) {
    for (which, to) in copies {
        let from = which.index(packets.len());
        let to = from + 1 + to.index(packets.len() - from);
        packets.insert(
            to,
            Packet {
                at: packets[to - 1].at,
                ..packets[from].clone()
            },
        );
    }
}

/// Swaps any two packets that were sent at the same time, in whichever direction.
fn reorder(packets: &mut [Packet], swaps: &[(Index, Index)]) {
    let packets = &mut packets[OPENING..];
    for (a, b) in swaps {
        let a = a.index(packets.len());
        let peers: Vec<_> = (0..packets.len())
            .filter(|&index| packets[index].at == packets[a].at)
            .collect();
        packets.swap(a, *b.get(&peers));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 5_000,
        rng_seed: RngSeed::Fixed(9443),
        failure_persistence: None,
        max_shrink_iters: 2_000,
        ..Config::default()
    })]

    #[test]
    fn cutting_and_duplicating_change_nothing(
        which: Index,
        cuts in vec(any::<(Index, Index, bool)>(), 0..40),
        copies in vec(any::<(Index, Index)>(), 0..8),
    ) {
        let (name, wire, expected) = which.get(&RECORDINGS);
        let mut packets = wire.packets.clone();
        cut(&mut packets, &cuts);
        duplicate(&mut packets, &copies);
        for side in Side::ALL {
            prop_assert_eq!(&play(side, &packets).published.outcomes, expected, "{}, {:?}", name, side);
        }
    }

    #[test]
    fn reordering_gives_the_same_outcomes_or_fewer(
        which: Index,
        cuts in vec(any::<(Index, Index, bool)>(), 0..12),
        swaps in vec(any::<(Index, Index)>(), 1..5),
        copies in vec(any::<(Index, Index)>(), 0..3),
    ) {
        let (name, wire, expected) = which.get(&RECORDINGS);
        let mut packets = wire.packets.clone();
        cut(&mut packets, &cuts);
        reorder(&mut packets, &swaps);
        duplicate(&mut packets, &copies);
        for side in Side::ALL {
            let outcomes = play(side, &packets).published.outcomes;
            let mut left = expected.iter();
            let order: Vec<_> = packets.iter().map(|p| (p.from, p.seq, p.payload.len(), p.ack, p.flags)).collect();
            prop_assert!(
                outcomes.iter().all(|outcome| left.any(|wanted| wanted == outcome)),
                "{}, {:?}: {:?} from {:?}", name, side, outcomes, order
            );
        }
    }

    #[test]
    fn arbitrary_bytes_do_not_panic(input in vec(any::<u8>(), 0..2_000)) {
        noise::play(&input);
    }

    /// Arbitrary bytes are rarely a packet, so these start from real ones.
    #[test]
    fn damaged_exchanges_do_not_panic(which: Index, damage in vec(any::<(Index, u8)>(), 0..12)) {
        let mut packets = which.get(&RECORDINGS).1.packets.clone();
        while let Some(index) = packets.iter().position(|packet| packet.payload.len() > 215) {
            let tail = packets[index].split_off(215);
            packets.insert(index + 1, tail);
        }
        let step = |packet: &Packet| {
            let bytes = packet.bytes();
            [vec![0x80 | packet.from as u8, bytes.len().try_into().unwrap()], bytes].concat()
        };
        let mut input: Vec<_> = packets.iter().take(20).flat_map(step).collect();
        for (at, byte) in damage {
            *at.get_mut(&mut input) = byte;
        }
        noise::play(&input);
    }
}
