//! `cgroup_skb` ingress and egress: every packet, once, at its socket and under any CNI.
//!
//! Unrelated packets leave on the socket's ports and addresses, without a look at the packet.

use core::{
    hint::{black_box, cold_path},
    mem::MaybeUninit,
};

use aya_ebpf::{bindings::__sk_buff, macros::cgroup_skb, programs::SkBuffContext};
use webhook_trace_common::{
    address::Address, flow::Flow, outcome::Side, packet::Segment, target::Target,
};

use super::ALLOW;
use crate::{
    flows,
    kernel::{Sock, cleared, now, state},
    maps::{NAMES, filter, lookup},
    report,
    socket_packet::Packet,
    tap,
};

#[cgroup_skb(ingress)]
pub fn wt_ingress(context: SkBuffContext) -> i32 {
    observe(Packet(context.skb.skb), true);
    ALLOW
}

#[cgroup_skb(egress)]
pub fn wt_egress(context: SkBuffContext) -> i32 {
    observe(Packet(context.skb.skb), false);
    ALLOW
}

#[inline(always)]
fn observe(packet: Packet, inbound: bool) {
    let filter = filter();
    let (remote_port, local_port) = (packet.remote_port(), packet.local_port());
    let (may_call, may_serve) = (
        filter.has_wire_port(remote_port),
        filter.has_port(local_port),
    );
    // Keeps the way out for unrelated packets in one straight piece of code.
    if !(may_call | may_serve) {
        return;
    }
    cold_path();
    let is_caller = may_call && filter.has(packet.remote_word(), u16::from_be(remote_port));
    let is_webhook = may_serve
        && if remote_port == 0 {
            // A listener may be bound to any address, so only the packet can tell.
            packet
                .own_word(inbound)
                .is_some_and(|ip| filter.has(ip, local_port))
        } else {
            filter.has(packet.local_word(), local_port)
        };
    if is_caller || is_webhook || tap::is_armed() {
        trace(packet, inbound, is_caller, is_webhook);
    }
}

#[inline(always)]
fn trace(packet: Packet, inbound: bool, is_caller: bool, is_webhook: bool) -> Option<()> {
    let mut segment = MaybeUninit::uninit();
    // SAFETY: a segment is made of numbers, and zero is no tunnel.
    let segment = unsafe { cleared(&mut segment) };
    if !packet.read_segment(segment) {
        return None;
    }
    tap::at_socket(packet, segment, inbound);
    let mut flow = None;
    if is_caller {
        flow = caller_flow(packet, segment, inbound);
    }
    if is_webhook && flow.is_none() {
        flow = if packet.state() != state::LISTEN {
            webhook_flow(packet, segment, inbound)
        } else if inbound {
            listener_flow(packet.sock(), segment)
        } else {
            unconfirmed_flow(segment, packet.local_port().into())
        };
    }
    // SAFETY: the pointers come from references and from the context.
    black_box(unsafe { wt_follow(packet.0, flow?, segment, inbound.into()) });
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn wt_follow(
    skb: *mut __sk_buff,
    flow: *mut Flow,
    segment: *const Segment,
    inbound: u32,
) -> i32 {
    // SAFETY: the verifier allows only null or a whole value.
    if let (Some(flow), Some(segment)) = unsafe { (flow.as_mut(), segment.as_ref()) } {
        follow(Packet(skb), flow, segment, inbound != 0);
    }
    black_box(0)
}

#[inline(always)]
fn follow(packet: Packet, flow: &mut Flow, segment: &Segment, inbound: bool) {
    // The clock costs as much as all else here, and a first SYN comes right after its flow began.
    let now = if segment.is_syn() && !flow.has_syn() {
        flow.origin.opened
    } else {
        now()
    };
    let from = if inbound {
        flow.origin.side.peer()
    } else {
        flow.origin.side
    };
    if !inbound && flow.is_unconfirmed() {
        flows::confirm(flow, segment);
    }
    if segment.has(Segment::FIN | Segment::RST) {
        if !flow.is_connecting() {
            flows::refresh_limits(flow, now);
        }
    } else if from == Side::Caller && segment.payload_len > 0 && flow.may_need_timeout() {
        flows::refresh_timeout(flow);
    }
    flow.on_segment(from, segment, &packet, now);
    if flow.target_flags & Target::SHARED != 0 && flow.is_hello(from, segment) {
        narrow_by_name(flow, packet);
    }
    report::publish(flow, now);
}

/// Where Services share a pod, the TLS server name tells which of them was called.
#[inline(never)]
fn narrow_by_name(flow: &mut Flow, packet: Packet) {
    let key = flow.origin.slot.name_key(flow.hello.name_hash(&packet));
    if let Some(slot) = lookup(&NAMES, &key) {
        flow.origin.slot = slot;
        flows::refresh_timeout(flow);
    }
}

#[inline(never)]
fn caller_flow(packet: Packet, segment: &Segment, inbound: bool) -> Option<&'static mut Flow> {
    let cookie = packet.cookie();
    let flow =
        flows::get(cookie).or_else(|| adopt_caller(cookie, packet.sock(), segment, inbound))?;
    if inbound && segment.has(Segment::SYN) && flow.has_syn() {
        flows::add_address_alias(cookie, flow);
    }
    if flow.sees_own_packets() {
        return Some(flow);
    }
    if inbound || flow.began_unseen() {
        flows::catch_up(cookie, flow, packet.sock(), now());
    }
    if !inbound {
        if !flow.has_syn() && segment.is_syn() {
            packet.read_local(&mut flow.origin.caller);
            flows::add_seq_alias(cookie, segment.seq);
        }
        flow.note_own_packet(segment);
    }
    Some(flow)
}

/// The connection is older than the agent, or than its interest in the address.
#[inline(never)]
fn adopt_caller(
    cookie: u64,
    sock: Sock,
    segment: &Segment,
    inbound: bool,
) -> Option<&'static mut Flow> {
    let is_dialing = !inbound && segment.is_syn();
    if !(is_dialing || is_adoptable(sock, segment)) {
        return None;
    }
    let mut dialed = Address::default();
    sock.read_remote(&mut dialed);
    let (netns, now) = (sock.netns(), now());
    let target = flows::target(&dialed, netns)?;
    // A dial that found no room was counted as it began, and each of its SYNs comes here.
    let flow = if is_dialing {
        flows::try_create(cookie, Side::Caller, &target, netns, now)?
    } else {
        flows::create(cookie, Side::Caller, &target, netns, now)?
    };
    flow.socket = sock.0;
    (flow.origin.dialed, flow.origin.destination) = (dialed, dialed);
    flow.origin.connection = sock.own_initial_seq();
    sock.read_local(&mut flow.origin.caller);
    flows::identify_caller(flow);
    flows::add_aliases(cookie, flow, flow.origin.connection);
    if !is_dialing {
        let fresh = sock.bytes_received() == 0 && sock.bytes_acked() == 1;
        flow.adopt(
            sock.acked_to(),
            sock.received_to(),
            fresh,
            flow.origin.opened,
        );
    }
    Some(flow)
}

/// The SYN, and whatever arrives before the connection has a socket of its own.
#[inline(never)]
fn listener_flow(sock: Sock, segment: &Segment) -> Option<&'static mut Flow> {
    let key = flows::webhook_key(&segment.source, &segment.destination);
    let (netns, now) = (sock.netns(), now());
    let flow = if segment.is_syn() {
        flows::for_syn(
            key,
            segment,
            &endpoint(&segment.destination, netns)?,
            netns,
            now,
        )?
    } else {
        flows::get(key)?
    };
    flow.netns = netns;
    let queue_full = sock.is_queue_full();
    flow.on_listener(segment, queue_full, now);
    if queue_full && !segment.is_syn() {
        // The listener will ignore this packet, so it completes nothing.
        report::publish(flow, now);
        return None;
    }
    Some(flow)
}

/// Of a listener's SYN-ACKs, only those of a mesh's proxy tell us anything.
#[inline(never)]
fn unconfirmed_flow(reply: &Segment, port: u32) -> Option<&'static mut Flow> {
    if reply.source.port == port {
        return None;
    }
    let proxy = Address {
        port,
        ..reply.source
    };
    flows::get(flows::webhook_key(&reply.destination, &proxy)).filter(|flow| flow.is_unconfirmed())
}

#[inline(never)]
fn webhook_flow(packet: Packet, segment: &Segment, inbound: bool) -> Option<&'static mut Flow> {
    let (mut caller, mut webhook) = (segment.source, segment.destination);
    if !inbound {
        // The socket's addresses, not the packet's: a reply to a local caller is already translated.
        packet.read_remote(&mut caller);
        packet.read_local(&mut webhook);
    }
    let key = flows::webhook_key(&caller, &webhook);
    if let Some(flow) = flows::get(key) {
        return Some(flow);
    }
    let sock = packet.sock();
    if !is_adoptable(sock, segment) {
        return None;
    }
    let (netns, now) = (sock.netns(), now());
    let flow = flows::create(key, Side::Webhook, &endpoint(&webhook, netns)?, netns, now)?;
    flow.origin.caller = caller;
    flow.origin.destination = webhook;
    flow.origin.connection = sock.peer_initial_seq();
    flows::identify_caller(flow);
    let fresh = sock.bytes_received() == 0;
    flow.adopt(
        sock.received_to(),
        sock.acked_to(),
        fresh,
        flow.origin.opened,
    );
    Some(flow)
}

#[inline(always)]
fn endpoint(address: &Address, netns: u32) -> Option<Target> {
    flows::watched(address, netns).filter(|target| !target.is(Target::SERVICE))
}

#[inline(always)]
fn is_adoptable(sock: Sock, segment: &Segment) -> bool {
    !segment.has(Segment::SYN | Segment::FIN | Segment::RST) && sock.state() == state::ESTABLISHED
}
