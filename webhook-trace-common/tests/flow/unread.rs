//! Records that pass unread: behind a lost packet, or all of a caller's under IPVS.

use webhook_trace_common::{
    counters::Loss,
    flow::{Flow, Progress},
    outcome::{
        Outcome::{self, *},
        Side::{Caller, Webhook},
    },
    packet::Segment,
};

use crate::{
    observer::{Observer, Published},
    recordings::{self, established, established_like_go},
    wire::{Packet, Wire, play, sealed},
};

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
        [Established, RequestCancelled]
    );
}

#[test]
fn a_connection_whose_handshake_lost_a_packet_gets_back_in_step() {
    for (name, wire, expected) in recordings::all()
        .into_iter()
        .filter(|it| it.0.contains("healthy"))
    {
        let flights = (0..wire.packets.len()).filter(|&at| !wire.packets[at].payload.is_empty());
        for at in flights {
            for cut in (1..wire.packets[at].payload.len().min(700)).step_by(7) {
                let mut packets = wire.packets.clone();
                let tail = packets[at].split_off(cut);
                packets.insert(at, tail);
                let published = play(packets[at].from.peer(), &packets).published;
                let counted = |outcome| {
                    published
                        .outcomes
                        .iter()
                        .filter(|it| **it == outcome)
                        .count()
                };
                assert_eq!(
                    (
                        counted(Established),
                        counted(Answered) + published.losses.len()
                    ),
                    (1, expected.len() - 1),
                    "{name}, packet {at} cut at {cut}: {:?}",
                    published.outcomes
                );
                assert_eq!(published.losses, [], "{name}, packet {at} cut at {cut}");
            }
        }
    }
}

#[test]
fn a_call_that_cannot_be_read_is_declared_missed() {
    let idle = || {
        established_like_go()
            .record(Caller, 900)
            .record(Webhook, 3_000)
    };
    let without = |mut wire: Wire, back: usize| {
        wire.packets.remove(wire.packets.len() - back);
        wire
    };
    let unsent = |wire: Wire, from| wire.packet(from, Segment::ACK, &sealed(900)).fin(from);
    for (side, wire) in [
        // The close of a caller whose request never arrived.
        (Webhook, without(unsent(idle(), Caller), 2)),
        // The close of a webhook whose last words never arrived.
        (
            Caller,
            without(unsent(idle().record(Caller, 900), Webhook), 2),
        ),
        // A caller that is never heard from again.
        (Webhook, idle().record(Caller, 900)),
    ] {
        let published = play(side, &wire.packets).published;
        assert_eq!(published.outcomes, [Established, Answered]);
        assert_eq!(published.losses, [Loss::Unreadable]);
    }
}

#[test]
fn calls_that_passed_no_hook_are_declared_and_later_ones_are_counted() {
    let call = |wire: Wire| wire.record(Caller, 900).record(Webhook, 3_000);
    let before = call(established_like_go());
    let unseen = before.packets.len()..call(before.clone()).packets.len();
    let mut packets = call(call(call(before))).packets;
    packets.drain(unseen);
    for side in [Caller, Webhook] {
        let published = play(side, &packets).published;
        assert_eq!(
            published.outcomes,
            [Established, Answered, Answered, Answered]
        );
        assert_eq!(published.losses, [Loss::Unreadable]);
    }
}

/// The caller's side when only the socket tells of its own packets.
/// If it `lags`, it does so only after the first reply to them.
fn under_ipvs(packets: &[Packet], lags: bool) -> Published {
    let mut observer = Observer::new(Caller);
    observer.hook(Flow::on_dial);
    let mut progress = Progress {
        since: 0,
        initial_seq: packets[0].seq,
        sent_to: packets[0].seq.wrapping_add(1),
        received_to: 0,
        retransmits: 0,
    };
    let (mut now, mut sent_to) = (0, progress.sent_to);
    for packet in &packets[1..] {
        observer.wait(packet.at - now);
        now = packet.at;
        if packet.from == Webhook {
            observer.hook(|flow, now| flow.on_progress(&progress, now));
            observer.packet(Webhook, &packet.bytes());
            progress.sent_to = sent_to;
            progress.received_to = packet.segment().end() + (packet.flags & Segment::SYN) / 2;
        } else if packet.flags & (Segment::FIN | Segment::RST) == 0 {
            sent_to = packet.segment().end();
            if !lags {
                progress.sent_to = sent_to;
            }
        } else {
            progress.sent_to = sent_to;
            observer.hook(|flow, now| flow.on_progress(&progress, now));
            observer.hook(Flow::on_caller_left);
        }
    }
    observer.wait(60_000);
    observer.published
}

#[test]
fn a_callers_socket_stands_in_for_its_packets() {
    for (name, wire, expected) in recordings::all() {
        for lags in [false, true] {
            let published = under_ipvs(&wire.packets, lags);
            assert_eq!(
                (&published.outcomes, published.losses),
                (&expected, vec![]),
                "{name}"
            );
        }
    }
}

#[test]
fn it_does_so_when_no_acknowledgement_divides_the_handshake_from_the_request() {
    let mut asked = established_like_go();
    asked.packets.pop();
    let asked = asked.record(Caller, 900);
    for (wire, last) in [
        (asked.clone().record(Webhook, 3_000), Answered),
        (asked.clone().wait(9_990).caller_leaves(), RequestTimeout),
        (asked.reset(Webhook), RequestAborted),
    ] {
        assert_eq!(
            under_ipvs(&wire.packets, false).outcomes,
            [Established, last]
        );
    }
}
