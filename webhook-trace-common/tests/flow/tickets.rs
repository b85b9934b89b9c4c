//! Session tickets, and responses that look like them.

use webhook_trace_common::{
    counters::Loss,
    outcome::{
        Outcome::*,
        Side::{Caller, Webhook},
    },
};

use crate::{
    recordings::{established, established_like_go},
    wire::{Wire, play, sealed},
};

const OPENSSL_TICKET: u16 = 250;

/// Two tickets and a request of two records, in every order. The first record is full, or has only
/// the HTTP head.
fn with_tickets() -> Vec<Wire> {
    let mut wires = Vec::new();
    for start in [established(), established_like_go()] {
        for first in [1_203, 228] {
            for order in ["tt12", "t1t2", "t12t", "1tt2", "1t2t", "12tt"] {
                wires.push(in_order(start.clone(), order, [first, 1_202]));
            }
        }
    }
    wires
}

/// `t` is a ticket, and `1` and `2` are the caller's records.
fn in_order(wire: Wire, order: &str, [first, second]: [u16; 2]) -> Wire {
    order.bytes().fold(wire, |wire, which| match which {
        b't' => wire.record(Webhook, OPENSSL_TICKET),
        b'1' => wire.record(Caller, first),
        _ => wire.record(Caller, second),
    })
}

#[test]
fn openssl_tickets_are_never_the_response() {
    for wire in with_tickets() {
        assert_eq!(
            wire.clone().caller_leaves().outcomes(),
            [Established, RequestCancelled]
        );
        assert_eq!(
            wire.clone().wait(9_990).caller_leaves().outcomes(),
            [Established, RequestTimeout]
        );
        assert_eq!(
            wire.clone().fin(Webhook).outcomes(),
            [Established, RequestAborted]
        );
        assert_eq!(
            wire.clone().record(Webhook, 301).outcomes(),
            [Established, Answered]
        );
        assert_eq!(
            wire.record(Webhook, OPENSSL_TICKET).outcomes(),
            [Established, Answered]
        );
    }
}

#[test]
fn a_lone_record_is_held_until_what_follows_settles_it() {
    let held = established().record(Caller, 900).record(Webhook, 301);
    assert_eq!(held.outcomes(), [Established, Answered]);
    assert_eq!(
        held.clone().caller_leaves().outcomes(),
        [Established, Answered]
    );
    assert_eq!(
        held.clone().wait(9_990).caller_leaves().outcomes(),
        [Established, RequestTimeout]
    );
    let crashed = play(Caller, &held.clone().fin(Webhook).packets).published;
    assert_eq!(
        (crashed.outcomes, crashed.losses),
        (vec![Established], vec![Loss::Unreadable])
    );
    assert_eq!(
        held.record(Caller, 900).record(Webhook, 301).outcomes(),
        [Established, Answered, Answered]
    );
}

#[test]
fn a_reset_may_swallow_the_second_ticket() {
    let wire = established()
        .record(Caller, 900)
        .record(Webhook, OPENSSL_TICKET)
        .reset(Webhook);
    assert_eq!(wire.outcomes(), [Established, RequestAborted]);
}

type Ending = fn(Wire) -> Wire;

#[test]
fn responses_of_one_length_are_all_counted_whatever_the_length() {
    let tickets = |wire: Wire| {
        wire.record(Webhook, OPENSSL_TICKET)
            .record(Webhook, OPENSSL_TICKET)
    };
    let go = established_like_go();
    let endings: [(Ending, _); 7] = [
        (|wire| wire, None),
        (|wire| wire.wait(50).fin(Webhook), None),
        (|wire| wire.wait(50).record(Webhook, 19).fin(Webhook), None),
        (Wire::caller_leaves, None),
        (
            |wire| wire.record(Caller, 900).wait(9_990).caller_leaves(),
            Some(RequestTimeout),
        ),
        (
            |wire| wire.record(Caller, 900).caller_leaves(),
            Some(RequestCancelled),
        ),
        (
            |wire| wire.record(Caller, 900).reset(Webhook),
            Some(RequestAborted),
        ),
    ];
    for start in [tickets(go.clone()), go] {
        for len in (96..300).chain(2_030..2_060) {
            let mut wire = start.clone();
            for calls in 1..=6 {
                wire = wire
                    .record(Caller, 1_203)
                    .record(Caller, 411)
                    .record(Webhook, len);
                for (end, last) in endings {
                    let expected = [
                        vec![Established],
                        vec![Answered; calls],
                        Vec::from_iter(last),
                    ];
                    assert_eq!(
                        end(wire.clone()).outcomes(),
                        expected.concat(),
                        "{calls} of {len}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_late_response_before_a_close_is_no_timeout() {
    let late = established_like_go().record(Caller, 900).wait(9_900);
    assert_eq!(
        late.record(Webhook, OPENSSL_TICKET)
            .caller_leaves()
            .outcomes(),
        [Established, Answered]
    );
}

#[test]
fn tickets_that_take_turns_with_a_request_are_settled_by_what_follows() {
    let turn = |wire: Wire| wire.record(Caller, 900).record(Webhook, OPENSSL_TICKET);
    let wire = turn(turn(established_like_go()));
    assert_eq!(
        wire.clone().record(Webhook, 301).outcomes(),
        [Established, Answered]
    );
    assert_eq!(
        wire.wait(9_990).caller_leaves().outcomes(),
        [Established, RequestTimeout]
    );
}

/// Go writes a body 32 KiB at a time, and each piece ends in a record of any length.
#[test]
fn tickets_between_the_pieces_of_a_large_request_are_not_responses() {
    for order in ["t1t2", "1t2t", "1tt2"] {
        let begun = established_like_go().record(Caller, 8_000);
        let wire = in_order(begun, order, [763, 10_251]);
        assert_eq!(
            wire.caller_leaves().outcomes(),
            [Established, RequestCancelled],
            "{order}"
        );
    }
}

#[test]
fn tickets_in_the_middle_of_a_record_that_was_not_read_are_not_responses() {
    let record = sealed(4_000);
    let (start, rest) = record.split_at(2_000);
    let mut wire = established_like_go();
    let lost = wire.packets.len();
    for part in [start, rest] {
        wire = wire.send(Caller, part).record(Webhook, OPENSSL_TICKET);
    }
    wire.packets.remove(lost);
    let published = play(Webhook, &wire.caller_leaves().packets).published;
    assert_eq!(published.outcomes, [Established, RequestCancelled]);
}

#[test]
fn a_caller_that_leaves_some_seconds_after_a_ticket_or_a_response_is_a_miss() {
    let wire = established().record(Caller, 900).record(Webhook, 179);
    for side in [Caller, Webhook] {
        let published = play(side, &wire.clone().wait(5_000).caller_leaves().packets).published;
        assert_eq!(published.outcomes, [Established]);
        assert_eq!(published.losses, [Loss::Unreadable]);
    }
}
