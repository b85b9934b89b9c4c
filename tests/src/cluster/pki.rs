//! Certificate authorities and the certificates they issue.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd,
};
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
