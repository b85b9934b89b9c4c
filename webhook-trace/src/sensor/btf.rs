//! What differs between kernels, read from the running one's BTF.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use btf_rs::{Backend, Btf, Member, Struct, Type};
use webhook_trace_common::settings::Offsets;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelTypes(Btf);

impl KernelTypes {
    pub fn read() -> Result<Self> {
        // Mapping is cheaper, but the kernel allows it only from 6.16.
        let btf = Btf::from_file_with_backend(PATH, Backend::Mmap)
            .or_else(|_| Btf::from_file_with_backend(PATH, Backend::Cache));
        Ok(Self(
            btf.map_err(|error| anyhow!("cannot read {PATH}: {error}"))?,
        ))
    }

    pub fn offsets(&self) -> Result<Offsets> {
        let [common, sock, inet, tcp, skb, device, task] = [
            "sock_common",
            "sock",
            "inet_sock",
            "tcp_sock",
            "sk_buff",
            "net_device",
            "task_struct",
        ]
        .map(|name| self.structure(name));
        let (common, sock, skb, device) = (common?, sock?, skb?, device?);
        let (tcp, task) = (tcp?, task?);
        let at = |within: &Struct, member: &str| {
            self.member(within, member).with_context(|| {
                format!("this kernel's types lack `{member}`. Please report it, with `uname -r`")
            })
        };
        let of = |name, member| at(&self.structure(name)?, member);
        let conntrack = at(&skb, "_nfct").ok().zip(self.original_port());
        let (skb_conntrack, conntrack_original_port) = conntrack.unwrap_or_default();
        Ok(Offsets {
            sock_family: at(&common, "skc_family")?,
            sock_state: at(&common, "skc_state")?,
            sock_remote_v4: at(&common, "skc_daddr")?,
            sock_local_v4: at(&common, "skc_rcv_saddr")?,
            // Absent, and never read, on a kernel without IPv6.
            sock_remote_v6: at(&common, "skc_v6_daddr").unwrap_or(0),
            sock_local_v6: at(&common, "skc_v6_rcv_saddr").unwrap_or(0),
            sock_remote_port: at(&common, "skc_dport")?,
            // `skc_num` is already cleared when a socket's close is traced.
            sock_local_port: at(&inet?, "inet_sport")?,
            sock_net: at(&common, "skc_net")?,
            sock_cookie: at(&common, "skc_cookie")?,
            sock_flags: at(&common, "skc_flags")?,
            sock_protocol: at(&sock, "sk_protocol")?,
            sock_error: at(&sock, "sk_err")?,
            sock_soft_error: at(&sock, "sk_err_soft")?,
            sock_error_queue: at(&sock, "sk_error_queue")?,
            sock_backlog: at(&sock, "sk_ack_backlog")?,
            sock_max_backlog: at(&sock, "sk_max_ack_backlog")?,
            sock_socket: at(&sock, "sk_socket")?,
            socket_inode: of("socket_alloc", "vfs_inode")? + of("inode", "i_ino")?,
            tcp_snd_una: at(&tcp, "snd_una")?,
            tcp_rcv_nxt: at(&tcp, "rcv_nxt")?,
            tcp_bytes_acked: at(&tcp, "bytes_acked")?,
            tcp_bytes_received: at(&tcp, "bytes_received")?,
            tcp_snd_nxt: at(&tcp, "snd_nxt")?,
            tcp_first_sent: at(&tcp, "first_tx_mstamp")?,
            tcp_retransmits: of("inet_connection_sock", "icsk_retransmits")?,
            tcp_segments_in: at(&tcp, "segs_in")?,
            skb_dev: at(&skb, "dev")?,
            skb_sock: at(&skb, "sk")?,
            skb_dst: at(&skb, "_skb_refdst")?,
            skb_head: at(&skb, "head")?,
            skb_data: at(&skb, "data")?,
            skb_tail: at(&skb, "tail")?,
            skb_len: at(&skb, "len")?,
            skb_data_len: at(&skb, "data_len")?,
            skb_protocol: at(&skb, "protocol")?,
            skb_network_header: at(&skb, "network_header")?,
            skb_icmp_errno: at(&skb, "cb")? + of("sock_exterr_skb", "ee")?,
            skb_conntrack,
            conntrack_original_port,
            dst_dev: of("dst_entry", "dev")?,
            dev_name: at(&device, "name")?,
            dev_net: at(&device, "nd_net")?,
            dev_flags: at(&device, "flags")?,
            dev_link_ops: at(&device, "rtnl_link_ops")?,
            // Before 6.11 it has no name, and follows the structure.
            dev_private: at(&device, "priv")
                .unwrap_or(u32::try_from(device.size().next_multiple_of(32))?),
            link_ops_kind: of("rtnl_link_ops", "kind")?,
            net_inode: of("net", "ns")? + of("ns_common", "inum")?,
            task_leader: at(&task, "group_leader")?,
            task_name: at(&task, "comm")?,
        })
    }

    /// Adds a module's types, if it is loaded and has any.
    pub fn with_module(self, name: &str) -> Self {
        let path = Path::new(PATH).with_file_name(name);
        Btf::from_split_file(path, &self.0).map_or(self, Self)
    }

    /// The names of its values. Empty if there is no such type.
    pub fn enumeration(&self, name: &str) -> BTreeMap<u32, String> {
        let types = self.0.resolve_types_by_name(name).unwrap_or_default();
        let members = types.iter().flat_map(|found| match found {
            Type::Enum(values) => values.members.as_slice(),
            _ => &[],
        });
        members
            .filter_map(|member| Some((member.val(), self.0.resolve_name(member).ok()?)))
            .collect()
    }

    /// Where a conntrack entry has the destination port of its connection's first packet.
    fn original_port(&self) -> Option<u32> {
        let tuple = self.structure("nf_conntrack_tuple").ok()?;
        let is_destination =
            |member: &&Member| self.0.resolve_name(*member).is_ok_and(|name| name == "dst");
        let destination = tuple.members.iter().find(is_destination)?;
        let Type::Struct(inside) = self.0.resolve_chained_type(destination).ok()? else {
            return None;
        };
        let of = |name, member| self.member(&self.structure(name).ok()?, member);
        Some(
            of("nf_conn", "tuplehash")?
                + of("nf_conntrack_tuple_hash", "tuple")?
                + destination.bit_offset() / 8
                + self.member(&inside, "u")?,
        )
    }

    fn structure(&self, name: &str) -> Result<Struct> {
        for found in self.0.resolve_types_by_name(name).unwrap_or_default() {
            if let Type::Struct(structure) = found {
                return Ok(structure);
            }
        }
        bail!("this kernel's types lack `struct {name}`. Please report it, with `uname -r`")
    }

    /// Looks into anonymous structures and unions, as C does.
    fn member(&self, within: &Struct, name: &str) -> Option<u32> {
        within.members.iter().find_map(|member| {
            let offset = member.bit_offset() / 8;
            match self.0.resolve_name(member).unwrap_or_default().as_str() {
                "" => match self.0.resolve_chained_type(member).ok()? {
                    Type::Struct(inner) | Type::Union(inner) => {
                        Some(offset + self.member(&inner, name)?)
                    }
                    _ => None,
                },
                found => (found == name).then_some(offset),
            }
        })
    }
}
