//! Scripts a TCP connection, and plays it to an observer.

use webhook_trace_common::{
    outcome::{Outcome, Side},
    packet::Segment,
};

use crate::observer::Observer;

/// Close to wrapping around, on purpose.
const INITIAL_SEQ: [u32; 2] = [u32::MAX - 700, 7_000];

#[derive(Clone, Debug)]
pub struct Packet {
    pub from: Side,
    pub seq: u32,
    pub ack: u32,
    pub flags: u32,
    pub payload: Vec<u8>,
    /// Milliseconds since the dial.
    pub at: u64,
}

impl Packet {
    pub fn bytes(&self) -> Vec<u8> {
        let len = u16::try_from(40 + self.payload.len())
            .unwrap()
            .to_be_bytes();
        let ip = [
            0x45, 0, len[0], len[1], 0, 0, 0x40, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2,
        ];
        let rest = [0x50, self.flags.try_into().unwrap(), 0, 0, 0, 0, 0, 0];
        [
            &ip[..],
            &[0xc0, 0, 0x24, 0xe3],
            &self.seq.to_be_bytes(),
            &self.ack.to_be_bytes(),
            &rest,
            &self.payload,
        ]
        .concat()
    }

    /// Cuts it in two, and returns the second part.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            payload: self.payload.split_off(at),
            seq: self.seq.wrapping_add(at.try_into().unwrap()),
            ..self.clone()
        }
    }

    pub fn segment(&self) -> Segment {
        let mut segment = Segment::default();
        assert!(segment.read(&self.bytes().as_slice()));
        segment
    }
}

#[derive(Clone, Debug)]
pub struct Wire {
    pub packets: Vec<Packet>,
    next: [u32; 2],
    now: u64,
}

impl Wire {
    /// Begins with TCP's handshake: three packets.
    pub fn connected() -> Self {
        let wire = Self {
            packets: Vec::new(),
            next: INITIAL_SEQ,
            now: 0,
        };
        wire.packet(Side::Caller, Segment::SYN, &[])
            .packet(Side::Webhook, Segment::SYN | Segment::ACK, &[])
            .packet(Side::Caller, Segment::ACK, &[])
    }

    pub fn packet(mut self, from: Side, flags: u32, payload: &[u8]) -> Self {
        let seq = self.next[from as usize];
        let len = u32::try_from(payload.len()).unwrap()
            + u32::from(flags & (Segment::SYN | Segment::FIN) != 0);
        self.next[from as usize] = seq.wrapping_add(len);
        self.packets.push(Packet {
            from,
            seq,
            ack: self.next[from.peer() as usize],
            flags,
            payload: payload.to_vec(),
            at: self.now,
        });
        self
    }

    /// Data, and the acknowledgement of it.
    pub fn send(self, from: Side, payload: &[u8]) -> Self {
        self.packet(from, Segment::ACK, payload)
            .packet(from.peer(), Segment::ACK, &[])
    }

    /// An encrypted record of that length.
    pub fn record(self, from: Side, len: u16) -> Self {
        self.send(from, &sealed(len))
    }

    pub fn wait(mut self, millis: u64) -> Self {
        self.now += millis;
        self
    }

    pub fn fin(self, from: Side) -> Self {
        self.packet(from, Segment::FIN | Segment::ACK, &[])
    }

    pub fn reset(self, from: Side) -> Self {
        self.packet(from, Segment::RST | Segment::ACK, &[])
    }

    /// As the API server ends a connection.
    pub fn caller_leaves(self) -> Self {
        self.record(Side::Caller, 19).fin(Side::Caller)
    }

    /// What both sides report, which must be the same, and with nothing missed.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let [caller, webhook] = Side::ALL.map(|side| play(side, &self.packets).published);
        assert_eq!(caller.outcomes, webhook.outcomes, "the sides disagree");
        assert_eq!((caller.losses, webhook.losses), (vec![], vec![]));
        caller.outcomes
    }
}

pub fn sealed(len: u16) -> Vec<u8> {
    [&[23, 3, 3][..], &len.to_be_bytes(), &vec![0xa5; len.into()]].concat()
}

/// Plays the packets, and then lets every timeout run out.
pub fn play(side: Side, packets: &[Packet]) -> Observer {
    play_to(Observer::new(side), packets)
}

pub fn play_to(mut observer: Observer, packets: &[Packet]) -> Observer {
    let mut now = 0;
    for packet in packets {
        observer.wait(packet.at - now);
        now = packet.at;
        observer.packet(packet.from, &packet.bytes());
    }
    observer.wait(60_000);
    observer
}
