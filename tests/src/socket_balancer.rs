//! A load balancer for one Service that rewrites `connect()`, as Cilium's does.
//!
//! It is a few instructions, written out here so that the lab needs no eBPF toolchain.

use std::fs::File;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, bail};

use crate::bpf;
use crate::cluster::Node;

const BPF_PROG_LOAD: i32 = 5;
const BPF_LINK_CREATE: i32 = 28;
const BPF_PROG_TYPE_CGROUP_SOCK_ADDR: u32 = 18;
const BPF_CGROUP_INET4_CONNECT: u32 = 10;

/// Detaches when it is dropped.
pub struct SocketBalancer {
    _link: OwnedFd,
}

#[repr(C)]
struct Instruction {
    code: u8,
    /// The source register in the high half, and the destination in the low.
    registers: u8,
    offset: i16,
    immediate: [u8; 4],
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

impl SocketBalancer {
    /// Sends `service` to `endpoint` for every socket on `node`. With no endpoint, `connect()` fails.
    pub fn attach(node: &Node, service: SocketAddr, endpoint: Option<SocketAddr>) -> Result<Self> {
        let instructions = program(ipv4(service)?, endpoint.map(ipv4).transpose()?);
        let load = ProgramLoad {
            program_type: BPF_PROG_TYPE_CGROUP_SOCK_ADDR,
            instruction_count: instructions.len().try_into()?,
            instructions: instructions.as_ptr() as u64,
            license: c"Dual MIT/GPL".as_ptr() as u64,
            unused: [0; 11],
            expected_attach_type: BPF_CGROUP_INET4_CONNECT,
        };
        // SAFETY: `load` has the layout of this command, and both of its pointers outlive the call.
        let program =
            unsafe { bpf::open(BPF_PROG_LOAD, load) }.context("cannot load the balancer")?;
        let cgroup = File::open(node.host.cgroup.path())?;
        let link = [
            program.as_raw_fd().cast_unsigned(),
            cgroup.as_raw_fd().cast_unsigned(),
            BPF_CGROUP_INET4_CONNECT,
        ];
        // SAFETY: this command begins with these three numbers, and the kernel zeroes the rest.
        let link =
            unsafe { bpf::open(BPF_LINK_CREATE, link) }.context("cannot attach the balancer")?;
        Ok(Self { _link: link })
    }
}

fn program(service: SocketAddrV4, endpoint: Option<SocketAddrV4>) -> Vec<Instruction> {
    // Offsets in `struct bpf_sock_addr`, whose fields are in network order.
    const ADDRESS: i16 = 4;
    const PORT: i16 = 24;
    let instruction = |code, registers, offset, immediate| Instruction {
        code,
        registers,
        offset,
        immediate,
    };
    let set = |register, value| instruction(0xb4, register, 0, value);
    let store_r2 = |field| instruction(0x63, 0x21, field, [0; 4]);
    let skip_unless_service = |count| instruction(0x56, 0x02, count, service.ip().octets());

    let mut program = vec![
        set(0, 1_u32.to_ne_bytes()),
        instruction(0x61, 0x12, ADDRESS, [0; 4]),
    ];
    if let Some(endpoint) = endpoint {
        let port = u32::from(endpoint.port().to_be()).to_ne_bytes();
        program.push(skip_unless_service(4));
        program.extend([
            set(2, endpoint.ip().octets()),
            store_r2(ADDRESS),
            set(2, port),
            store_r2(PORT),
        ]);
    } else {
        program.extend([skip_unless_service(1), set(0, [0; 4])]);
    }
    program.push(instruction(0x95, 0, 0, [0; 4]));
    program
}

fn ipv4(address: SocketAddr) -> Result<SocketAddrV4> {
    match address {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => bail!("the balancer handles only IPv4"),
    }
}
