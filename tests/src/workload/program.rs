//! What a pod runs.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use anyhow::Result;

use super::Pod;
use crate::cluster::{Authority, Family, Identity, Subject};
use crate::host::command;
use crate::programs;
use crate::roles::Role;
use crate::roles::raw_server::Behaviour;
use crate::roles::tls_server::{Config, TlsVersion};

/// Built from `servers/go`.
const GO_SERVER: &str = "lab-webhook-go";
const OPENSSL_SERVER: &str = include_str!("../../servers/openssl.py");

#[derive(Clone, Copy, Debug)]
pub enum Program {
    /// Nothing listens.
    Idle,
    Tls(Tls),
    Raw(Behaviour),
}

impl From<Tls> for Program {
    fn from(tls: Tls) -> Self {
        Self::Tls(tls)
    }
}

impl From<Behaviour> for Program {
    fn from(behaviour: Behaviour) -> Self {
        Self::Raw(behaviour)
    }
}

/// A webhook server. The default one is healthy.
#[derive(Clone, Copy, Debug)]
pub struct Tls {
    pub stack: Stack,
    pub version: TlsVersion,
    pub certificate: Certificate,
    pub client_certificate: ClientCertificate,
    /// Makes a TLS 1.3 caller send a second hello.
    pub only_p384: bool,
    pub idle_seconds: u64,
    pub http2: bool,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            stack: Stack::Rustls,
            version: TlsVersion::V13,
            certificate: Certificate::Valid,
            client_certificate: ClientCertificate::NotAsked,
            only_p384: false,
            idle_seconds: 600,
            http2: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    Rustls,
    Go,
    OpenSsl,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certificate {
    Valid,
    /// Valid, and several segments long.
    Large,
    Untrusted,
    Expired,
    WrongName,
    /// Its extended key usage lacks `serverAuth`.
    ForClients,
    /// As a kubelet has.
    OfNode,
    /// Only the Go server can.
    Missing,
}

/// The API server has none to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientCertificate {
    NotAsked,
    Optional,
    Required,
}

/// Where a program listens, which need not be where its Service sends calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listen {
    AsDeclared,
    OnLoopback,
    OnPort(u16),
}

impl Program {
    pub(super) fn command(self, pod: &Pod) -> Result<Option<Command>> {
        let listen = listen_address(pod);
        let tls = match self {
            Self::Idle => return Ok(None),
            Self::Raw(Behaviour::NeverAccept) => {
                return Role::RawServer(pod.endpoint(), Behaviour::NeverAccept)
                    .command()
                    .map(Some);
            }
            Self::Raw(behaviour) => return Role::RawServer(listen, behaviour).command().map(Some),
            Self::Tls(tls) => tls,
        };
        let config = Config {
            pod: pod.spec.name.clone(),
            listen,
            identity: identity(pod, tls.certificate)?,
            version: tls.version,
            client_ca: (tls.client_certificate != ClientCertificate::NotAsked)
                .then(|| pod.namespace.lab.ca_file()),
            client_certificate_optional: tls.client_certificate == ClientCertificate::Optional,
            only_p384: tls.only_p384,
            idle_seconds: tls.idle_seconds,
            http2: tls.http2,
            tickets: true,
        };
        let mut server = match tls.stack {
            Stack::Rustls => return Role::TlsServer(config).command().map(Some),
            Stack::Go => command(programs::find(GO_SERVER)?),
            Stack::OpenSsl => {
                let mut python = command(programs::python()?);
                python.args(["-I", "-c", OPENSSL_SERVER]);
                python
            }
        };
        server.arg(serde_json::to_string(&config)?);
        Ok(Some(server))
    }
}

fn listen_address(pod: &Pod) -> SocketAddr {
    let options = &pod.namespace.lab.options;
    // An IPv6 wildcard serves both families.
    let widest = if options.families.contains(&Family::V6) {
        Family::V6
    } else {
        Family::V4
    };
    match pod.spec.listen {
        Listen::AsDeclared => SocketAddr::new(widest.unspecified(), pod.port),
        Listen::OnLoopback => SocketAddr::new(options.primary_family().loopback(), pod.port),
        Listen::OnPort(port) => SocketAddr::new(widest.unspecified(), port),
    }
}

fn identity(pod: &Pod, certificate: Certificate) -> Result<Identity> {
    let namespace = &pod.namespace;
    let mut names = vec![
        format!("webhook.{}.svc", namespace.name),
        format!("*.{}.svc", namespace.name),
        namespace.external_name(),
        Family::V4.loopback().to_string(),
    ];
    names.extend(pod.addresses.iter().map(IpAddr::to_string));
    match certificate {
        Certificate::WrongName => names = vec!["webhook.elsewhere.svc".to_owned()],
        Certificate::Large => names.extend((0..200).map(|n| format!("alias-{n}.padding.lab.test"))),
        Certificate::OfNode => names = vec![pod.spec.node.name().to_owned()],
        Certificate::Missing => return Ok(Identity::default()),
        Certificate::Valid
        | Certificate::Untrusted
        | Certificate::Expired
        | Certificate::ForClients => {}
    }
    let subject = Subject {
        common_name: &pod.spec.name,
        organization: None,
        names,
        expired: certificate == Certificate::Expired,
        only_for_clients: certificate == Certificate::ForClients,
    };
    if certificate == Certificate::Untrusted {
        return Authority::new("another-ca")?.issue(subject, &namespace.dir());
    }
    namespace.lab.ca.issue(subject, &namespace.dir())
}
