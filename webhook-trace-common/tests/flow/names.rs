//! The server name in a ClientHello, wherever it stands and however long it is.

use webhook_trace_common::{
    outcome::Side::{Caller, Webhook},
    packet::Segment,
    tls::hello::name_hash,
};

use crate::wire::{Wire, play};

/// An extension that asks for no session ticket.
const OTHER: &[u8] = &[0, 35, 0, 0];

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn hello(before: &[u8], name: &str, after: &[u8]) -> Vec<u8> {
    let entry = [&[0], &sized(name.as_bytes())[..]].concat();
    let extensions = [before, &[0, 0], &sized(&sized(&entry)), after].concat();
    let lists = [0, 0, 2, 0x13, 1, 1, 0];
    let body = [&[3, 3][..], &[0; 32], &lists, &sized(&extensions)].concat();
    let message = [&[1, 0], &sized(&body)[..]].concat();
    [&[22, 3, 1], &sized(&message)[..]].concat()
}

fn hash_in(payload: &[u8]) -> u64 {
    let wire = Wire::connected().packet(Caller, Segment::ACK, payload);
    let packet = wire.packets[3].bytes();
    let mut hash = 0;
    play(Webhook, &wire.packets).hook(|flow, _| hash = flow.hello.name_hash(&packet.as_slice()));
    hash
}

/// Up to the longest `SERVICE.NAMESPACE.svc`.
fn names() -> impl Iterator<Item = String> {
    (1..=131).map(|len| ('a'..='z').cycle().take(len).collect())
}

#[test]
fn a_name_hashes_alike_first_last_and_alone() {
    for name in names() {
        for (before, after) in [(&[][..], OTHER), (OTHER, &[]), (&[], &[])] {
            let hash = hash_in(&hello(before, &name, after));
            assert_eq!(hash, name_hash(&name), "{before:?} {name} {after:?}");
            assert_ne!(hash, 0);
        }
    }
}

#[test]
fn every_letter_counts() {
    for name in names() {
        for at in 0..name.len() {
            let mut other = name.clone();
            other.replace_range(at..=at, "-");
            assert_ne!(name_hash(&other), name_hash(&name), "{other}");
        }
    }
}

#[test]
fn a_name_that_the_segment_cuts_short_is_unknown() {
    for name in names() {
        let whole = hello(OTHER, &name, &[]);
        assert_eq!(hash_in(&whole[..whole.len() - 1]), 0, "{name}");
    }
}
