//! Programs of a few instructions, written out so that the lab needs no eBPF toolchain.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};

use crate::bpf;
use crate::cluster::Node;

const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_RAW_TRACEPOINT_OPEN: i32 = 17;
const BPF_LINK_CREATE: i32 = 28;

/// The kernel's numbers for a type of program, and for the place where it runs.
#[derive(Clone, Copy)]
pub struct Hook(pub u32, pub u32);

impl Hook {
    pub const INGRESS: Self = Self(8, 0);
    pub const EGRESS: Self = Self(8, 1);
    pub const CONNECT4: Self = Self(18, 10);
    const RAW_TRACEPOINT: Self = Self(17, 0);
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
        let program = load(hook, instructions)?;
        let cgroup = File::open(node.host.cgroup.path())?;
        let link = [
            program.as_raw_fd().cast_unsigned(),
            cgroup.as_raw_fd().cast_unsigned(),
            hook.1,
        ];
        // SAFETY: this command begins with these three numbers, and the kernel zeroes the rest.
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
        Self::attach(node, hook, &only_return())
    }

    pub fn empty_on_tracepoint(name: &CStr) -> Result<Self> {
        let program = load(Hook::RAW_TRACEPOINT, &only_return())?;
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

fn only_return() -> [Instruction; 2] {
    [(0xb4, 1_u32), (0x95, 0)].map(|(code, value)| Instruction {
        code,
        registers: 0,
        offset: 0,
        immediate: value.to_ne_bytes(),
    })
}
