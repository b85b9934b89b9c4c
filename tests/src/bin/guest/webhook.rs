//! A webhook server, and a client that stands in for the API server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::{Authority, Identity, Subject};
use webhook_trace_lab::host::Process;
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::client::{self, Action};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::roles::tls_server::Config;

use crate::DIR;

const SERVER_NAME: &str = "webhook.lab.test";

pub struct Certificates {
    identity: Identity,
    ca: PathBuf,
    /// This program, under the API server's name.
    caller: PathBuf,
}

impl Certificates {
    pub fn issue() -> Result<Self> {
        let (authority, dir) = (Authority::new("guest-ca")?, Path::new(DIR));
        let subject = Subject {
            common_name: "webhook",
            names: vec![SERVER_NAME.to_owned()],
            ..Subject::default()
        };
        let identity = authority.issue(subject, dir)?;
        let ca = dir.join("ca.crt");
        fs::write(&ca, authority.pem())?;
        Ok(Self {
            identity,
            ca,
            caller: programs::alias(&env::current_exe()?, "kube-apiserver", dir)?,
        })
    }

    pub fn server(&self, listen: SocketAddr) -> Role {
        // The API server asks for none.
        Role::TlsServer(Config {
            tickets: false,
            ..Config::new("webhook", listen, self.identity.clone())
        })
    }

    pub fn client(&self, to: SocketAddr, handler: Handler) -> Result<Command> {
        let action = Action::Review {
            server_name: SERVER_NAME.to_owned(),
            ca: self.ca.clone(),
            handler,
        };
        self.caller(to, action)
    }

    pub fn caller(&self, to: SocketAddr, action: Action) -> Result<Command> {
        Role::Client(client::Config { to, action }).command_as(&self.caller)
    }
}

/// Fails unless the client met `error`, or with none succeeded.
pub fn ensure_met(client: Process, error: Option<&str>) -> Result<()> {
    let finished = client.finish()?;
    let as_staged = error.map_or(finished.status.success(), |text| {
        finished.stderr.contains(text)
    });
    ensure!(
        as_staged,
        "the client should have met {error:?}: {finished}"
    );
    Ok(())
}
