//! Puts a tap's record into words.

use base64::{Engine, engine::general_purpose::STANDARD};
use webhook_trace_common::{
    address::Address,
    packet::Segment,
    tap::{self, PacketRecord, Series},
};

use crate::{
    agent::{observation::tunnel_kind, watchlist::Watched},
    model::{Packet, Point},
    sensor::{Clock, DropReasons},
};

/// Whose an armed address is.
pub(super) struct Label {
    backend: String,
    pod: Option<String>,
}

pub(super) fn labels(watched: &Watched) -> impl Iterator<Item = (Address, Label)> {
    let services = watched.service_addresses.iter().map(|at| (*at, None));
    let endpoints = watched.endpoints().map(|known| &known.endpoint);
    let all = services.chain(endpoints.map(|at| (at.address, at.pod.clone())));
    all.map(|(address, pod)| {
        let backend = watched.identity.name.to_string();
        (address.into(), Label { backend, pod })
    })
}

/// `None` if its headers were too long to be kept.
pub(super) fn describe(
    record: &PacketRecord,
    label: &Label,
    clock: &Clock,
    reasons: &DropReasons,
    with_headers: bool,
) -> Option<Packet> {
    let headers = record.headers()?;
    let (mut segment, mut outer) = (Segment::default(), Segment::default());
    outer.read(&headers);
    if !segment.read_tunnelled(&headers) {
        return None;
    }
    let point = match record.point {
        tap::Point::SocketIn => Point::SocketIn,
        tap::Point::SocketOut => Point::SocketOut,
        tap::Point::Device => Point::Device,
        tap::Point::Drop => Point::Drop,
    };
    let device = bytemuck::bytes_of(&record.device)
        .split(|byte| *byte == 0)
        .next();
    let device = device.filter(|name| !name.is_empty());
    Some(Packet {
        time: clock.at(record.time),
        point,
        from: record.from.into(),
        backend: label.backend.clone(),
        caller: record.caller.to_socket_addr()?,
        webhook: record.webhook.to_socket_addr()?,
        pod: label.pod.clone(),
        connection: (record.connection != 0).then(|| format!("{:08x}", record.connection)),
        seq: segment.seq,
        ack: (!segment.has(Segment::SYN | Segment::FIN | Segment::RST)).then_some(segment.ack),
        is_syn: segment.is_syn(),
        has_payload: record.length > segment.payload_at,
        tunnel: tunnel_kind(record.tunnel).map(|kind| (kind, outer.source.ip_addr())),
        device: device.map(|name| String::from_utf8_lossy(name).into_owned()),
        is_in_pod: record.is_in_pod,
        drop_reason: (record.drop_reason != 0).then(|| reasons.name(record.drop_reason)),
        length: record.length,
        cell: (with_headers && record.series != Series::NONE).then(|| record.series.cell()),
        headers: STANDARD.encode(if with_headers { headers } else { &[] }),
    })
}
