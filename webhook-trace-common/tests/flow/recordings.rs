//! Exchanges recorded from a real TLS client and server, and what each must give.

use std::{io::Write, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
    SupportedProtocolVersion,
    crypto::{CryptoProvider, GetRandomFailed, SecureRandom},
    pki_types::PrivatePkcs8KeyDer,
    server::WebPkiClientVerifier,
    version::{TLS12, TLS13},
};
use webhook_trace_common::{
    outcome::{
        Outcome::{self, *},
        Side::{self, Caller, Webhook},
    },
    packet::Segment,
    tls::hello::name_hash,
};

use crate::{observer::Observer, wire::Wire};

const NAME: &str = "hook.team.svc";

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Healthy,
    Untrusted,
    DemandsCertificate,
}

/// rustls shuffles a hello's extensions, and every run must record the same order.
#[derive(Debug)]
struct NoChance;

impl SecureRandom for NoChance {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        bytes.fill(0x5a);
        Ok(())
    }
}

pub struct Recorder {
    ends: [Connection; 2],
    pub wire: Wire,
}

impl Recorder {
    pub fn new(version: &'static SupportedProtocolVersion, setup: Setup) -> Self {
        // Its signatures have one length, so that every run records the same shapes.
        let certify = || {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
            let certificate = rcgen::CertificateParams::new([NAME.to_owned()])
                .unwrap()
                .self_signed(&key)
                .unwrap();
            (
                certificate.der().clone(),
                PrivatePkcs8KeyDer::from(key.serialize_der()),
            )
        };
        let (certificate, key) = certify();
        let mut roots = RootCertStore::empty();
        roots
            .add(if setup == Setup::Untrusted {
                certify().0
            } else {
                certificate.clone()
            })
            .unwrap();
        #[expect(deprecated, reason = "the provider that the product uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match setup {
            Setup::DemandsCertificate => {
                WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone())
                    .build()
                    .unwrap()
            }
            _ => WebPkiClientVerifier::no_client_auth(),
        };
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate], key.into());
        let predictable = CryptoProvider {
            secure_random: &NoChance,
            ..Arc::unwrap_or_clone(provider)
        };
        let client = ClientConfig::builder_with_provider(predictable.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let client = ClientConnection::new(Arc::new(client), NAME.try_into().unwrap()).unwrap();
        Self {
            ends: [
                client.into(),
                ServerConnection::new(Arc::new(server.unwrap()))
                    .unwrap()
                    .into(),
            ],
            wire: Wire::connected(),
        }
    }

    /// One end sends what it has.
    fn flight(mut self, from: Side) -> Self {
        let mut bytes = Vec::new();
        while self.ends[from as usize].wants_write() {
            self.ends[from as usize].write_tls(&mut bytes).unwrap();
        }
        let (peer, mut unread) = (&mut self.ends[from.peer() as usize], bytes.as_slice());
        // An error here is the failure being recorded, and leaves an alert to send.
        while !unread.is_empty()
            && peer.read_tls(&mut unread).is_ok()
            && peer.process_new_packets().is_ok()
        {}
        if !bytes.is_empty() {
            self.wire = self.wire.send(from, &bytes);
        }
        self
    }

    pub fn handshake(self) -> Self {
        [Caller, Webhook, Caller, Webhook]
            .into_iter()
            .fold(self, Self::flight)
    }

    fn says(mut self, from: Side, len: usize) -> Self {
        self.ends[from as usize]
            .writer()
            .write_all(&vec![b'x'; len])
            .unwrap();
        self.flight(from)
    }

    fn leaves(mut self, from: Side, after_millis: u64) -> Wire {
        self.wire = self.wire.wait(after_millis);
        self.ends[from as usize].send_close_notify();
        self.flight(from).wire.fin(from)
    }
}

/// A TLS 1.3 handshake up to the caller's Finished, before any ticket. The caller asks for tickets.
pub fn established() -> Wire {
    let recorded = Recorder::new(&TLS13, Setup::Healthy)
        .handshake()
        .wire
        .packets;
    let flights = recorded
        .iter()
        .filter(|packet| !packet.payload.is_empty())
        .take(3);
    flights.fold(Wire::connected(), |wire, packet| {
        wire.send(packet.from, &packet.payload)
    })
}

/// The same from a caller that asks for no tickets, as the API server does not.
pub fn established_like_go() -> Wire {
    const PSK_MODES: [u8; 4] = [0, 45, 0, 2];
    let mut wire = established();
    let hello = &mut wire.packets[3].payload;
    let at = hello.windows(4).position(|bytes| bytes == PSK_MODES);
    // No extension has this number.
    hello[at.unwrap()] = 0x77;
    wire
}

pub fn all() -> Vec<(String, Wire, Vec<Outcome>)> {
    let mut all = Vec::new();
    for version in [&TLS12, &TLS13] {
        let begin = |setup| Recorder::new(version, setup);
        let hello = || begin(Setup::Healthy).flight(Caller).wire;
        let asked = || begin(Setup::Healthy).handshake().says(Caller, 3_000);
        let twice = || {
            asked()
                .says(Webhook, 400)
                .says(Caller, 20_000)
                .says(Webhook, 300)
        };
        let cases = [
            (
                "healthy",
                twice().leaves(Caller, 90_000),
                vec![Established, Answered, Answered],
            ),
            (
                "idle reset",
                twice().wire.wait(5_000).reset(Caller),
                vec![Established, Answered, Answered],
            ),
            (
                "server closes idle",
                twice().leaves(Webhook, 5_000),
                vec![Established, Answered, Answered],
            ),
            (
                "pooled unused",
                begin(Setup::Healthy).handshake().leaves(Caller, 90_000),
                vec![Established],
            ),
            (
                "cancelled",
                asked().leaves(Caller, 300),
                vec![Established, RequestCancelled],
            ),
            (
                "slow",
                asked().leaves(Caller, 9_990),
                vec![Established, RequestTimeout],
            ),
            (
                "panics",
                asked().leaves(Webhook, 5),
                vec![Established, RequestAborted],
            ),
            (
                "crashes",
                asked().wire.reset(Webhook),
                vec![Established, RequestAborted],
            ),
            ("reset", hello().reset(Webhook), vec![TlsReset]),
            ("eof", hello().fin(Webhook), vec![TlsEof]),
            ("stall", hello().wait(9_999).fin(Caller), vec![TlsTimeout]),
            ("hello abandoned", hello().wait(100).fin(Caller), vec![]),
            (
                "http",
                hello()
                    .send(Webhook, b"HTTP/1.1 400 Bad Request\r\n\r\n")
                    .fin(Webhook),
                vec![NotTls],
            ),
            (
                "old version",
                hello().send(Webhook, &[21, 3, 1, 0, 2, 2, 70]).fin(Webhook),
                vec![TlsAlert],
            ),
            (
                "untrusted",
                begin(Setup::Untrusted).handshake().wire.fin(Caller),
                vec![TlsCertRejected],
            ),
            (
                "wants certificate",
                begin(Setup::DemandsCertificate)
                    .handshake()
                    .wire
                    .reset(Webhook),
                vec![TlsAlert],
            ),
        ];
        all.extend(cases.map(|(name, wire, outcomes)| {
            (format!("{name}, {:?}", version.version), wire, outcomes)
        }));
    }
    all
}

#[test]
fn each_gives_its_outcomes_on_both_sides() {
    for (name, wire, expected) in all() {
        assert_eq!(wire.outcomes(), expected, "{name}");
    }
}

#[test]
fn the_kernel_and_the_agent_hash_a_server_name_alike() {
    let packets = Recorder::new(&TLS13, Setup::Healthy)
        .flight(Caller)
        .wire
        .packets;
    let mut observer = Observer::new(Webhook);
    for packet in &packets {
        observer.packet(packet.from, &packet.bytes());
    }
    observer.hook(|flow, _| {
        let hash = flow.hello.name_hash(&packets[3].bytes().as_slice());
        assert_eq!(hash, name_hash(NAME));
        assert_ne!(hash, name_hash("hook.team.svd"));
    });
}

#[test]
fn clients_that_are_not_calling_raise_nothing() {
    let connected = Wire::connected;
    assert_eq!(connected().fin(Caller).fin(Webhook).outcomes(), []);
    assert_eq!(connected().reset(Caller).outcomes(), []);
    assert_eq!(connected().wait(30_000).fin(Webhook).outcomes(), []);
    assert_eq!(
        connected()
            .send(Caller, b"GET / HTTP/1.1\r\n\r\n")
            .reset(Webhook)
            .outcomes(),
        []
    );
}

#[test]
fn a_server_that_speaks_or_hangs_up_first_is_still_judged() {
    let hello = &Recorder::new(&TLS13, Setup::Healthy)
        .flight(Caller)
        .wire
        .packets[3]
        .payload;
    assert_eq!(
        Wire::connected()
            .send(Webhook, b"SSH-2.0-x\r\n")
            .send(Caller, hello)
            .outcomes(),
        [NotTls]
    );
    assert_eq!(Wire::connected().reset(Webhook).outcomes(), [TlsReset]);
}

#[test]
fn a_hello_whose_head_never_arrives_times_out_with_a_gap() {
    let mut packets = Wire::connected()
        .packet(Caller, Segment::ACK, &[22; 1448])
        .packet(Caller, Segment::ACK, &[0; 80])
        .packets;
    packets.remove(3);
    let published = crate::wire::play(Webhook, &packets).published;
    assert_eq!(published.outcomes, [TlsTimeout]);
    assert_eq!(
        (
            published.records[0].from_caller.gap,
            published.records[0].from_caller.unacked
        ),
        (1, 1528)
    );
}
