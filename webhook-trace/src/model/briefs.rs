//! Routine packets, in a form that costs the agent little to write.

use std::{collections::HashMap, fmt::Write};

use anyhow::{Context, Result, ensure};
use base64::{
    Engine,
    engine::{
        Simd,
        general_purpose::{PAD, STANDARD},
    },
};
use bytes::{BufMut, BytesMut};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, de};
use webhook_trace_common::packet::Segment;

use super::Packet;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Briefs {
    pub time: Timestamp,
    /// What [`Briefs::append`] has written.
    #[serde(deserialize_with = "from_base64")]
    packets: Vec<u8>,
}

fn from_base64<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    (STANDARD.decode(String::deserialize(deserializer)?)).map_err(de::Error::custom)
}

impl Briefs {
    /// Adds a packet that came `nanos` after `time`, and neither opens nor closes its connection.
    pub fn append(&mut self, cell: u32, nanos: i64, length: u32, headers: &[u8]) {
        let header_len = u16::try_from(headers.len()).unwrap_or(u16::MAX);
        self.packets.extend_from_slice(&cell.to_le_bytes());
        self.packets.extend_from_slice(&nanos.to_le_bytes());
        self.packets.extend_from_slice(&length.to_le_bytes());
        self.packets.extend_from_slice(&header_len.to_le_bytes());
        self.packets
            .extend_from_slice(&headers[..header_len.into()]);
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// In Base64.
    pub fn len(&self) -> usize {
        self.packets.len().div_ceil(3) * 4
    }

    /// Writes their line, if there are any. A JSON library would search it for characters to escape.
    pub fn move_to(&mut self, lines: &mut BytesMut) {
        if self.is_empty() {
            return;
        }
        let _ = write!(lines, r#"{{"briefs":{{"time":"{}","packets":""#, self.time);
        let start = lines.len();
        lines.put_bytes(0, self.len());
        let _ = Simd::standard(PAD).encode_slice(&self.packets, &mut lines[start..]);
        lines.put_slice(b"\"}}\n");
        self.packets.clear();
    }

    /// `latest` has the last whole packet of each cell.
    pub fn packets(&self, latest: &HashMap<u32, Packet>) -> Result<Vec<Packet>> {
        let (mut rest, mut packets) = (self.packets.as_slice(), Vec::new());
        while !rest.is_empty() {
            let like = latest.get(&u32::from_le_bytes(take(&mut rest)?));
            packets.push(self.next(
                like.context("a packet is of no known connection")?,
                &mut rest,
            )?);
        }
        Ok(packets)
    }

    fn next(&self, like: &Packet, rest: &mut &[u8]) -> Result<Packet> {
        let nanos = i64::from_le_bytes(take(rest)?);
        let length = u32::from_le_bytes(take(rest)?);
        let header_len = usize::from(u16::from_le_bytes(take(rest)?));
        let headers = rest.split_off(..header_len).context(CUT_SHORT)?;
        let mut segment = Segment::default();
        ensure!(segment.read_tunnelled(&headers), "a packet is not TCP");
        Ok(Packet {
            time: self.time.checked_add(SignedDuration::from_nanos(nanos))?,
            seq: segment.seq,
            ack: Some(segment.ack),
            is_syn: false,
            has_payload: length > segment.payload_at,
            length,
            headers: STANDARD.encode(headers),
            ..like.clone()
        })
    }
}

const CUT_SHORT: &str = "a packet is cut short";

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    Ok(rest.split_off(..N).context(CUT_SHORT)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{evidence::trails::tests::syn, model::PacketLine};

    fn headers(seq: u8) -> [u8; 40] {
        let mut headers = [0; 40];
        (headers[0], headers[9], headers[27], headers[32]) = (0x45, 6, seq, 0x50);
        headers
    }

    #[test]
    fn each_packet_comes_back_with_its_own_place_time_length_and_headers() {
        let latest = HashMap::from([(1, syn("eth0")), (2, syn("veth1"))]);
        let (mut briefs, mut line) = (Briefs::default(), BytesMut::new());
        briefs.append(1, 1_500, 1_040, &headers(8));
        // Another processor's packet may be a little older than the first.
        briefs.append(2, -20, 40, &headers(9));
        briefs.move_to(&mut line);
        let PacketLine::Briefs(sent) = serde_json::from_slice(&line).unwrap() else {
            panic!("{line:?}");
        };
        let packets = sent.packets(&latest).unwrap();
        let told = |it: &Packet| (it.time.as_nanosecond(), it.seq, it.length, it.has_payload);
        assert_eq!(
            packets.iter().map(told).collect::<Vec<_>>(),
            [(1_500, 8, 1_040, true), (-20, 9, 40, false)]
        );
        assert_eq!(packets[1].headers, STANDARD.encode(headers(9)));
        assert_eq!(packets[1].device.as_deref(), Some("veth1"));
        assert!(!packets[1].is_syn && briefs.is_empty());
    }

    #[test]
    fn damage_is_an_error() {
        let (latest, mut briefs) = (HashMap::from([(1, syn("eth0"))]), Briefs::default());
        briefs.append(1, 0, 40, &headers(8));
        assert!(briefs.packets(&HashMap::new()).is_err());
        for len in (1..briefs.packets.len()).rev() {
            briefs.packets.truncate(len);
            assert!(briefs.packets(&latest).is_err());
        }
    }
}
