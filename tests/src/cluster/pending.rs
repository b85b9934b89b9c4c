//! A request to the API server whose response is read later, or never. One thread can hold
//! thousands.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use super::{ADMIN_TOKEN, Lab, NodeId};
use crate::roles::{provider, roots};

/// Dropping it hangs up.
pub struct Pending(StreamOwned<ClientConnection, TcpStream>);

impl Pending {
    /// Completes the TLS handshake, so that [`Self::post`] takes no time.
    pub fn connect(lab: &Lab) -> Result<Self> {
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(&lab.ca_file())?)
            .with_no_client_auth();
        let address = lab.api.address()?;
        let net = &lab.node(NodeId::Cp).host.net;
        let mut socket = net.enter(|| Ok(TcpStream::connect(address)?))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(45)))?;
        let mut connection = ClientConnection::new(Arc::new(tls), address.ip().into())?;
        connection.complete_io(&mut socket)?;
        Ok(Self(StreamOwned::new(connection, socket)))
    }

    pub fn post(&mut self, path: &str, body: &Value) -> Result<()> {
        let body = body.to_string();
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: lab\r\nAuthorization: Bearer \
             {ADMIN_TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.write_all(request.as_bytes())?;
        Ok(self.0.flush()?)
    }

    /// Waits for the response. At the request's own timeout, the API server may hang up instead.
    pub fn finish(mut self) -> Result<()> {
        match self.0.read(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("no response came"),
            _ => Ok(()),
        }
    }
}
