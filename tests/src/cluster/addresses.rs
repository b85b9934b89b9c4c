//! The address plan. `subnet` is 1 for `cp`, 2 for `worker1` and 3 for `worker2`.
//!
//! | | IPv4 | IPv6 |
//! |---|---|---|
//! | Router and node | `10.10.N.1` and `.2` | `fd00:10:N::1` and `::2` |
//! | Pods | `10.244.N.0/24` | `fd00:244:N::/64` |
//! | Services | `10.96.0.0/16` | `fd00:96::/112` |

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn router(self, subnet: u8) -> IpAddr {
        self.address(10, subnet, 1)
    }

    pub fn node(self, subnet: u8) -> IpAddr {
        self.address(10, subnet, 2)
    }

    /// Host 0 is the node's VXLAN device, and host 1 the pods' gateway.
    pub fn pod(self, subnet: u8, host: u8) -> IpAddr {
        self.address(244, subnet, host)
    }

    pub fn pod_cidr(self, subnet: u8) -> String {
        format!("{}/{}", self.pod(subnet, 0), self.subnet_bits())
    }

    pub fn cluster_cidr(self) -> String {
        self.pick("10.244.0.0/16", "fd00:244::/32").to_owned()
    }

    pub fn service_cidr(self) -> String {
        self.pick("10.96.0.0/16", "fd00:96::/112").to_owned()
    }

    pub fn kubernetes_service(self) -> IpAddr {
        self.address(96, 0, 1)
    }

    pub fn loopback(self) -> IpAddr {
        self.pick(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
    }

    pub fn unspecified(self) -> IpAddr {
        self.pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into())
    }

    pub fn subnet_bits(self) -> u8 {
        self.pick(24, 64)
    }

    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        self.pick("IPv4", "IPv6")
    }

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Self::V4 => v4,
            Self::V6 => v6,
        }
    }

    fn address(self, range: u8, subnet: u8, host: u8) -> IpAddr {
        // The same digits in both families, so that they are easy to tell in a log.
        let text = match self {
            Self::V4 => format!("10.{range}.{subnet}.{host}"),
            Self::V6 => format!("fd00:{range}:{subnet}::{host}"),
        };
        text.parse().expect("up to three digits fit any group")
    }
}
