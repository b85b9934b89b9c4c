//! A port on `cp` whose connections the kernel accepts, and nobody ever reads.

use std::net::{SocketAddr, TcpListener};

use anyhow::Result;
use webhook_trace_lab::cluster::{Lab, NodeId};

pub struct Mute {
    pub address: SocketAddr,
    _listener: TcpListener,
}

impl Mute {
    pub fn start(lab: &Lab) -> Result<Self> {
        let net = &lab.node(NodeId::Cp).host.net;
        let listener = net.enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
        Ok(Self {
            address: listener.local_addr()?,
            _listener: listener,
        })
    }

    /// The flag that names it as an agent.
    pub fn as_agent(&self) -> String {
        format!("--agent={}", self.address)
    }
}
