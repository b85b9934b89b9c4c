//! The certificate probe: one TLS handshake with each local endpoint of a backend.
//!
//! TLS 1.3 hides the certificate from the sensor. A request names a backend and never an address,
//! so whoever reaches the event API cannot make the agent dial anywhere else.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use axum::{
    Json, Router,
    extract::{Query, State},
    http::StatusCode,
    routing::post,
};
use futures::future::join_all;
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use serde::Deserialize;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{allowance::Allowance, expiry::Place, tracer::Shared};
use crate::{
    diagnose::facts::listeners::accepts,
    model::{Certificate, Destination, ServedChain},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(1500);
const MOST_ENDPOINTS: usize = 8;
const LONGEST_CHAIN: usize = 8;
const INTERVAL: Duration = Duration::from_millis(250);
const BURST: u32 = 32;
const ROUND: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, String);

#[derive(Clone)]
pub(super) struct Prober {
    tracer: Shared,
    enabled: bool,
    handshakes: Allowance,
}

#[derive(Deserialize)]
struct Parameters {
    backend: String,
}

async fn certificates(
    State(prober): State<Prober>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Vec<ServedChain>>, Refusal> {
    if !prober.enabled {
        return Err((
            StatusCode::FORBIDDEN,
            "the agent runs with --no-probe\n".to_owned(),
        ));
    }
    let (name, endpoints) = prober.targets(&parameters.backend)?;
    if !prober.handshakes.take(endpoints.len()) {
        return Err((
            StatusCode::TOO_MANY_REQUESTS,
            "too many probes: try again in a few seconds\n".to_owned(),
        ));
    }
    let backend = &parameters.backend;
    let chains = endpoints.into_iter().map(async |endpoint| {
        match prober.fetch(backend, endpoint, &name).await {
            Ok(chain) => ServedChain {
                endpoint,
                chain,
                error: None,
            },
            Err(error) => ServedChain {
                endpoint,
                chain: Vec::new(),
                error: Some(format!("{error:#}")),
            },
        }
    });
    Ok(Json(join_all(chains).await))
}

impl Prober {
    pub(super) fn new(tracer: Shared, enabled: bool) -> Self {
        let handshakes = Allowance::new(INTERVAL, BURST);
        Self {
            tracer,
            enabled,
            handshakes,
        }
    }

    pub(super) fn routes(&self) -> Router {
        let routes = Router::new().route("/v1/certificates", post(certificates));
        routes.with_state(self.clone())
    }

    /// Keeps the expiries fresh, one handshake at a time.
    pub(super) async fn watch_expiries(&self) -> Infallible {
        if !self.enabled {
            return std::future::pending().await;
        }
        loop {
            sleep(ROUND).await;
            let listening = self.listening();
            let due = self.tracer.lock().expiries.due(listening, Instant::now());
            for (backend, endpoint) in due {
                if let Ok((name, allowed)) = self.targets(&backend)
                    && allowed.contains(&endpoint)
                {
                    drop(self.fetch(&backend, endpoint, &name).await);
                    sleep(INTERVAL).await;
                }
            }
        }
    }

    /// The local endpoints where a handshake would be no refusal.
    fn listening(&self) -> Vec<Place> {
        let (tracer, mut places) = (self.tracer.lock(), Vec::new());
        for watched in tracer.watchlist.backends() {
            for known in watched
                .endpoints()
                .filter(|it| it.local && it.endpoint.ready)
            {
                let (address, mut listeners) =
                    (known.endpoint.address, known.listeners.iter().flatten());
                if listeners.any(|it| accepts(it, address)) {
                    places.push((watched.identity.name.to_string(), address));
                }
            }
        }
        places
    }

    async fn fetch(
        &self,
        backend: &str,
        endpoint: SocketAddr,
        name: &str,
    ) -> Result<Vec<Certificate>> {
        let fetched = served(endpoint, name).await;
        let (place, chain) = (
            (backend.to_owned(), endpoint),
            fetched.as_deref().unwrap_or_default(),
        );
        self.tracer
            .lock()
            .expiries
            .note(place, chain, Instant::now());
        fetched
    }

    /// The name to ask for, and the addresses to ask.
    fn targets(&self, backend: &str) -> Result<(String, Vec<SocketAddr>), Refusal> {
        let tracer = self.tracer.lock();
        let mut backends = tracer.watchlist.backends();
        let Some(watched) = backends.find(|watched| *watched.identity.name == *backend) else {
            return Err((
                StatusCode::NOT_FOUND,
                "there is no such backend\n".to_owned(),
            ));
        };
        // An EndpointSlice can claim any address for any node. One of this node's processes must have it.
        let pods = watched.endpoints().filter(|known| {
            known.local && known.endpoint.pod.is_some() && known.listeners.is_some()
        });
        let addresses = pods
            .map(|known| known.endpoint.address)
            .filter(|address| is_ordinary(address.ip()));
        let addresses: Vec<_> = addresses.take(MOST_ENDPOINTS).collect();
        match (&watched.destination, watched.destination.server_name()) {
            (Destination::Service { .. }, Some(name)) if !addresses.is_empty() => {
                Ok((name, addresses))
            }
            _ => Err((
                StatusCode::FORBIDDEN,
                "only a Service's pods on this node are probed\n".to_owned(),
            )),
        }
    }
}

fn is_ordinary(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

async fn served(endpoint: SocketAddr, name: &str) -> Result<Vec<Certificate>> {
    let collector = Arc::new(Collector::default());
    let provider = CryptoProvider::get_default().context("no cryptography is set up")?;
    let config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(collector.clone())
        .with_no_client_auth();
    let name = ServerName::try_from(name.to_owned())?;
    let handshake = async {
        let stream = TcpStream::connect(endpoint).await?;
        TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await?
            .shutdown()
            .await
    };
    let ended = timeout(HANDSHAKE_TIMEOUT, handshake).await;
    // A server that demands a client certificate has shown its own before it hangs up.
    let chain = std::mem::take(&mut *collector.0.lock().unwrap_or_else(PoisonError::into_inner));
    match ended {
        _ if !chain.is_empty() => Ok(chain),
        Ok(Ok(())) => Err(anyhow!("it cannot be parsed")),
        Ok(Err(error)) => Err(anyhow!(error).context("the handshake failed")),
        Err(_) => Err(anyhow!("the handshake timed out")),
    }
}

/// Accepts any certificate: the point is to see bad ones, and nothing is sent after the handshake.
#[derive(Debug, Default)]
struct Collector(Mutex<Vec<Certificate>>);

impl ServerCertVerifier for Collector {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = std::iter::once(leaf)
            .chain(intermediates)
            .take(LONGEST_CHAIN);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            chain.map_while(|der| Certificate::parse(der)).collect();
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let provider = CryptoProvider::get_default();
        let schemes = provider.map(|provider| {
            provider
                .signature_verification_algorithms
                .supported_schemes()
        });
        let mut schemes = schemes.unwrap_or_default();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picks_no_address_that_is_special() {
        for ip in [
            "127.0.0.1",
            "::1",
            "::ffff:127.0.0.2",
            "169.254.0.7",
            "fe80::1",
            "0.0.0.0",
            "224.0.0.1",
        ] {
            assert!(!is_ordinary(ip.parse().unwrap()), "{ip}");
        }
        assert!(is_ordinary("10.244.1.2".parse().unwrap()));
    }
}
