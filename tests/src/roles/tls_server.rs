//! A webhook server on rustls.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{NamedGroup, RootCertStore, ServerConfig, ServerConnection, StreamOwned, version};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::raw_server::{reset_on_close, serve};
use super::review::{Handler, Manner, answer, handler_for};
use crate::cluster::Identity;

/// The Go and OpenSSL servers take this too, as JSON.
#[derive(Deserialize, Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct Config {
    pub pod: String,
    pub listen: SocketAddr,
    pub identity: Identity,
    pub version: TlsVersion,
    /// Ask for a client certificate from this authority.
    pub client_ca: Option<PathBuf>,
    pub client_certificate_optional: bool,
    /// Accept only a curve that callers do not offer at first, so that they must send a second hello.
    pub only_p384: bool,
    /// Close a connection that has been idle for this long.
    pub idle_seconds: u64,
    /// Offer HTTP/2. Only the Go server can.
    pub http2: bool,
    /// Send session tickets to a caller that asks for them. Only the rustls server heeds this.
    pub tickets: bool,
}

impl Config {
    /// A TLS 1.3 server with nothing unusual about it.
    pub fn new(pod: &str, listen: SocketAddr, identity: Identity) -> Self {
        Self {
            pod: pod.to_owned(),
            listen,
            identity,
            version: TlsVersion::V13,
            client_ca: None,
            client_certificate_optional: false,
            only_p384: false,
            idle_seconds: 600,
            http2: false,
            tickets: true,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum TlsVersion {
    /// Only the Go server can.
    #[serde(rename = "1.1")]
    V11,
    #[serde(rename = "1.2")]
    V12,
    #[serde(rename = "1.3")]
    V13,
}

type Stream = BufReader<StreamOwned<ServerConnection, TcpStream>>;

pub fn run(config: &Config) -> Result<()> {
    let version = match config.version {
        TlsVersion::V11 => bail!("rustls has no TLS 1.1"),
        TlsVersion::V12 => &version::TLS12,
        TlsVersion::V13 => &version::TLS13,
    };
    let mut crypto = provider();
    if config.only_p384 {
        Arc::make_mut(&mut crypto)
            .kx_groups
            .retain(|group| group.name() == NamedGroup::secp384r1);
    }
    let builder = ServerConfig::builder_with_provider(crypto).with_protocol_versions(&[version])?;
    let builder = match &config.client_ca {
        Some(ca) => {
            let mut verifier = WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider());
            if config.client_certificate_optional {
                verifier = verifier.allow_unauthenticated();
            }
            builder.with_client_cert_verifier(verifier.build()?)
        }
        None => builder.with_no_client_auth(),
    };
    let mut tls = builder.with_single_cert(
        vec![CertificateDer::from_pem_file(&config.identity.cert)?],
        PrivateKeyDer::from_pem_file(&config.identity.key)?,
    )?;
    if !config.tickets {
        tls.send_tls13_tickets = 0;
    }
    let tls = Arc::new(tls);
    serve(config.listen, |socket| {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(config.idle_seconds)))?;
        let connection = ServerConnection::new(Arc::clone(&tls))?;
        converse(
            BufReader::new(StreamOwned::new(connection, socket)),
            &config.pod,
        )
    })
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, which the Go server covers"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn roots(ca: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    Ok(Arc::new(roots))
}

fn converse(mut stream: Stream, pod: &str) -> Result<()> {
    loop {
        let body = match read_message(&mut stream) {
            Ok(Some(body)) => body,
            Ok(None) => break,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error.into()),
        };
        let review = serde_json::from_slice(&body).unwrap_or(Value::Null);
        let handler = handler_for(&review, pod);
        let spaces = Manner::of(&review).announce_and_wait();
        let verdict = |allowed| {
            (
                "200 OK",
                format!("{}{spaces}", answer(&review, allowed, pod)),
            )
        };
        let (status, body) = match handler {
            Handler::Allow | Handler::AllowAndClose => verdict(true),
            Handler::Deny => verdict(false),
            Handler::AllowLate => {
                std::thread::sleep(Duration::from_secs(1));
                verdict(true)
            }
            Handler::InternalError => ("500 Internal Server Error", "it broke".to_owned()),
            Handler::NotFound => ("404 Not Found", "no such path".to_owned()),
            Handler::Hang => return Ok(io::copy(&mut stream, &mut io::sink()).map(drop)?),
            Handler::Close => return Ok(()),
            Handler::Reset => return Ok(reset_on_close(&stream.get_ref().sock)?),
        };
        let last = handler == Handler::AllowAndClose;
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nConnection: \
             {}\r\nContent-Length: {}\r\n\r\n{body}",
            if last { "close" } else { "keep-alive" },
            body.len(),
        );
        stream.get_mut().write_all(response.as_bytes())?;
        stream.get_mut().flush()?;
        if last {
            break;
        }
    }
    let StreamOwned { mut conn, mut sock } = stream.into_inner();
    conn.send_close_notify();
    conn.write_tls(&mut sock)?;
    Ok(())
}

/// Returns the body of the next HTTP/1.1 request or response, or `None` at the end of the stream.
pub(super) fn read_message(stream: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut length = 0;
    loop {
        let mut line = String::new();
        if stream.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        if line == "\r\n" {
            break;
        }
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    let mut body = Vec::new();
    stream.take(length).read_to_end(&mut body)?;
    Ok(Some(body))
}
