//! A close look at one packet: whether it is an armed address's, and all that is known of it.

use core::{hint::black_box, mem::MaybeUninit};

use webhook_trace_common::{
    address::Address,
    outcome::Side,
    packet::Segment,
    tap::{Armed, Interest, Novelty, PacketRecord, Point, Series, Step},
    target::Target,
};

use super::ring;
use crate::{
    flows,
    kernel::{Argument, Headers, Skb, address_of, clear, cleared, state},
    maps::{ARMED, TAP_PROGRESS, filter, lookup, setting},
    socket_packet::Packet,
};

/// Where a packet was seen.
struct Sighting {
    skb: Skb,
    headers: Headers,
    series: Series,
    netns: u32,
    reason: u32,
    point: Point,
    novelty: Novelty,
    from: Side,
    /// Its destination's, as the caller dialled it.
    port: u32,
}

impl Sighting {
    #[inline(always)]
    fn new(
        place: &mut MaybeUninit<Self>,
        point: Point,
        series: Series,
        novelty: Novelty,
    ) -> &mut Self {
        // SAFETY: it is made of numbers, and of enums that have a zero.
        let seen = unsafe { cleared(place) };
        (seen.point, seen.series, seen.novelty) = (point, series, novelty);
        seen
    }

    #[inline(always)]
    fn examine(&mut self) {
        // SAFETY: the pointer comes from a reference.
        black_box(unsafe { wt_tap(self) });
    }

    #[inline(always)]
    fn is_at_socket(&self) -> bool {
        matches!(self.point, Point::SocketIn | Point::SocketOut)
    }

    #[inline(always)]
    fn destination(&self, segment: &Segment) -> Address {
        Address {
            port: self.port,
            ..segment.destination
        }
    }
}

#[inline(never)]
pub fn at_device(argument: Argument, series: Series, novelty: Novelty) {
    if let Some(headers) = argument.arriving_headers() {
        let mut seen = MaybeUninit::uninit();
        let seen = Sighting::new(&mut seen, Point::Device, series, novelty);
        (seen.skb, seen.headers, seen.netns) = (argument.skb(), headers, argument.packet_netns());
        seen.examine();
    }
}

#[inline(never)]
pub fn at_drop(argument: Argument, reason: u32) {
    let mut seen = MaybeUninit::uninit();
    let seen = Sighting::new(&mut seen, Point::Drop, Series::NONE, Novelty::Notable);
    (seen.skb, seen.netns) = (argument.skb(), argument.packet_netns());
    (seen.headers, seen.reason) = (argument.headers(), reason);
    seen.examine();
}

#[inline(never)]
pub fn at_socket(packet: Packet, point: Point, series: Series, novelty: Novelty) {
    let mut seen = MaybeUninit::uninit();
    let seen = Sighting::new(&mut seen, point, series, novelty);
    // The context is the kernel's own `sk_buff` under another type.
    seen.skb = Skb(address_of(packet.0));
    (seen.headers, seen.netns) = (seen.skb.headers(), packet.sock().netns());
    seen.examine();
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn wt_tap(seen: *mut Sighting) -> i32 {
    // SAFETY: the verifier allows only null or a whole value.
    if let Some(seen) = unsafe { seen.as_mut() } {
        let interest = report(seen);
        if seen.series != Series::NONE
            && let Some(progress) = TAP_PROGRESS.get_ptr_mut(seen.series.cell())
        {
            // SAFETY: array elements live as long as the map.
            unsafe { (*progress).set_interest(seen.series, interest) };
        }
    }
    black_box(0)
}

/// Returns what is to become of the packets that follow it.
#[inline(always)]
fn report(seen: &mut Sighting) -> Interest {
    let mut segment = MaybeUninit::uninit();
    // SAFETY: a segment is made of numbers, and zero is no tunnel.
    let segment: &mut Segment = unsafe { cleared(&mut segment) };
    if !segment.read_tunnelled(&seen.headers) {
        return Interest::Unknown;
    }
    let armed = find_armed(segment, seen).filter(|_| is_on_this_node(segment, seen));
    let Some(wants_all) = armed.map(|armed| armed.wants_all != 0) else {
        return Interest::Ignored;
    };
    let is_sent = (wants_all || seen.novelty == Novelty::Notable) && record(segment, seen);
    match (wants_all, is_sent) {
        (false, _) => Interest::Ignored,
        (true, true) => Interest::Captured,
        (true, false) => Interest::Unknown,
    }
}

/// Also finds who sent it.
#[inline(always)]
fn find_armed(segment: &Segment, seen: &mut Sighting) -> Option<Armed> {
    seen.port = segment.destination.port;
    if let Some(armed) = armed(&segment.destination) {
        return Some(armed);
    }
    if let Some(armed) = armed(&segment.source) {
        seen.from = Side::Webhook;
        return Some(armed);
    }
    // A packet that a mesh has redirected to its proxy counts for the port that was dialled.
    flows::watched(&segment.destination, seen.netns).filter(|at| at.is(Target::MESH_PROXY))?;
    seen.port = seen.skb.original_port().into();
    lookup(&ARMED, &seen.destination(segment))
}

#[inline(always)]
fn armed(address: &Address) -> Option<Armed> {
    let is_watched = filter().has_address(address);
    is_watched.then(|| lookup(&ARMED, &{ *address }))?
}

/// Tracepoints fire for every network namespace. Outside the node's own, only the way into a local
/// endpoint's pod counts.
#[inline(never)]
fn is_on_this_node(segment: &Segment, seen: &Sighting) -> bool {
    let node = setting!(node_netns);
    if seen.netns == node {
        return true;
    }
    if seen.is_at_socket() {
        return !match seen.from {
            Side::Caller => segment.destination.is_loopback(),
            Side::Webhook => segment.source.is_loopback(),
        };
    }
    let target = flows::target(&seen.destination(segment), seen.netns);
    if !target.is_some_and(|at| at.is(Target::LOCAL) && !at.is(Target::HOST)) {
        return false;
    }
    let device = seen.skb.device();
    match device.peer() {
        Some(peer) => peer.netns() == node,
        None => seen.point == Point::Drop && !device.is_loopback() && seen.skb.is_for_this_host(),
    }
}

#[inline(never)]
fn connection(segment: &Segment, seen: &Sighting) -> u32 {
    if segment.has(Segment::SYN) {
        return match seen.from {
            Side::Caller => segment.seq,
            Side::Webhook => segment.ack.wrapping_sub(1),
        };
    }
    if !seen.is_at_socket() {
        return 0;
    }
    let sock = seen.skb.sock();
    if matches!(sock.state(), state::LISTEN | state::NEW_SYN_RECV) {
        0
    } else if (seen.from == Side::Caller) == (seen.point == Point::SocketOut) {
        sock.own_initial_seq()
    } else {
        sock.peer_initial_seq()
    }
}

#[inline(never)]
fn record(segment: &Segment, seen: &Sighting) -> bool {
    ring::send(seen.novelty, |record: &mut PacketRecord, time| {
        (record.time, record.series) = (time, seen.series);
        describe(segment, seen, record);
    })
}

#[inline(always)]
fn describe(segment: &Segment, seen: &Sighting, record: &mut PacketRecord) {
    let ends = (segment.source, seen.destination(segment));
    (record.caller, record.webhook) = match seen.from {
        Side::Caller => ends,
        Side::Webhook => (ends.1, ends.0),
    };
    (record.point, record.from, record.tunnel) = (seen.point, seen.from, segment.tunnel);
    (record.connection, record.drop_reason) = (connection(segment, seen), seen.reason);
    record.length = Step::of(segment).length(seen.skb.len_from(&seen.headers));
    if seen.is_at_socket() {
        // SAFETY: these are numbers.
        unsafe { clear(&raw mut record.device) };
    } else {
        record.device = seen.skb.device().name();
    }
    (record.novelty, record.is_in_pod) = (seen.novelty, seen.netns != setting!(node_netns));
    record.header_len = seen.headers.copy(segment.payload_at, &mut record.headers);
}
