//! Programs of a few instructions, written out so that the lab needs no eBPF toolchain.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;

use crate::bpf;
use crate::cluster::Node;
use crate::host::Netns;

const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_RAW_TRACEPOINT_OPEN: i32 = 17;
const BPF_LINK_CREATE: i32 = 28;
const XDP_FLAGS_SKB_MODE: u32 = 2;
const XDP_FLAGS_DRV_MODE: u32 = 4;

/// The kernel's numbers for a type of program, and for the place where it runs.
#[derive(Clone, Copy)]
pub struct Hook(pub u32, pub u32);

impl Hook {
    pub const INGRESS: Self = Self(8, 0);
    pub const EGRESS: Self = Self(8, 1);
    pub const CONNECT4: Self = Self(18, 10);
    const RAW_TRACEPOINT: Self = Self(17, 0);
    const XDP: Self = Self(6, 37);
}

/// Where an XDP program runs, and what it does with every packet.
#[derive(Clone, Copy)]
pub enum Xdp {
    GenericDrop,
    /// Sends it back. That is as silent as a drop by a card's driver, whereas veth reports a drop.
    DriverBounce,
}

#[repr(C)]
pub struct Instruction {
    pub code: u8,
    /// The source register in the high half, and the destination in the low.
    pub registers: u8,
    pub offset: i16,
    pub immediate: [u8; 4],
}

#[repr(C)]
struct ProgramLoad {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    unused: [u32; 11],
    expected_attach_type: u32,
}

/// Detaches when it is dropped.
pub struct TinyProgram {
    _program: OwnedFd,
    _link: OwnedFd,
}

impl TinyProgram {
    pub fn attach(node: &Node, hook: Hook, instructions: &[Instruction]) -> Result<Self> {
        let cgroup = File::open(node.host.cgroup.path())?;
        Self::link(hook, instructions, cgroup.as_raw_fd().cast_unsigned(), 0)
    }

    pub fn on_device(net: &Netns, device: &str, xdp: Xdp) -> Result<Self> {
        const DROP: u32 = 1;
        const TX: u32 = 3;
        let (mode, action) = match xdp {
            Xdp::GenericDrop => (XDP_FLAGS_SKB_MODE, DROP),
            Xdp::DriverBounce => (XDP_FLAGS_DRV_MODE, TX),
        };
        net.enter(|| {
            Self::link(
                Hook::XDP,
                &only_return(action),
                if_nametoindex(device)?,
                mode,
            )
        })
    }

    fn link(hook: Hook, instructions: &[Instruction], target: u32, flags: u32) -> Result<Self> {
        let program = load(hook, instructions)?;
        let link = [program.as_raw_fd().cast_unsigned(), target, hook.1, flags];
        // SAFETY: this command begins with these four numbers, and the kernel zeroes the rest.
        let link =
            unsafe { bpf::open(BPF_LINK_CREATE, link) }.context("cannot attach a program")?;
        Ok(Self {
            _program: program,
            _link: link,
        })
    }

    /// Attaches in the old way, for as long as the node lasts. The kernel runs such a program only
    /// for cgroups that have none of their own.
    pub fn attach_overridable(node: &Node, hook: Hook, instructions: &[Instruction]) -> Result<()> {
        const ALLOW_OVERRIDE: u32 = 1;
        let program = load(hook, instructions)?;
        let cgroup = File::open(node.host.cgroup.path())?;
        let mut attachment = [
            cgroup.as_raw_fd().cast_unsigned(),
            program.as_raw_fd().cast_unsigned(),
            hook.1,
            ALLOW_OVERRIDE,
        ];
        // SAFETY: this command begins with these four numbers, and the kernel zeroes the rest.
        unsafe { bpf::call(BPF_PROG_ATTACH, &mut attachment) }
            .context("cannot attach a program")?;
        Ok(())
    }

    /// One that only lets every packet pass.
    pub fn empty(node: &Node, hook: Hook) -> Result<Self> {
        Self::attach(node, hook, &only_return(1))
    }

    pub fn empty_on_tracepoint(name: &CStr) -> Result<Self> {
        let program = load(Hook::RAW_TRACEPOINT, &only_return(1))?;
        let link = [name.as_ptr() as u64, bpf::fd_word(&program)];
        // SAFETY: this command takes a name, which outlives the call, and a descriptor.
        let link = unsafe { bpf::open(BPF_RAW_TRACEPOINT_OPEN, link) }
            .with_context(|| format!("cannot attach a program to {name:?}"))?;
        Ok(Self {
            _program: program,
            _link: link,
        })
    }
}

fn load(hook: Hook, instructions: &[Instruction]) -> Result<OwnedFd> {
    let load = ProgramLoad {
        program_type: hook.0,
        instruction_count: instructions.len().try_into()?,
        instructions: instructions.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
        unused: [0; 11],
        expected_attach_type: hook.1,
    };
    // SAFETY: `load` has the layout of this command, and both of its pointers outlive the call.
    unsafe { bpf::open(BPF_PROG_LOAD, load) }.context("cannot load a program")
}

fn only_return(result: u32) -> [Instruction; 2] {
    [(0xb4, result), (0x95, 0)].map(|(code, value)| Instruction {
        code,
        registers: 0,
        offset: 0,
        immediate: value.to_ne_bytes(),
    })
}
