//! What makes turns hard to tell: session tickets, HTTP/2, loss, and joining late.

use rustls::version::TLS13;
use webhook_trace_common::{
    outcome::{
        Outcome::{self, *},
        Side::{Caller, Webhook},
    },
    packet::Segment,
};

use crate::{
    observer::Observer,
    recordings::{Recorder, Setup},
    wire::{Wire, play, sealed},
};

const OPENSSL_TICKET: u16 = 250;

/// A TLS 1.3 handshake up to the caller's Finished, before any ticket.
fn established() -> Wire {
    let recorded = Recorder::new(&TLS13, Setup::Healthy)
        .handshake()
        .wire
        .packets;
    let flights = recorded
        .iter()
        .filter(|packet| !packet.payload.is_empty())
        .take(3);
    flights.fold(Wire::connected(), |wire, packet| {
        wire.send(packet.from, &packet.payload)
    })
}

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
    assert_eq!(held.clone().fin(Webhook).outcomes(), [Established]);
    assert_eq!(
        held.record(Caller, 900).record(Webhook, 301).outcomes(),
        [Established, Answered, Answered]
    );
}

#[test]
fn a_request_that_is_not_acknowledged_is_not_the_handlers_fault() {
    let sent = established().packet(Caller, Segment::ACK, &sealed(900));
    let outcomes = |wire: Wire| play(Caller, &wire.packets).published.outcomes;
    assert_eq!(
        outcomes(sent.clone().wait(9_990).fin(Caller)),
        [Established, RequestUnacked]
    );
    assert_eq!(
        outcomes(sent.wait(20).fin(Caller)),
        [Established, RequestCancelled]
    );
}

fn joined_late(wire: &Wire, skip: usize) -> Vec<webhook_trace_common::outcome::Outcome> {
    let mut observer = Observer::new(Webhook);
    let first = &wire.packets[skip];
    observer.hook(|flow, now| flow.adopt(first.from, &first.segment(), false, now));
    wire.packets[skip..]
        .iter()
        .for_each(|packet| observer.packet(packet.from, &packet.bytes()));
    assert_eq!(observer.published.attempts, 0);
    observer.published.outcomes
}

#[test]
fn a_connection_is_picked_up_at_its_next_request() {
    let tail = Wire::connected().send(Webhook, &[0xa5; 300]);
    let wire = tail
        .record(Caller, 900)
        .record(Webhook, 301)
        .record(Caller, 900)
        .reset(Webhook);
    assert_eq!(joined_late(&wire, 3), [Answered, RequestAborted]);
}

#[test]
fn http2_gets_no_request_outcome() {
    let window_update = Wire::connected().record(Caller, 30);
    assert_eq!(
        joined_late(
            &window_update
                .record(Caller, 900)
                .record(Webhook, 301)
                .reset(Webhook),
            3
        ),
        []
    );
}

#[test]
fn whoever_says_goodbye_first_ended_the_request() {
    let asked = established().record(Caller, 900);
    let webhook_first = asked.clone().record(Webhook, 19).caller_leaves();
    assert_eq!(webhook_first.outcomes(), [Established, RequestAborted]);
    let caller_first = asked.record(Caller, 19).record(Webhook, 19).fin(Webhook);
    assert_eq!(caller_first.outcomes(), [Established, RequestCancelled]);
}

#[test]
fn a_reset_may_swallow_the_second_ticket() {
    let wire = established()
        .record(Caller, 900)
        .record(Webhook, OPENSSL_TICKET)
        .reset(Webhook);
    assert_eq!(wire.outcomes(), [Established, RequestAborted]);
}

/// What the webhook's side reports if the packet at `lost` arrives after the next one. The records
/// of that one are then acknowledged without having been read.
fn after_a_loss(sent: Wire, lost: usize, then: impl Fn(Wire) -> Wire) -> Vec<Outcome> {
    let mut packets = then(sent.packet(Webhook, Segment::ACK, &[])).packets;
    packets.swap(lost, lost + 1);
    play(Webhook, &packets).published.outcomes
}

fn two_records(last: u16) -> (Wire, usize) {
    let wire = established();
    let first = wire.packets.len();
    let wire = wire.packet(Caller, Segment::ACK, &sealed(1_203));
    (wire.packet(Caller, Segment::ACK, &sealed(last)), first)
}

#[test]
fn a_request_that_loses_a_packet_keeps_its_outcome() {
    for last in [40, 2_389] {
        let (sent, lost) = two_records(last);
        assert_eq!(
            after_a_loss(sent.clone(), lost, |wire| wire.record(Webhook, 301)),
            [Established, Answered]
        );
        assert_eq!(
            after_a_loss(sent, lost, |wire| wire.wait(9_990).caller_leaves()),
            [Established, RequestTimeout]
        );
    }
}

#[test]
fn a_request_that_overtakes_the_handshake_is_still_answered() {
    let mut sent = established();
    // Without the acknowledgement of the caller's Finished, which is lost.
    sent.packets.pop();
    let lost = sent.packets.len() - 1;
    let sent = sent.packet(Caller, Segment::ACK, &sealed(1_203));
    assert_eq!(
        after_a_loss(sent, lost, |wire| wire.record(Webhook, 301)),
        [Established, Answered]
    );
}

#[test]
fn an_unread_goodbye_does_not_blame_the_webhook() {
    let (sent, lost) = two_records(19);
    assert_eq!(
        after_a_loss(sent, lost, |wire| wire.record(Webhook, 19).fin(Webhook)),
        [Established]
    );
}
