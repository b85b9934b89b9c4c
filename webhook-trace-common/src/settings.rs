//! Facts about the running kernel, fixed when the programs are loaded.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Random, so that nobody can choose connections whose keys collide.
    pub seed: u64,
    /// The inode number of the node's network namespace.
    pub node_netns: u32,
    /// Whether `kfree_skb` has a reason argument (Linux 5.17).
    pub drop_reasons: u32,
    pub offsets: Offsets,
}

/// Byte offsets into kernel structures. Rust has no CO-RE, so the agent reads them from BTF.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub sock_family: u32,
    pub sock_state: u32,
    pub sock_remote_v4: u32,
    pub sock_local_v4: u32,
    pub sock_remote_v6: u32,
    pub sock_local_v6: u32,
    pub sock_remote_port: u32,
    pub sock_local_port: u32,
    pub sock_net: u32,
    pub sock_cookie: u32,
    pub sock_flags: u32,
    pub sock_protocol: u32,
    pub sock_error: u32,
    pub sock_soft_error: u32,
    pub sock_error_queue: u32,
    pub sock_backlog: u32,
    pub sock_max_backlog: u32,
    pub sock_socket: u32,
    /// From a `struct socket` to the number of the inode that follows it.
    pub socket_inode: u32,
    pub tcp_snd_una: u32,
    pub tcp_rcv_nxt: u32,
    pub tcp_bytes_acked: u32,
    pub tcp_bytes_received: u32,
    pub tcp_snd_nxt: u32,
    /// When the oldest unacknowledged data left, in microseconds.
    pub tcp_first_sent: u32,
    pub tcp_retransmits: u32,
    pub tcp_segments_in: u32,
    pub skb_dev: u32,
    pub skb_sock: u32,
    pub skb_dst: u32,
    pub skb_head: u32,
    pub skb_data: u32,
    pub skb_tail: u32,
    pub skb_len: u32,
    pub skb_data_len: u32,
    pub skb_protocol: u32,
    pub skb_network_header: u32,
    /// Of the errno in an error-queue entry.
    pub skb_icmp_errno: u32,
    /// Zero on a kernel without conntrack.
    pub skb_conntrack: u32,
    /// From a conntrack entry to the port that the connection was for before any NAT.
    pub conntrack_original_port: u32,
    pub dst_dev: u32,
    pub dev_name: u32,
    pub dev_net: u32,
    pub dev_flags: u32,
    pub dev_link_ops: u32,
    /// Where a driver's own data begins. For veth and netkit, that is the pointer to the peer.
    pub dev_private: u32,
    pub link_ops_kind: u32,
    pub net_inode: u32,
    pub task_leader: u32,
    pub task_name: u32,
}

/// How many drop reasons get a class.
pub const DROP_REASONS: u32 = 512;
/// From here on, reasons belong to subsystems. Of those only Open vSwitch drops IP packets.
pub const SUBSYSTEM_REASONS: u32 = 1 << 16;

/// What a drop reason means to us. The numbers differ per kernel, so the agent classes the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct DropClass(u32);

impl DropClass {
    /// A fault if it hits a SYN that then gets nowhere.
    pub const OTHER: Self = Self(0);
    /// Part of healthy traffic.
    pub const HARMLESS: Self = Self(1);
    /// Nothing listened.
    pub const NO_SOCKET: Self = Self(2);
    /// A firewall rule, a tc or netkit program, or an Open vSwitch flow.
    pub const FILTER: Self = Self(3);
}
