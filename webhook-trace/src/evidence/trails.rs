//! Joins the packets that one armed agent reports into a trail for each connection.

use crate::model::{ArmedNode, Packet, PacketLine, Point, Side, TapReport, Trail};

const MOST_TRAILS: usize = 512;
const MOST_UNHANDLED: usize = 16;

/// Where a packet was seen.
type Spot = (Point, Option<String>);

pub struct Trails {
    pub node: ArmedNode,
    /// One for each trail.
    notes: Vec<Notes>,
}

#[derive(Default)]
struct Notes {
    /// Where its packets enter the node. They are counted only there.
    entrance: Option<Spot>,
    /// The webhook's socket is in view, and so would show a packet that it takes.
    has_socket: bool,
}

impl Trails {
    pub fn new(first: &TapReport) -> Self {
        let node = ArmedNode {
            from: first.time,
            until: first.time,
            lost: 0,
            is_partial: false,
            trails: Vec::new(),
        };
        let notes = Vec::new();
        Self { node, notes }
    }

    pub fn read(&mut self, line: &PacketLine) {
        match line {
            PacketLine::Packet(packet) => self.add(packet),
            PacketLine::Briefs(_) => {}
            PacketLine::Report(it) => (self.node.until, self.node.lost) = (it.time, it.lost),
        }
    }

    fn add(&mut self, packet: &Packet) {
        let Some(index) = self.find(packet).or_else(|| self.begin(packet)) else {
            self.node.is_partial = true;
            return;
        };
        let (trail, notes) = (&mut self.node.trails[index], &mut self.notes[index]);
        trail.connection = trail.connection.take().or(packet.connection.clone());
        notes.has_socket |= packet.from == Side::Webhook && packet.point == Point::SocketOut;
        // A keep-alive, or an earlier response that is sent again, answers nothing.
        let is_stale = packet.ack.is_some_and(|ack| match notes.entrance {
            Some(_) => ack.wrapping_sub(trail.seq).cast_signed() <= 0,
            None => notes.has_socket,
        });
        if packet.from == Side::Webhook && packet.point != Point::Drop && is_stale {
            return;
        }
        let entrance = &mut notes.entrance;
        let is_under_way = matches!(packet.point, Point::SocketOut | Point::Device);
        if packet.from != Side::Caller || !is_under_way {
            trail.was_handled = true;
            return trail.unhandled.clear();
        }
        // A socket that has closed takes an acknowledgement without a trace.
        if !packet.is_syn && !packet.has_payload {
            return;
        }
        let spot = (packet.point.clone(), packet.device_in_words());
        if entrance.is_none() {
            (trail.seq, trail.is_dial) = (packet.seq, packet.is_syn);
            trail.is_local = packet.point == Point::SocketOut;
            trail.tunnel_source = packet.tunnel.as_ref().map(|(_, source)| *source);
        }
        (trail.webhook, trail.device) = (packet.webhook, spot.1.clone());
        if *entrance.get_or_insert_with(|| spot.clone()) == spot
            && trail.unhandled.len() < MOST_UNHANDLED
        {
            trail.unhandled.push(packet.time);
        }
    }

    /// NAT on the node changes a packet's addresses, and never its sequence number.
    fn find(&self, packet: &Packet) -> Option<usize> {
        let mut trails = self.node.trails.iter();
        trails.rposition(|trail| match (&trail.connection, &packet.connection) {
            (Some(known), Some(new)) => known == new,
            _ => {
                (trail.caller, trail.webhook) == (packet.caller, packet.webhook)
                    || (packet.from == Side::Caller && trail.seq == packet.seq)
            }
        })
    }

    fn begin(&mut self, packet: &Packet) -> Option<usize> {
        let index = Some(self.notes.len()).filter(|len| *len < MOST_TRAILS)?;
        self.notes.push(Notes::default());
        self.node.trails.push(Trail {
            caller: packet.caller,
            webhook: packet.webhook,
            tunnel_source: None,
            connection: None,
            seq: packet.seq,
            is_dial: false,
            is_local: false,
            device: None,
            was_handled: false,
            unhandled: Vec::new(),
        });
        Some(index)
    }
}

#[cfg(test)]
pub mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    /// A SYN. `at` is a point, or else the name of a device.
    pub fn syn(at: &str) -> Packet {
        let is_point = at.starts_with("socket") || at == "drop";
        let packet = json!({
            "time": Timestamp::UNIX_EPOCH, "point": if is_point { at } else { "device" }, "from": "caller",
            "backend": "shop/webhook:443", "caller": "10.0.0.1:40000", "webhook": "10.1.0.2:9443", "pod": "webhook-a",
            "connection": "00000007", "seq": 7, "is_syn": true, "has_payload": false,
            "device": (!is_point).then_some(at), "is_in_pod": false, "length": 60, "headers": "",
        });
        serde_json::from_value(packet).unwrap()
    }

    fn trails(packets: impl IntoIterator<Item = Packet>) -> ArmedNode {
        let first = json!({"node": "a", "time": Timestamp::UNIX_EPOCH, "lost": 0});
        let mut trails = Trails::new(&serde_json::from_value(first).unwrap());
        packets.into_iter().for_each(|packet| trails.add(&packet));
        trails.node
    }

    #[test]
    fn a_packet_counts_once_until_a_socket_a_drop_or_a_reply_follows() {
        let twice = || ["eth0", "vxlan0", "eth0", "vxlan0"].map(syn).to_vec();
        let trail = &trails(twice()).trails[0];
        assert_eq!(trail.unhandled.len(), 2);
        assert_eq!(trail.device.as_deref(), Some("vxlan0"));
        let reply = Packet {
            from: Side::Webhook,
            ..syn("veth1")
        };
        for end in [syn("socket_in"), syn("drop"), reply] {
            let trails = trails([twice(), vec![end]].concat()).trails;
            assert!(matches!(&trails[..], [it] if it.was_handled && it.unhandled.is_empty()));
        }
    }

    #[test]
    fn data_is_followed_through_nat_on_the_node() {
        let data = |at, caller: &str, connection: Option<&str>| Packet {
            is_syn: false,
            has_payload: true,
            caller: caller.parse().unwrap(),
            connection: connection.map(str::to_owned),
            ..syn(at)
        };
        let packets = [
            data("eth0", "10.0.0.1:40000", None),
            data("socket_in", "10.1.0.1:5", Some("00000001")),
        ];
        assert!(matches!(&trails(packets).trails[..], [it] if it.was_handled));
    }

    #[test]
    fn only_a_packet_that_acknowledges_the_request_answers_it() {
        let request = || Packet {
            is_syn: false,
            has_payload: true,
            ..syn("eth0")
        };
        let reply = |at, ack| Packet {
            from: Side::Webhook,
            ack: Some(ack),
            ..syn(at)
        };
        for (packets, is_handled) in [
            (
                [reply("socket_out", 7), reply("veth1", 7), request()],
                false,
            ),
            (
                [request(), reply("socket_out", 7), reply("veth1", 7)],
                false,
            ),
            ([request(), request(), reply("veth1", 8)], true),
            // A sandbox has no socket to be seen, and its next reply may go unreported.
            ([reply("veth1", 7), request(), request()], true),
        ] {
            assert_eq!(trails(packets).trails[0].was_handled, is_handled);
        }
    }

    #[test]
    fn says_when_connections_are_left_out() {
        let dials = (0..=MOST_TRAILS).map(|n| Packet {
            connection: Some(n.to_string()),
            ..syn("eth0")
        });
        let node = trails(dials);
        assert!(node.is_partial && node.trails.len() == MOST_TRAILS);
    }
}
