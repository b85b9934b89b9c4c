//! What runs inside nodes and pods. A program that uses the lab starts itself again in these roles.

pub mod client;
pub mod mesh_proxy;
mod node_init;
pub mod raw_server;
pub mod review;
pub mod tls_server;

pub(crate) use tls_server::{provider, roots};

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, exit};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::command;

const ROLE_VARIABLE: &str = "WEBHOOK_TRACE_LAB_ROLE";

#[derive(Deserialize, Serialize)]
pub enum Role {
    NodeInit {
        hostname: String,
        hosts: PathBuf,
    },
    /// Holds a pod's namespaces open.
    Pause,
    TlsServer(tls_server::Config),
    RawServer(SocketAddr, raw_server::Behaviour),
    /// Listens on this port.
    MeshProxy(u16),
    Client(client::Config),
}

impl Role {
    pub fn command(&self) -> Result<Command> {
        self.command_as(&env::current_exe()?)
    }

    /// `program` is a link to the running executable.
    pub fn command_as(&self, program: &Path) -> Result<Command> {
        let mut command = command(program);
        command.env(ROLE_VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    fn play(self) -> Result<()> {
        match self {
            Self::NodeInit { hostname, hosts } => node_init::run(&hostname, &hosts),
            Self::Pause => ready_and_idle(),
            Self::TlsServer(config) => tls_server::run(&config),
            Self::RawServer(address, behaviour) => raw_server::run(address, behaviour),
            Self::MeshProxy(port) => mesh_proxy::run(port),
            Self::Client(config) => client::run(&config),
        }
    }
}

/// The first call of `main`. It returns only if this process was not started in a role.
pub fn play_if_asked() {
    let Ok(role) = env::var(ROLE_VARIABLE) else {
        return;
    };
    let role = serde_json::from_str(&role).map_err(Into::into);
    if let Err(error) = role.and_then(Role::play) {
        eprintln!("{error:#}");
        exit(1);
    }
    exit(0);
}

fn ready_and_idle() -> ! {
    println!("ready");
    loop {
        std::thread::park();
    }
}
