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
    wire::{Wire, play},
};

const OPENSSL_TICKET: u16 = 250;

/// Two tickets and a request of two records, in every order.
fn with_tickets() -> impl Iterator<Item = Wire> {
    ["ttrr", "trtr", "trrt", "rttr", "rtrt", "rrtt"]
        .into_iter()
        .map(|order| {
            order
                .bytes()
                .fold(established(), |wire, which| match which {
                    b't' => wire.record(Webhook, OPENSSL_TICKET),
                    _ => wire.record(Caller, 1_203),
                })
        })
}

#[test]
fn openssl_tickets_are_never_the_response() {
    for wire in with_tickets() {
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

#[test]
fn a_caller_that_leaves_some_seconds_after_a_ticket_or_a_response_is_a_miss() {
    let wire = established().record(Caller, 900).record(Webhook, 179);
    for side in [Caller, Webhook] {
        let published = play(side, &wire.clone().wait(5_000).caller_leaves().packets).published;
        assert_eq!(published.outcomes, [Established]);
        assert_eq!(published.losses, [Loss::Unreadable]);
    }
}
