//! One representation for IPv4 and IPv6 socket addresses.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

const V4_MAPPED: u32 = 0xffff;

/// An IP address and a port, in host byte order. IPv4 is held as `::ffff:a.b.c.d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub ip: [u32; 4],
    /// Wider than a port, so that a map key has no padding.
    pub port: u32,
}

impl Address {
    #[inline(always)]
    pub const fn v4(ip: u32, port: u16) -> Self {
        Self::v6([0, 0, V4_MAPPED, ip], port)
    }

    #[inline(always)]
    pub const fn v6(ip: [u32; 4], port: u16) -> Self {
        Self {
            ip,
            port: port as u32,
        }
    }

    /// Every network namespace has its own loopback, so such an address means little alone.
    #[inline(always)]
    pub const fn is_loopback(&self) -> bool {
        let [a, b, c, d] = self.ip;
        a | b == 0 && ((c == V4_MAPPED && d >> 24 == 127) || (c == 0 && d == 1))
    }

    /// Folds this address into a running hash.
    #[inline(always)]
    pub const fn hash_into(&self, hash: u64) -> u64 {
        let [a, b, c, d] = self.ip;
        let hash = mix(hash, (a as u64) << 32 | b as u64);
        let hash = mix(hash, (c as u64) << 32 | d as u64);
        mix(hash, self.port as u64)
    }

    /// One word to hash. For IPv4 it costs nothing, and no two addresses share one.
    #[inline(always)]
    pub const fn folded(&self) -> u64 {
        let [a, b, c, d] = self.ip;
        let network = mix(mix(0, (a as u64) << 32 | b as u64), c as u64);
        network ^ ((self.port as u64) << 32 | d as u64)
    }

    pub fn ip_addr(self) -> IpAddr {
        let bits = self.ip.iter().fold(0, |all, &w| all << 32 | u128::from(w));
        Ipv6Addr::from_bits(bits).to_canonical()
    }

    /// `None` for an address that was never filled in.
    pub fn to_socket_addr(self) -> Option<SocketAddr> {
        (self.port != 0).then(|| SocketAddr::new(self.ip_addr(), self.port as u16))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let bits = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        Self::v6(
            [96, 64, 32, 0].map(|by| (bits >> by) as u32),
            address.port(),
        )
    }
}

/// One round of a multiply-and-shift hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Address {
        text.parse::<SocketAddr>().unwrap().into()
    }

    #[test]
    fn survives_the_trip_through_the_kernel_layout() {
        for text in ["10.96.0.1:443", "[fd00:1:2::9]:9443"] {
            assert_eq!(address(text).to_socket_addr(), text.parse().ok());
        }
        assert_eq!(address("10.0.0.1:1"), Address::v4(0x0a00_0001, 1));
        assert_eq!(Address::default().to_socket_addr(), None);
    }

    #[test]
    fn pods_of_neighbouring_subnets_fold_differently() {
        let pods = (0..64).flat_map(|node| (0..64).map(move |pod| [0xfd00_0010, node, 0, pod]));
        let mut words: [_; 64 * 64] = core::array::from_fn(|_| 0);
        for (word, ip) in words.iter_mut().zip(pods) {
            *word = Address::v6(ip, 9443).folded();
        }
        words.sort_unstable();
        assert!(words.windows(2).all(|pair| pair[0] != pair[1]));
    }

    #[test]
    fn knows_loopback_in_both_families() {
        assert!(address("127.8.0.1:1").is_loopback());
        assert!(address("[::1]:1").is_loopback());
        assert!(!address("10.0.0.1:1").is_loopback());
        assert!(!address("[fd00::1]:1").is_loopback());
    }
}
