//! A load balancer for one Service that rewrites `connect()`, as Cilium's does.

use std::net::{SocketAddr, SocketAddrV4};

use anyhow::{Result, bail};

use crate::cluster::Node;
use crate::tiny_program::{Hook, Instruction, TinyProgram};

/// Detaches when it is dropped.
pub struct SocketBalancer {
    _program: TinyProgram,
}

impl SocketBalancer {
    /// Sends `service` to `endpoint` for every socket on `node`. With no endpoint, `connect()` fails.
    pub fn attach(node: &Node, service: SocketAddr, endpoint: Option<SocketAddr>) -> Result<Self> {
        let instructions = program(ipv4(service)?, endpoint.map(ipv4).transpose()?);
        let program = TinyProgram::attach(node, Hook::CONNECT4, &instructions)?;
        Ok(Self { _program: program })
    }

    /// See [`TinyProgram::attach_overridable`].
    pub fn attach_overridable(
        node: &Node,
        service: SocketAddr,
        endpoint: SocketAddr,
    ) -> Result<()> {
        let instructions = program(ipv4(service)?, Some(ipv4(endpoint)?));
        TinyProgram::attach_overridable(node, Hook::CONNECT4, &instructions)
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
