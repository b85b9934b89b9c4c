//! The header parser.

use webhook_trace_common::{address::Address, packet::Segment};

use crate::wire::Wire;

fn syn() -> Vec<u8> {
    Wire::connected().packets[0].bytes()
}

fn read(bytes: &[u8]) -> Option<Segment> {
    let mut segment = Segment::default();
    segment.read_tunnelled(&bytes).then_some(segment)
}

fn address(text: &str) -> Address {
    text.parse::<std::net::SocketAddr>().unwrap().into()
}

#[test]
fn finds_the_syn_inside_vxlan() {
    let mut outer = syn()[..20].to_vec();
    (outer[3], outer[9]) = (90, 17);
    let ethernet = [&[0; 12][..], &[0x08, 0]].concat();
    let bytes = [
        &outer[..],
        &[0; 8],
        &[0x08, 0, 0, 0, 0, 0, 1, 0],
        &ethernet,
        &syn(),
    ]
    .concat();
    let inner = read(&bytes).unwrap();
    assert!(inner.is_syn());
    assert_eq!(
        (inner.destination, inner.seq, inner.payload_len),
        (address("10.0.0.2:9443"), u32::MAX - 700, 0)
    );
    assert!(!Segment::default().read(&bytes.as_slice()));
}

#[test]
fn reads_ipv6_and_takes_a_zero_length_for_big_tcp() {
    let ips = ["fd00::1", "fd00::2"]
        .map(|ip| ip.parse::<std::net::Ipv6Addr>().unwrap().octets())
        .concat();
    let bytes = [
        &[0x60, 0, 0, 0, 0, 0, 0, 64],
        &ips[..],
        &[6, 0, 0, 0, 0, 0, 0, 0],
        &syn()[20..],
        &vec![0; 70_000],
    ]
    .concat();
    let segment = read(&bytes).unwrap();
    assert_eq!(
        (segment.source, segment.destination),
        (address("[fd00::1]:49152"), address("[fd00::2]:9443"))
    );
    assert_eq!(segment.payload_len, 70_000);
}

#[test]
fn turns_away_fragments_and_truncated_headers() {
    let mut fragment = syn();
    fragment[7] = 1;
    assert_eq!(read(&fragment), None);
    assert!((0..36).all(|len| read(&syn()[..len]).is_none()));
}
