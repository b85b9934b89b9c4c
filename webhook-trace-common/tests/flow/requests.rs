//! What makes turns hard to tell: timers, closes, HTTP/2, and joining late.

use webhook_trace_common::{
    outcome::{
        Outcome::{self, *},
        Side::{Caller, Webhook},
    },
    packet::Segment,
};

use crate::{
    observer::Observer,
    recordings::established,
    wire::{Wire, play, play_to, sealed},
};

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
    let (caller_seq, webhook_seq) = match first.from {
        Caller => (first.seq, first.ack),
        Webhook => (first.ack, first.seq),
    };
    observer.hook(|flow, now| flow.adopt(caller_seq, webhook_seq, false, now));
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

fn left_after(millis: u64, backlog_ms: u32) -> Vec<Outcome> {
    let pooled = established().record(Caller, 900).record(Webhook, 3_000);
    let wire = pooled.wait(20_000).record(Caller, 900).wait(millis);
    let mut observer = Observer::new(Caller);
    observer.hook(|flow, _| flow.backlog_ms = backlog_ms);
    play_to(observer, &wire.caller_leaves().packets)
        .published
        .outcomes
}

#[test]
fn a_call_that_some_other_timer_ends_has_timed_out() {
    for (millis, backlog_ms, outcome) in [
        (2_000, 0, RequestCancelled),
        (2_950, 0, RequestTimeout),
        (300, 200, RequestCancelled),
        (300, 4_000, RequestTimeout),
    ] {
        assert_eq!(
            left_after(millis, backlog_ms),
            [Established, Answered, outcome]
        );
    }
}

#[test]
fn a_first_requests_timer_includes_a_slow_handshake() {
    let mut wire = established()
        .record(Caller, 900)
        .wait(10_000)
        .caller_leaves();
    // All that follows the ClientHello.
    for packet in &mut wire.packets[5..] {
        packet.at = packet.at.max(9_000);
    }
    assert_eq!(wire.outcomes(), [Established, RequestTimeout]);
    assert_eq!(play(Caller, &wire.packets).published.slow_dials, [9_000]);
}

#[test]
fn a_request_that_crosses_the_webhooks_close_is_aborted() {
    let idle = established().record(Caller, 900).record(Webhook, 3_000);
    let closed = idle.record(Webhook, 19).fin(Webhook);
    assert_eq!(
        closed.record(Caller, 900).reset(Webhook).outcomes(),
        [Established, Answered, RequestAborted]
    );
}

#[test]
fn the_rest_of_a_request_that_was_answered_early_is_no_new_one() {
    let mut wire = established()
        .record(Caller, 900)
        .packet(Webhook, Segment::ACK, &sealed(3_000));
    let answer_at = wire.packets.last().unwrap().seq;
    wire = wire.packet(Caller, Segment::ACK, &sealed(900));
    wire.packets.last_mut().unwrap().ack = answer_at;
    assert_eq!(wire.fin(Webhook).outcomes(), [Established, Answered]);
}
