//! Gives each packet its connection and its pod. One point rarely knows both.

use std::{collections::HashMap, net::SocketAddr};

use crate::model::{Packet, Side};

#[derive(Default)]
pub struct Names {
    /// By the caller's address, in each form that NAT gives it, and by backend.
    connections: HashMap<(SocketAddr, String), String>,
    /// By the sequence number of a caller's packet, which NAT keeps.
    by_seq: HashMap<u32, String>,
    /// By connection.
    pods: HashMap<String, String>,
}

impl Names {
    /// Call for packets ahead of those that are named: a device sees a packet before its socket does.
    pub fn learn(&mut self, packet: &Packet) {
        let is_callers = packet.from == Side::Caller;
        let by_seq = self.by_seq.get(&packet.seq).filter(|_| is_callers);
        let Some(connection) = packet.connection.as_ref().or(by_seq).cloned() else {
            return;
        };
        if is_callers && packet.connection.is_some() {
            self.by_seq.insert(packet.seq, connection.clone());
        }
        if let Some(pod) = &packet.pod {
            self.pods.insert(connection.clone(), pod.clone());
        }
        let key = (packet.caller, packet.backend.clone());
        self.connections.insert(key, connection);
    }

    pub fn complete(&mut self, packet: &mut Packet) {
        self.learn(packet);
        let known = self
            .connections
            .get(&(packet.caller, packet.backend.clone()));
        packet.connection = packet.connection.take().or(known.cloned());
        let pod = packet.connection.as_ref().and_then(|it| self.pods.get(it));
        packet.pod = packet.pod.take().or(pod.cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::trails::tests::syn;

    #[test]
    fn a_packet_takes_what_other_points_know_of_it() {
        let from_pod = Packet {
            pod: None,
            ..syn("socket_out")
        };
        let masqueraded = Packet {
            caller: "10.0.0.9:5".parse().unwrap(),
            connection: None,
            ..syn("eth0")
        };
        let reply = Packet {
            from: Side::Webhook,
            seq: 1,
            ..masqueraded.clone()
        };
        let (mut names, mut packets) = (Names::default(), [from_pod, masqueraded, reply]);
        for packet in &packets {
            names.learn(packet);
        }
        for packet in &mut packets {
            names.complete(packet);
            let found = (packet.connection.as_deref(), packet.pod.as_deref());
            assert_eq!(found, (Some("00000007"), Some("webhook-a")));
        }
    }
}
