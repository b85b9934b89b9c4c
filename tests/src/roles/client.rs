//! A caller that is not the lab's API server: a tunnel, a kubelet's probe, an ordinary process.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use super::Role;
use super::raw_server::reset_on_close;
use super::tls_server::{provider, read_message, roots};
use crate::host::{Finished, Host};
use crate::{programs, sandbox};

#[derive(Deserialize, Serialize)]
pub struct Config {
    pub to: SocketAddr,
    pub action: Action,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Action {
    /// Connects, and closes with FIN.
    Connect,
    /// Connects, and closes with RST, as a kubelet's TCP probe does.
    ConnectAndReset,
    /// One HTTPS request.
    Get { server_name: String, ca: PathBuf },
}

impl Config {
    /// Runs the client on `host`, as a process named `name`.
    pub fn run_as(self, name: &str, host: &Host) -> Result<Finished> {
        let dir = tempfile::tempdir_in(&sandbox::scratch()?.dir)?;
        let program = programs::alias(&std::env::current_exe()?, name, dir.path())?;
        host.run(Role::Client(self).command_as(&program)?)
    }
}

pub(super) fn run(config: &Config) -> Result<()> {
    let limit = Duration::from_secs(5);
    let socket = TcpStream::connect_timeout(&config.to, limit)?;
    socket.set_read_timeout(Some(limit))?;
    match &config.action {
        Action::Connect => {}
        Action::ConnectAndReset => reset_on_close(&socket)?,
        Action::Get { server_name, ca } => {
            let tls = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots(ca)?)
                .with_no_client_auth();
            let connection = ClientConnection::new(Arc::new(tls), server_name.clone().try_into()?)?;
            let mut stream = StreamOwned::new(connection, socket);
            let request = format!("GET /healthz HTTP/1.1\r\nHost: {server_name}\r\n\r\n");
            stream.write_all(request.as_bytes())?;
            read_message(&mut BufReader::new(&mut stream))?.context("no response")?;
            stream.conn.send_close_notify();
            stream.flush()?;
        }
    }
    Ok(())
}
