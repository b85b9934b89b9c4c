//! The pcapng file: three interfaces for each node, and a comment on each packet.

use std::{borrow::Cow, io::Write, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgBlock, PcapNgWriteError, PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{
                InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
            },
            opt_common::CommonOption,
        },
    },
};

use crate::{
    model::{Packet, Point},
    text::escape,
};

/// The interfaces of each node.
const PLACES: [(&str, &str); 3] = [
    ("socket", "as a socket sent or received it"),
    ("device", "as a network device received it"),
    ("drop", "as the kernel discarded it"),
];
/// libpcap reads a file only if all its interfaces have the same.
const SNAP_LENGTH: u32 = 512;

pub struct Source {
    pub node: String,
    /// How many packets the file has of each of its places.
    written: [u64; 3],
}

impl Source {
    pub fn by_place(&self) -> String {
        let [socket, device, drop] = self.written;
        format!("{socket} at sockets, {device} at devices, {drop} dropped")
    }
}

pub struct File<W: Write> {
    writer: PcapNgWriter<W>,
    pub sources: Vec<Source>,
}

impl<W: Write> File<W> {
    pub fn begin(out: W, nodes: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut file = Self {
            writer: PcapNgWriter::new(out).map_err(plain)?,
            sources: Vec::new(),
        };
        for node in nodes {
            for (place, meaning) in PLACES {
                file.write(InterfaceDescriptionBlock {
                    linktype: DataLink::LINUX_SLL,
                    snaplen: SNAP_LENGTH,
                    options: vec![
                        InterfaceDescriptionOption::IfName(text(&format!("{node}/{place}"))),
                        InterfaceDescriptionOption::IfDescription(text(&format!(
                            "On {node}, {meaning}"
                        ))),
                        InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
                    ],
                })?;
            }
            let written = [0; 3];
            file.sources.push(Source { node, written });
        }
        Ok(file)
    }

    pub fn add(&mut self, source: usize, packet: &Packet) -> Result<()> {
        let place = match packet.point {
            Point::SocketIn | Point::SocketOut => 0,
            Point::Drop => 2,
            _ => 1,
        };
        let headers = STANDARD.decode(&packet.headers);
        let headers = headers.context("an agent sent damaged headers")?;
        let link = link_header(packet, &headers);
        let comment = comment(&self.sources[source].node, packet);
        let since_epoch = packet.time.duration_since(Timestamp::UNIX_EPOCH);
        self.write(EnhancedPacketBlock {
            interface_id: (source * PLACES.len() + place).try_into()?,
            timestamp: Duration::try_from(since_epoch).unwrap_or_default(),
            original_len: packet.length.saturating_add(link.len().try_into()?),
            data: [link, headers].concat().into(),
            options: vec![EnhancedPacketOption::Common(CommonOption::Comment(text(
                &comment,
            )))],
        })?;
        self.sources[source].written[place] += 1;
        Ok(())
    }

    pub fn packets(&self) -> u64 {
        self.sources.iter().flat_map(|it| it.written).sum()
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.writer.get_mut().flush()?)
    }

    fn write<'a>(&mut self, block: impl PcapNgBlock<'a>) -> Result<()> {
        self.writer.write_pcapng_block(block).map_err(plain)?;
        Ok(())
    }
}

/// Linux's "cooked" header, as `tcpdump -i any` writes it. Raw IP would need none, but libpcap 1.10
/// refuses that type on a second interface.
fn link_header(packet: &Packet, headers: &[u8]) -> Vec<u8> {
    const NO_HARDWARE: u16 = 0xfffe;
    let direction = if packet.point == Point::SocketOut {
        4
    } else {
        0
    };
    let is_v4 = headers.first().is_some_and(|first| first >> 4 == 4);
    let protocol = if is_v4 { 0x0800 } else { 0x86dd };
    let words = [direction, NO_HARDWARE, 0, 0, 0, 0, 0, protocol];
    words.into_iter().flat_map(u16::to_be_bytes).collect()
}

/// The library's own words hide a closed pipe and a full disk.
fn plain(error: PcapNgWriteError) -> anyhow::Error {
    match error {
        PcapNgWriteError::Io(error) => error.into(),
        other => other.into(),
    }
}

/// An option's length has 16 bits.
fn text(text: &str) -> Cow<'static, str> {
    escape(text).chars().take(4096).collect()
}

fn comment(node: &str, packet: &Packet) -> String {
    let device = packet.device_in_words().map(|it| format!(" at {it}"));
    let device = device.unwrap_or_default();
    let fate = match (&packet.point, &packet.drop_reason) {
        (Point::SocketOut, _) => "sent by its socket".to_owned(),
        (Point::SocketIn, _) => "received by its socket".to_owned(),
        (Point::Drop, Some(reason)) => format!("dropped{device}: {reason}"),
        (Point::Drop, None) => format!("dropped{device}, and the kernel gives no reason"),
        _ => format!("arrived{device}"),
    };
    format!(
        "backend {}, pod {}, connection {}: on {node}, {fate}",
        packet.backend,
        packet.pod.as_deref().unwrap_or("unknown"),
        packet.connection.as_deref().unwrap_or("unknown")
    )
}
