//! Certificate authorities and the certificates they issue.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, SigningKey, date_time_ymd,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM files.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Whom a certificate is for.
#[derive(Default)]
pub struct Subject<'a> {
    pub common_name: &'a str,
    /// Kubernetes reads this as the user's group.
    pub organization: Option<&'a str>,
    /// DNS names and IP addresses.
    pub names: Vec<String>,
    pub expired: bool,
    pub only_for_clients: bool,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate()?,
        )?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// As a `caBundle` field holds it.
    pub fn bundle(&self) -> String {
        BASE64_STANDARD.encode(self.pem())
    }

    /// The same certificate as X.509 v1, which MicroK8s gives its users. Returns it in PEM.
    pub fn reissue_as_v1(&self, certificate: &Path) -> Result<String> {
        let der = CertificateDer::from_pem_file(certificate)?;
        let [signed, algorithm, _] = elements(&der)[..] else {
            bail!("not a certificate");
        };
        let fields = elements(signed);
        // The first field is the version, and the last has the extensions.
        let signed = element(0x30, &fields[1..fields.len() - 1].concat());
        let signature = element(0x03, &[vec![0], self.0.key().sign(&signed)?].concat());
        let whole = element(0x30, &[&signed, algorithm, &signature].concat());
        let text = BASE64_STANDARD.encode(whole);
        Ok(format!(
            "-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n"
        ))
    }

    /// Writes a certificate, by default for both servers and clients, into `dir`.
    pub fn issue(&self, subject: Subject, dir: &Path) -> Result<Identity> {
        let mut params = CertificateParams::new(subject.names)?;
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::CommonName, subject.common_name);
        if let Some(organization) = subject.organization {
            params
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        if subject.only_for_clients {
            params.extended_key_usages.remove(0);
        }
        if subject.expired {
            params.not_before = date_time_ymd(2020, 1, 1);
            params.not_after = date_time_ymd(2021, 1, 1);
        }
        let key = KeyPair::generate()?;
        let identity = Identity {
            cert: dir.join(format!("{}.crt", subject.common_name)),
            key: dir.join(format!("{}.key", subject.common_name)),
        };
        fs::create_dir_all(dir)?;
        fs::write(&identity.cert, params.signed_by(&key, &self.0)?.pem())?;
        fs::write(&identity.key, key.serialize_pem())?;
        Ok(identity)
    }
}

/// Those within a DER sequence, each with its tag and length.
fn elements(sequence: &[u8]) -> Vec<&[u8]> {
    let lengths = |der: &[u8]| match usize::from(der[1]) {
        short @ ..0x80 => (2, short),
        long => {
            let digits = &der[2..2 + long - 0x80];
            (
                2 + digits.len(),
                digits.iter().fold(0, |sum, &it| sum << 8 | usize::from(it)),
            )
        }
    };
    let (mut rest, mut all) = (&sequence[lengths(sequence).0..], Vec::new());
    while !rest.is_empty() {
        let (head, content) = lengths(rest);
        all.extend(rest.split_off(..head + content));
    }
    all
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let [.., high, low] = content.len().to_be_bytes();
    let head: &[u8] = match content.len() {
        ..0x80 => &[tag, low],
        0x80..0x100 => &[tag, 0x81, low],
        _ => &[tag, 0x82, high, low],
    };
    [head, content].concat()
}
