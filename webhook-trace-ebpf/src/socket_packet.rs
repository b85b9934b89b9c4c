//! A packet at a socket, as a `cgroup_skb` program gets it.

use core::{
    hint::black_box,
    mem::{MaybeUninit, size_of},
};

use aya_ebpf::{
    bindings::__sk_buff,
    helpers::generated::{bpf_get_socket_cookie, bpf_skb_load_bytes},
};
use webhook_trace_common::{
    address::Address,
    packet::{Bytes, Segment},
};

use crate::kernel::{AF_INET, Sock, address_of};

/// The verifier allows only whole, separate loads from the context.
macro_rules! field {
    ($packet:expr, $($field:tt)+) => {
        // SAFETY: the kernel hands the program a valid context.
        unsafe { (&raw const (*$packet.0).$($field)+).read_volatile() }
    };
}

/// One end's address. All fields are loaded before some are chosen, or the compiler would compute
/// a field's address.
macro_rules! address {
    ($packet:expr, $v4:ident, $v6:ident, $port:expr) => {{
        let v4 = u32::from_be(field!($packet, $v4));
        let v6 = [
            u32::from_be(field!($packet, $v6[0])),
            u32::from_be(field!($packet, $v6[1])),
            u32::from_be(field!($packet, $v6[2])),
            u32::from_be(field!($packet, $v6[3])),
        ];
        if field!($packet, family) == AF_INET {
            Address::v4(v4, $port)
        } else {
            Address::v6(v6, $port)
        }
    }};
}

#[derive(Clone, Copy)]
pub struct Packet(pub *mut __sk_buff);

impl Packet {
    /// Of the socket, as are the next ones. In network byte order, and zero for a listener.
    #[inline(always)]
    pub fn remote_port(self) -> u16 {
        (field!(self, remote_port) >> 16) as u16
    }

    #[inline(always)]
    pub fn local_port(self) -> u16 {
        field!(self, local_port) as u16
    }

    /// The last word of the remote address.
    #[inline(always)]
    pub fn remote_word(self) -> u32 {
        self.last_word(field!(self, remote_ip4), field!(self, remote_ip6[3]))
    }

    #[inline(always)]
    pub fn local_word(self) -> u32 {
        self.last_word(field!(self, local_ip4), field!(self, local_ip6[3]))
    }

    #[inline(always)]
    fn last_word(self, v4: u32, v6: u32) -> u32 {
        let is_v4 = field!(self, family) == AF_INET;
        u32::from_be(if is_v4 { v4 } else { v6 })
    }

    #[inline(never)]
    pub fn read_remote(self, into: &mut Address) {
        *into = address!(
            self,
            remote_ip4,
            remote_ip6,
            u16::from_be(self.remote_port())
        );
    }

    #[inline(never)]
    pub fn read_local(self, into: &mut Address) {
        *into = address!(self, local_ip4, local_ip6, self.local_port());
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        let sock = field!(self, __bindgen_anon_2.sk);
        // SAFETY: the kernel gives null or a socket.
        unsafe {
            sock.as_ref()
                .map_or(0, |sock| (&raw const sock.state).read_volatile())
        }
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: this helper takes the context of a `cgroup_skb` program.
        unsafe { bpf_get_socket_cookie(self.0.cast()) }
    }

    /// For what the context does not tell. Each read then takes a helper.
    #[inline(always)]
    pub fn sock(self) -> Sock {
        Sock(address_of(field!(self, __bindgen_anon_2.sk)))
    }

    /// The last word of this end's address, as the packet has it.
    #[inline(always)]
    pub fn own_word(self, inbound: bool) -> Option<u32> {
        const IPV4: u32 = 0x0800_u16.to_be() as u32;
        let at = match (field!(self, protocol) == IPV4, inbound) {
            (true, false) => 12,
            (true, true) => 16,
            (false, false) => 20,
            (false, true) => 36,
        };
        Some((self.word(at)? >> 32) as u32)
    }

    /// False unless it is TCP.
    #[inline(never)]
    pub fn read_segment(self, into: &mut Segment) -> bool {
        self.start().is_some_and(|words| into.read_plain_v4(words))
            || self.start().is_some_and(|words| into.read_plain_v6(words))
            || into.read(&self)
    }

    /// Copies the first `len` bytes, or as many as fit. Returns how many.
    #[inline(always)]
    pub fn copy<const N: usize>(self, len: u32, into: &mut [u8; N]) -> u32 {
        // In this form the verifier sees both bounds. The helper takes no length of zero.
        let len = black_box(u64::from(len).wrapping_sub(1)).min(N as u64 - 1) as u32 + 1;
        // SAFETY: the helper writes `len` bytes, which fit.
        unsafe { bpf_skb_load_bytes(self.0.cast(), 0, into.as_mut_ptr().cast(), len) };
        len
    }

    /// The first words, if they can be read with no helper.
    #[inline(always)]
    fn start<const N: usize>(&self) -> Option<&[u32; N]> {
        let (start, end) = (field!(self, data) as usize, field!(self, data_end) as usize);
        // SAFETY: the verifier checks the range. A network header is aligned, or the processor
        // does not mind.
        (start + size_of::<[u32; N]>() <= end).then(|| unsafe { &*(start as *const [u32; N]) })
    }
}

impl Bytes for Packet {
    #[inline(always)]
    fn size(&self) -> u32 {
        field!(self, len)
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> Option<u64> {
        let mut word = MaybeUninit::<u64>::uninit();
        // SAFETY: the helper checks the range, and fills the buffer when it returns zero.
        unsafe {
            (bpf_skb_load_bytes(self.0.cast(), offset, word.as_mut_ptr().cast(), 8) == 0)
                .then(|| u64::from_be(word.assume_init()))
        }
    }
}
