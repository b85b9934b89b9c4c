//! What the agent tells the kernel about a watched address.

use bytemuck::{Pod, Zeroable};

use crate::address::mix;

/// Stands for a set of backends: one, unless Services share an endpoint. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Slot(pub u32);

impl Slot {
    /// The key under which a shared slot's narrower slot for one TLS server name is found.
    #[inline(always)]
    pub const fn name_key(self, name_hash: u64) -> u64 {
        mix(name_hash, self.0 as u64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Target {
    pub slot: Slot,
    pub flags: u32,
}

impl Target {
    /// A ClusterIP: something translates it, and no socket has it as its own address.
    pub const SERVICE: u32 = 1;
    /// An endpoint on this node.
    pub const LOCAL: u32 = 1 << 1;
    /// An address of the node's own network namespace.
    pub const HOST: u32 = 1 << 2;
    /// Several backends share it, so the TLS server name is worth reading.
    pub const SHARED: u32 = 1 << 3;
    /// Callers speak HTTP/2 to it as a rule.
    pub const MULTIPLEXED: u32 = 1 << 4;
    /// It belongs to a Service, whose name every real call sends in TLS.
    pub const NAMED: u32 = 1 << 5;
    /// No endpoint, but a port of its pod to which a service mesh redirects connections.
    pub const MESH_PROXY: u32 = 1 << 6;

    #[inline(always)]
    pub const fn is(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}
