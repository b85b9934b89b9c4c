//! Turns any bytes into a run of hooks. The fuzz target uses this file too.

use webhook_trace_common::{
    flow::{Flow, Progress},
    outcome::{Outcome, Side},
    packet::Segment,
};

use crate::observer::Observer;

/// Panics if a flow does, or if it reports more than one connection can have.
pub fn play(mut input: &[u8]) {
    let mut observers = Side::ALL.map(Observer::new);
    while let [action, len, rest @ ..] = input {
        let (bytes, rest) = rest.split_at(usize::from(*len).min(rest.len()));
        input = rest;
        let from = Side::ALL[usize::from(action & 1)];
        let mut segment = Segment::default();
        let is_tcp = segment.read_tunnelled(&bytes);
        for observer in &mut observers {
            match action >> 1 {
                0 => observer.wait(u64::from(*len) * 50),
                1 => observer.hook(Flow::on_caller_left),
                2 => observer.hook(Flow::on_webhook_aborted),
                3 => observer.hook(|flow, now| flow.on_socket_error(*len, now)),
                4 if is_tcp => {
                    observer.hook(|flow, now| flow.on_syn_dropped(&segment, 1, true, now));
                }
                5 if is_tcp => observer.hook(|flow, now| flow.on_drop(from, &segment, 1, now)),
                6 if is_tcp => {
                    observer
                        .hook(|flow, now| flow.adopt(segment.seq, segment.ack, len & 1 == 0, now));
                }
                7 if is_tcp => {
                    let progress = Progress {
                        since: 0,
                        initial_seq: segment.seq,
                        sent_to: segment.end(),
                        received_to: segment.ack,
                        retransmits: 0,
                    };
                    observer.hook(|flow, now| flow.on_progress(&progress, now));
                }
                _ => observer.packet(from, bytes),
            }
            observer.hook(|flow, _| {
                flow.hello.name_hash(&bytes);
            });
        }
    }
    for observer in observers {
        let outcomes = &observer.published.outcomes;
        assert!(observer.published.attempts <= 1);
        for once in outcomes
            .iter()
            .filter(|outcome| **outcome != Outcome::Answered)
        {
            assert_eq!(
                outcomes.iter().filter(|outcome| *outcome == once).count(),
                1
            );
        }
    }
}
