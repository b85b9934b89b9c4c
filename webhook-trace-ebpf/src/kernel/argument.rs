//! What a tracepoint hands over, read with as few helper calls as the verifier allows.

use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use webhook_trace_common::caller::ProcessName;

use super::{AF_INET, Headers, IPPROTO_TCP, Skb, Sock, address_of, read};
use crate::maps::setting;

/// A tracepoint's argument, whose type the verifier knows. Its own fields can be loaded with no
/// helper call, which is what keeps the early exits cheap.
#[derive(Clone, Copy)]
pub struct Argument(pub *const u8);

impl Argument {
    /// `offset` must be a setting, so that the verifier sees a constant.
    #[inline(always)]
    fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the field against the type, and makes a fault read as zero.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    /// The structure that a field points to.
    #[inline(always)]
    fn follow(self, offset: u32) -> Self {
        Self(self.load(offset))
    }

    #[inline(always)]
    fn pointer(self, offset: u32) -> u64 {
        address_of(self.follow(offset).0)
    }

    /// Of a socket, as are the next ones. In network byte order.
    #[inline(always)]
    pub fn remote_port(self) -> u16 {
        self.load(setting!(offsets.sock_remote_port))
    }

    /// It is a field of the `inet_sock` around the socket, and so takes a helper.
    #[inline(always)]
    pub fn local_port(self) -> u16 {
        read(self.0 as u64, setting!(offsets.sock_local_port))
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        self.load(setting!(offsets.sock_cookie))
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        u32::from(self.load::<u16>(setting!(offsets.sock_protocol))) == IPPROTO_TCP
    }

    /// For the fields that take a helper.
    #[inline(always)]
    pub fn sock(self) -> Sock {
        Sock(address_of(self.0))
    }

    /// The last word of the local address.
    #[inline(always)]
    pub fn local_word(self) -> u32 {
        self.last_word(
            setting!(offsets.sock_local_v4),
            setting!(offsets.sock_local_v6),
        )
    }

    #[inline(always)]
    pub fn remote_word(self) -> u32 {
        self.last_word(
            setting!(offsets.sock_remote_v4),
            setting!(offsets.sock_remote_v6),
        )
    }

    #[inline(always)]
    fn last_word(self, v4: u32, v6: u32) -> u32 {
        u32::from_be(
            if u32::from(self.load::<u16>(setting!(offsets.sock_family))) == AF_INET {
                self.load(v4)
            } else {
                read(self.0 as u64, v6 + 12)
            },
        )
    }

    /// Of a packet, as are the next ones. As [`Skb::headers`].
    #[inline(always)]
    pub fn headers(self) -> Headers {
        let network = u32::from(self.load::<u16>(setting!(offsets.skb_network_header)));
        let head = self.pointer(setting!(offsets.skb_head));
        Headers {
            start: head.wrapping_add(network.into()),
            size: self
                .load::<u32>(setting!(offsets.skb_tail))
                .saturating_sub(network),
        }
    }

    #[inline(always)]
    pub fn skb_len(self) -> u32 {
        self.load(setting!(offsets.skb_len))
    }

    /// Tells one device from another.
    #[inline(always)]
    pub fn device_id(self) -> u64 {
        self.pointer(setting!(offsets.skb_dev))
    }

    /// A packet on its way out has no device yet, and one on its way in no socket.
    #[inline(always)]
    pub fn packet_netns(self) -> u32 {
        let device = self.follow(setting!(offsets.skb_dev));
        match device.follow(setting!(offsets.dev_net)).netns_inode() {
            0 => Sock(self.pointer(setting!(offsets.skb_sock))).netns(),
            netns => netns,
        }
    }

    #[inline(always)]
    fn netns_inode(self) -> u32 {
        self.load(setting!(offsets.net_inode))
    }

    /// For the fields that take a helper.
    #[inline(always)]
    pub fn skb(self) -> Skb {
        Skb(address_of(self.0))
    }

    /// The headers of a packet that a device has just handed over, if it is IP. Its network
    /// header is not marked yet.
    #[inline(always)]
    pub fn arriving_headers(self) -> Option<Headers> {
        const VLAN_TAG: u32 = 4;
        let is_tag = |protocol| matches!(u16::from_be(protocol), 0x8100 | 0x88a8);
        let data = self.pointer(setting!(offsets.skb_data));
        let protocol = self.load(setting!(offsets.skb_protocol));
        let skipped = match u16::from_be(protocol) {
            0x0800 | 0x86dd => 0,
            // A tag ends with the protocol of what follows, which may be a second tag.
            _ if is_tag(protocol) => VLAN_TAG * (1 + u32::from(is_tag(read(data, 2)))),
            _ => return None,
        };
        let in_pages: u32 = self.load(setting!(offsets.skb_data_len));
        Some(Headers {
            start: data + u64::from(skipped),
            size: self.skb_len().saturating_sub(in_pages + skipped),
        })
    }
}

/// The name of the calling process, whatever its thread is called.
#[inline(always)]
pub fn process_name() -> ProcessName {
    // SAFETY: the helper has no preconditions.
    let task = Argument(unsafe { bpf_get_current_task_btf() }.cast());
    let leader = task.follow(setting!(offsets.task_leader));
    read(leader.0 as u64, setting!(offsets.task_name))
}
