//! A caller that is not the lab's API server: a tunnel, a kubelet's probe, an ordinary process.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde::{Deserialize, Serialize};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::Role;
use super::raw_server::reset_on_close;
use super::review::Handler;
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
    /// One admission review, to be handled in this way.
    Review {
        server_name: String,
        ca: PathBuf,
        handler: Handler,
    },
    /// The same again and again, on new connections. Fails with the first that fails.
    Repeat {
        times: u32,
        pause: Duration,
        action: Box<Action>,
    },
    /// Sends SYNs to this many ports in turn, and waits for no answer.
    Flood { syns: u32, ports: u16 },
    /// The same, and then keeps every socket open until it is ended.
    Hold { syns: u32, ports: u16 },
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
    act(config.to, &config.action)
}

fn act(to: SocketAddr, action: &Action) -> Result<()> {
    let connect = || -> Result<TcpStream> {
        let limit = Duration::from_secs(5);
        let socket = TcpStream::connect_timeout(&to, limit)?;
        socket.set_read_timeout(Some(limit))?;
        Ok(socket)
    };
    match action {
        Action::Repeat {
            times,
            pause,
            action,
        } => {
            for _ in 0..*times {
                act(to, action)?;
                std::thread::sleep(*pause);
            }
        }
        Action::Flood { syns, ports } | Action::Hold { syns, ports } => {
            let (holds, mut held) = (matches!(action, Action::Hold { .. }), Vec::new());
            for (_, offset) in (0..*syns).zip((0..*ports).cycle()) {
                let socket =
                    Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
                let _ = socket.connect(&SocketAddr::new(to.ip(), to.port() + offset).into());
                held.extend(holds.then_some(socket));
            }
            if holds {
                super::ready_and_idle();
            }
        }
        Action::Connect => drop(connect()?),
        Action::ConnectAndReset => reset_on_close(&connect()?)?,
        Action::Get { server_name, ca } => {
            let request = format!("GET /healthz HTTP/1.1\r\nHost: {server_name}\r\n\r\n");
            exchange(connect()?, server_name, ca, &request)?;
        }
        Action::Review {
            server_name,
            ca,
            handler,
        } => {
            let body = json!({"request": {"object": {"data": {"handler": handler}}}}).to_string();
            let request = format!(
                "POST /review HTTP/1.1\r\nHost: {server_name}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            exchange(connect()?, server_name, ca, &request)?;
        }
    }
    Ok(())
}

fn exchange(socket: TcpStream, server_name: &str, ca: &Path, request: &str) -> Result<()> {
    let tls = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca)?)
        .with_no_client_auth();
    let connection = ClientConnection::new(Arc::new(tls), server_name.to_owned().try_into()?)?;
    let mut stream = StreamOwned::new(connection, socket);
    stream.write_all(request.as_bytes())?;
    read_message(&mut BufReader::new(&mut stream))?.context("no response")?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}
