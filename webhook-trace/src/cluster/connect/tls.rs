//! TLS towards the API server, with what Go accepts and webpki does not.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

pub enum Trust<'a> {
    Anybody,
    System,
    /// In PEM.
    Authorities(&'a [u8]),
}

pub fn config(trust: &Trust, identity: Option<&(Vec<u8>, Vec<u8>)>) -> Result<ClientConfig> {
    let provider = CryptoProvider::get_default().context("there is no TLS provider")?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let mut verifier = Verifier {
        chains: None,
        pinned: Vec::new(),
        schemes: provider
            .signature_verification_algorithms
            .supported_schemes(),
    };
    match trust {
        Trust::Anybody => {}
        Trust::System => {
            let system = rustls_platform_verifier::Verifier::new(provider.clone())?;
            verifier.chains = Some(Arc::new(system));
        }
        Trust::Authorities(pem) => {
            verifier.pinned = certificates("certificate-authority", pem)?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(verifier.pinned.clone());
            verifier.chains = Some(
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()?,
            );
        }
    }
    let builder = (builder.dangerous()).with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key).context("the client-key holds no key in PEM")?;
    let key = provider.key_provider.load_private_key(key);
    // rustls's usual way parses the certificate, and refuses the X.509 v1 that MicroK8s issues.
    let key = CertifiedKey::new(
        certificates("client-certificate", chain)?,
        key.context("the client-key is of a kind that is not supported")?,
    );
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))))
}

fn certificates(field: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect::<Vec<_>>();
    ensure!(!all.is_empty(), "the {field} holds no certificate in PEM");
    Ok(all)
}

#[derive(Debug)]
struct Verifier {
    /// Unset under `insecure-skip-tls-verify`.
    chains: Option<Arc<dyn ServerCertVerifier>>,
    /// Go trusts a server's own certificate if that is listed as an authority.
    pinned: Vec<CertificateDer<'static>>,
    schemes: Vec<SignatureScheme>,
}

type Verdict<T> = Result<T, rustls::Error>;

impl Verifier {
    fn signature(
        &self,
        verify: impl FnOnce(&dyn ServerCertVerifier) -> Verdict<HandshakeSignatureValid>,
    ) -> Verdict<HandshakeSignatureValid> {
        (self.chains.as_deref()).map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match &self.chains {
            None => {}
            Some(_) if self.pinned.contains(leaf) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                if !parse_x509_certificate(leaf).is_ok_and(|(_, it)| it.validity().is_valid()) {
                    return Err(CertificateError::Expired.into());
                }
            }
            Some(chains) => return chains.verify_server_cert(leaf, intermediates, name, ocsp, now),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|it| it.verify_tls12_signature(message, leaf, signed))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|it| it.verify_tls13_signature(message, leaf, signed))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
