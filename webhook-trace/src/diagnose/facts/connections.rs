//! Joins what the two sides saw of each failed connection.

use std::{collections::HashMap, net::IpAddr};

use jiff::Timestamp;

use crate::model::{CallerKind, Endpoint, Event, Outcome, Side, Stage, Symptom, Transfer};

/// The failures that either side reported of one connection. There is at least one.
#[derive(Clone, Debug)]
pub struct Connection<'a> {
    events: Vec<&'a Event>,
}

/// `events` are one backend's failures. Clocks play no part: the nodes' may be far apart.
pub fn join<'a>(events: &[&'a Event]) -> Vec<Connection<'a>> {
    let mut connections = Vec::<Connection>::new();
    // A dial that failed may yet succeed, and a request on it then fails for reasons of its own.
    let mut by_key = HashMap::<(&str, bool), Vec<usize>>::new();
    for &event in events {
        let namesakes = by_key
            .entry((&event.connection, event.stage == Stage::Request))
            .or_default();
        let mut latest = namesakes.iter().rev().take(8).copied();
        if let Some(index) = latest.find(|&index| connections[index].admits(event)) {
            connections[index].events.push(event);
        } else {
            namesakes.push(connections.len());
            connections.push(Connection {
                events: vec![event],
            });
        }
    }
    connections
}

impl<'a> Connection<'a> {
    /// Identifiers collide, and dials that sent nothing all have the same.
    fn admits(&self, new: &Event) -> bool {
        self.events.iter().all(|held| {
            let same_endpoint = match (&held.endpoint, &new.endpoint) {
                (Some(held), Some(new)) => held.address == new.address,
                _ => true,
            };
            let same_socket =
                held.caller.address == new.caller.address && held.outcome != new.outcome;
            same_endpoint && (held.side != new.side || same_socket)
        })
    }

    pub fn id(&self) -> &'a str {
        &self.events[0].connection
    }

    pub fn events(&self) -> impl Iterator<Item = &'a Event> {
        self.events.iter().copied()
    }

    /// How it ended on `side`. A dropped packet is only the prelude to that.
    pub fn on(&self, side: &Side) -> Option<&'a Event> {
        let events = self.events().filter(|event| event.side == *side);
        events.max_by_key(|event| (event.outcome != Outcome::PacketDropped, event.time))
    }

    pub fn saw(&self, side: &Side, outcome: &Outcome) -> bool {
        self.events()
            .any(|event| event.side == *side && event.outcome == *outcome)
    }

    /// The event in which the kernel on `side` discarded one of its packets.
    pub fn discard(&self, side: &Side) -> Option<&'a Event> {
        self.events()
            .filter(|event| event.side == *side)
            .find(|event| match event.outcome {
                Outcome::SynDropped | Outcome::PacketDropped => true,
                Outcome::Refused | Outcome::Unreachable => {
                    *side == Side::Caller && event.drop_reason.is_some()
                }
                _ => false,
            })
    }

    /// The caller's account where there is one.
    pub fn main(&self) -> &'a Event {
        self.on(&Side::Caller)
            .or_else(|| self.on(&Side::Webhook))
            .unwrap_or(self.events[0])
    }

    pub fn began(&self) -> Timestamp {
        self.main().began()
    }

    pub fn ended(&self) -> Timestamp {
        self.main().time
    }

    pub fn caller(&self) -> &'a CallerKind {
        let mut kinds = self.events().map(|event| &event.caller.kind);
        let main = &self.main().caller.kind;
        if *main == CallerKind::Unknown {
            kinds.find(|&kind| kind != main).unwrap_or(main)
        } else {
            main
        }
    }

    /// The address that a firewall between the two sees.
    pub fn source(&self) -> Option<IpAddr> {
        let caller = &self.on(&Side::Webhook).unwrap_or(self.main()).caller;
        caller
            .translated_address
            .or(caller.address)
            .map(|address| address.ip())
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        let known = self.events().filter_map(|event| event.endpoint.as_ref());
        known
            .max_by_key(|endpoint| endpoint.pod.is_some())
            .map(|endpoint| Endpoint {
                pod: endpoint.pod.clone(),
                node: endpoint.node.clone(),
                ..Endpoint::bare(endpoint.address)
            })
    }

    pub fn symptom(&self) -> Symptom {
        match &self.main().outcome {
            Outcome::TlsAlert if self.events().any(demands_client_certificate) => {
                Symptom::ClientCertRequired
            }
            outcome => symptom_of(outcome),
        }
    }

    /// Each direction as each side saw it, with the side that sends.
    pub fn transfers(&self) -> impl Iterator<Item = (&'a Event, Side, Transfer)> {
        self.events().flat_map(|event| {
            let both = [
                (Side::Caller, event.detail.from_caller),
                (Side::Webhook, event.detail.from_webhook),
            ];
            both.into_iter()
                .filter_map(move |(sender, transfer)| Some((event, sender, transfer?)))
        })
    }

    /// Whether large segments were lost while small ones passed.
    pub fn loses_large_segments(&self) -> bool {
        let any = |test: fn(Transfer) -> bool| self.transfers().any(|(.., it)| test(it));
        // A path that is cut altogether also leaves large segments stuck. A handshake has just
        // shown that small packets pass, and so has a request that the webhook's side saw end.
        let small_ones_pass = self.symptom() == Symptom::TlsTimeout
            || (self.on(&Side::Caller).is_some() && self.on(&Side::Webhook).is_some());
        matches!(
            self.symptom(),
            Symptom::TlsTimeout | Symptom::RequestUnacked | Symptom::RequestTimeout
        ) && (any(|transfer| transfer.gap) || (any(is_stuck) && small_ones_pass))
    }

    /// Whether either node's kernel discarded one of its packets.
    pub fn any_discard(&self) -> Option<&'a Event> {
        self.discard(&Side::Webhook)
            .or_else(|| self.discard(&Side::Caller))
    }
}

pub fn is_stuck(transfer: Transfer) -> bool {
    /// No MTU in use stops a segment below this.
    const LARGE_SEGMENT: u32 = 1000;
    transfer.unacked_bytes > 0 && transfer.largest_retransmit_bytes >= LARGE_SEGMENT
}

pub fn symptom_of(outcome: &Outcome) -> Symptom {
    match outcome {
        Outcome::Refused => Symptom::Refused,
        Outcome::Unreachable => Symptom::Unreachable,
        Outcome::SynTimeout | Outcome::SynIgnored | Outcome::SynackTimeout => Symptom::DialTimeout,
        Outcome::SynDropped | Outcome::PacketDropped => Symptom::Discarded,
        Outcome::TlsReset | Outcome::TlsEof => Symptom::TlsInterrupted,
        Outcome::TlsTimeout => Symptom::TlsTimeout,
        Outcome::TlsCertRejected => Symptom::CertRejected,
        Outcome::TlsAlert => Symptom::TlsIncompatible,
        Outcome::NotTls => Symptom::NotTls,
        Outcome::RequestTimeout => Symptom::RequestTimeout,
        Outcome::RequestAborted => Symptom::RequestAborted,
        Outcome::RequestUnacked => Symptom::RequestUnacked,
        _ => Symptom::Other,
    }
}

/// The kernel's reasons for a drop, by what would cure it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropKind {
    /// There was nowhere to send the packet.
    DeadEnd,
    NoSocket,
    Checksum,
    ReversePath,
    NotForwarding,
    TooBig,
    Overload,
    Ipsec,
    /// netfilter, which also discards what does not fit into the conntrack table.
    Firewall,
    /// A network plugin's own program or switch.
    Plugin,
    Unspecified,
    Other,
}

impl DropKind {
    pub fn of(event: &Event) -> Self {
        match event.drop_reason.as_deref().unwrap_or("NOT_SPECIFIED") {
            "NOT_SPECIFIED" => Self::Unspecified,
            "NETFILTER_DROP" => Self::Firewall,
            "NO_SOCKET" => Self::NoSocket,
            "IP_RPFILTER" => Self::ReversePath,
            "IP_INADDRERRORS" => Self::NotForwarding,
            "PKT_TOO_BIG" => Self::TooBig,
            "XFRM_POLICY" => Self::Ipsec,
            "DEV_READY" | "NO_TX_TARGET" => Self::DeadEnd,
            "CPU_BACKLOG" | "FULL_RING" | "NOMEM" | "PROTO_MEM" | "SOCKET_BACKLOG"
            | "SOCKET_RCVBUFF" | "PFMEMALLOC" => Self::Overload,
            "TC_INGRESS" | "TC_EGRESS" | "XDP" | "BPF_CGROUP_EGRESS" => Self::Plugin,
            reason if reason.ends_with("_CSUM") => Self::Checksum,
            reason if reason.starts_with("NEIGH_") || reason.ends_with("NOROUTES") => Self::DeadEnd,
            reason if reason.starts_with("QDISC_") || reason.starts_with("FQ_") => Self::Overload,
            reason if reason.starts_with("OVS_") => Self::Plugin,
            _ => Self::Other,
        }
    }
}

fn demands_client_certificate(event: &Event) -> bool {
    const HANDSHAKE_FAILURE: u8 = 40;
    /// The alert's own seven bytes. A server with no cipher in common sends nothing before it.
    const BARE_ALERT: u32 = 7;
    let detail = &event.detail;
    let followed_certificate = detail
        .from_webhook
        .is_some_and(|sent| sent.bytes > BARE_ALERT);
    detail.alert_from != Some(Side::Caller)
        && match detail.alert {
            Some(HANDSHAKE_FAILURE) => followed_certificate,
            Some(code) => matches!(code, 42 | 48 | 116),
            None => detail.client_cert_requested,
        }
}
