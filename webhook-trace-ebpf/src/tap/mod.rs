//! Reports the headers of an armed address's packets.
//!
//! Most packets are routine, and their series' cell says all that there is to decide. Only the
//! others are looked at closely.

mod ring;
mod sighting;

use core::{hint::black_box, mem::MaybeUninit};

use aya_ebpf::bindings::__sk_buff;
use webhook_trace_common::{
    packet::{Bytes, Glimpse, Segment},
    tap::{BRIEF_HEADER_BYTES, BriefRecord, Novelty, Point, Series, Step, Work},
};

use crate::{
    kernel::{Argument, Headers, cleared},
    maps::{TAP_EPOCH, TAP_PROGRESS, filter},
    socket_packet::Packet,
};

#[inline(always)]
fn epoch() -> Option<u64> {
    TAP_EPOCH.get(0).copied().filter(|epoch| *epoch != 0)
}

#[inline(always)]
pub fn is_armed() -> bool {
    epoch().is_some()
}

#[inline(always)]
pub fn at_device(argument: Argument, headers: Headers) {
    let mut glimpse = MaybeUninit::uninit();
    let glimpse = headers.glimpse(&mut glimpse);
    if filter().may_concern(glimpse) {
        follow_at_device(argument, glimpse);
    }
}

/// Apart, so that an unrelated packet does not pay for its stack and registers.
#[inline(never)]
fn follow_at_device(argument: Argument, glimpse: &Glimpse) -> Option<()> {
    let headers = argument.arriving_headers()?;
    let step = plain_step(glimpse, headers.size()).or_else(|| unusual_step(headers))?;
    let series = step.series(epoch()?, argument.device_id());
    match sort(series, &step)? {
        Work::Brief => {
            let length = step.length(argument.skb_len());
            brief(series, length, |into| headers.copy(step.header_len, into));
        }
        Work::Full(novelty) => sighting::at_device(argument, series, novelty),
    }
    Some(())
}

#[inline(always)]
pub fn at_drop(argument: Argument, reason: u32) {
    if filter().may_concern(argument.headers().glimpse(&mut MaybeUninit::uninit())) {
        sighting::at_drop(argument, reason);
    }
}

#[inline(always)]
pub fn at_socket(packet: Packet, segment: &Segment, inbound: bool) {
    if is_armed() {
        // SAFETY: the pointers come from a reference and from the context.
        black_box(unsafe { wt_tap_socket(packet.0, segment, inbound.into()) });
    }
}

/// Global, because the verifier would otherwise follow each of its ways through the tracing.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn wt_tap_socket(
    skb: *mut __sk_buff,
    segment: *const Segment,
    inbound: u32,
) -> i32 {
    // SAFETY: the verifier allows only null or a whole value.
    if let Some(segment) = unsafe { segment.as_ref() } {
        follow_at_socket(Packet(skb), segment, inbound != 0);
    }
    black_box(0)
}

#[inline(always)]
fn follow_at_socket(packet: Packet, segment: &Segment, inbound: bool) -> Option<()> {
    let epoch = epoch().filter(|_| is_watched(segment))?;
    let point = if inbound {
        Point::SocketIn
    } else {
        Point::SocketOut
    };
    let step = Step::of(segment);
    let series = step.series(epoch, point as u64);
    match sort(series, &step)? {
        Work::Brief => {
            let length = step.length(packet.size());
            brief(series, length, |into| packet.copy(step.header_len, into));
        }
        Work::Full(novelty) => sighting::at_socket(packet, point, series, novelty),
    }
    Some(())
}

#[inline(always)]
fn is_watched(segment: &Segment) -> bool {
    filter().has_address(&segment.destination) || filter().has_address(&segment.source)
}

#[inline(always)]
fn plain_step(glimpse: &Glimpse, size: u32) -> Option<Step> {
    let mut segment = Segment::default();
    (segment.read_plain(glimpse, size)).then(|| Step::of(&segment))
}

/// Of a packet in a tunnel, or with IP options.
#[inline(always)]
fn unusual_step(headers: Headers) -> Option<Step> {
    let mut segment = MaybeUninit::uninit();
    // SAFETY: a segment is made of numbers, and zero is no tunnel.
    let segment: &mut Segment = unsafe { cleared(&mut segment) };
    (segment.read_tunnelled(&headers) && is_watched(segment)).then(|| Step::of(segment))
}

#[inline(always)]
fn sort(series: Series, step: &Step) -> Option<Work> {
    // SAFETY: array elements live as long as the map. A race makes one packet more notable.
    let progress = unsafe { &mut *TAP_PROGRESS.get_ptr_mut(series.cell())? };
    progress.sort(series, step)
}

#[inline(always)]
fn brief(series: Series, length: u32, copy: impl FnOnce(&mut [u8; BRIEF_HEADER_BYTES]) -> u32) {
    ring::send(Novelty::Routine, |record: &mut BriefRecord, time| {
        (record.time, record.series, record.length) = (time, series, length);
        record.header_len = copy(&mut record.headers);
    });
}
