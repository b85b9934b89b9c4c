//! The datapaths, the faults, and what each pair must give.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;

use crate::kernel;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datapath {
    Ipvs = 1,
    Ipip,
    Geneve,
    WireGuard,
    OpenVSwitch,
    Netkit,
    Mesh,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Healthy,
    Refused,
    /// The Service has none.
    NoEndpoint,
    SlowHandler,
    /// A NetworkPolicy, enforced as this datapath does it.
    PolicyDrops,
    /// The node's firewall drops the tunnel's outer packet.
    TunnelDropped,
    NetworkDrops,
}

impl Datapath {
    /// Those that this kernel has.
    pub fn all() -> Result<Vec<Self>> {
        use Datapath::{Geneve, Ipip, Ipvs, Mesh, Netkit, OpenVSwitch, WireGuard};
        let mut all = vec![Ipvs, Ipip, Geneve, WireGuard, OpenVSwitch, Mesh];
        all.extend(kernel::is_at_least([6, 7])?.then_some(Netkit));
        Ok(all)
    }

    /// As the agent's status has it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_tunnel(self) -> bool {
        matches!(self, Self::Ipip | Self::Geneve | Self::WireGuard)
    }

    /// Each has a subnet of pods. Host 1 is their gateway.
    pub fn pod(self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 244, self as u8, host)
    }
}

pub const POD: u8 = 10;
/// netkit's default policy, which stands in for a program, is all or nothing.
pub const WALLED_POD: u8 = 11;
pub const CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);

impl Fault {
    pub fn port(self) -> u16 {
        9000 + self as u16
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub datapath: Datapath,
    pub fault: Fault,
}

pub struct Expected {
    /// What the client must say, or `None` if it must succeed.
    pub error: Option<&'static str>,
    pub caller: &'static str,
    pub webhook: &'static str,
    /// How the reason of a drop must begin.
    pub drop_reason: &'static str,
}

impl Case {
    pub fn all_of(datapath: Datapath) -> Vec<Self> {
        use Fault::{Healthy, NetworkDrops, PolicyDrops, Refused, SlowHandler};
        let mut faults = vec![Healthy, Refused, SlowHandler, PolicyDrops, NetworkDrops];
        faults.extend(datapath.is_tunnel().then_some(Fault::TunnelDropped));
        faults.extend((datapath == Datapath::Ipvs).then_some(Fault::NoEndpoint));
        let case = |fault| Self { datapath, fault };
        faults.into_iter().map(case).collect()
    }

    /// Also the name of its backend.
    pub fn name(self) -> String {
        format!("{:?}-{:?}", self.datapath, self.fault)
    }

    pub fn endpoint(self) -> SocketAddr {
        let is_walled = (self.datapath, self.fault) == (Datapath::Netkit, Fault::PolicyDrops);
        let host = if is_walled { WALLED_POD } else { POD };
        (self.datapath.pod(host), self.fault.port()).into()
    }

    pub fn dialed(self) -> SocketAddr {
        if self.datapath == Datapath::Ipvs {
            (CLUSTER_IP, self.fault.port()).into()
        } else {
            self.endpoint()
        }
    }

    pub fn expected(self) -> Result<Expected> {
        let expected = |error, caller, webhook| Expected {
            error,
            caller,
            webhook,
            drop_reason: "NETFILTER_DROP",
        };
        let both = |error, outcomes| expected(error, outcomes, outcomes);
        let unanswered = |webhook| expected(Some("timed out"), "syn_timeout", webhook);
        let dropped = |drop_reason| Expected {
            drop_reason,
            ..unanswered("syn_dropped")
        };
        Ok(match (self.fault, self.datapath) {
            (Fault::Healthy, _) => both(None, "established answered"),
            (Fault::Refused, _) => both(Some("refused"), "refused"),
            (Fault::NoEndpoint, _) => expected(Some("refused"), "unreachable", ""),
            (Fault::SlowHandler, _) => both(Some("unavailable"), "established request_timeout"),
            (Fault::PolicyDrops, Datapath::OpenVSwitch) if hides_open_vswitch()? => unanswered(""),
            (Fault::PolicyDrops, Datapath::OpenVSwitch) => dropped("OVS_DROP_"),
            (Fault::PolicyDrops, Datapath::Netkit) => dropped("NOT_SPECIFIED"),
            (Fault::NetworkDrops, _) | (Fault::TunnelDropped, Datapath::WireGuard) => {
                unanswered("")
            }
            (Fault::PolicyDrops | Fault::TunnelDropped, _) => unanswered("syn_dropped"),
        })
    }
}

pub fn hides_open_vswitch() -> Result<bool> {
    Ok(!kernel::is_at_least([6, 6])?)
}
