//! etcd and kube-apiserver, on the node `cp`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::api::ADMIN_TOKEN;
use super::{Api, Authority, Family, Lab, Node, NodeId, Options, Subject};
use crate::host::{Process, command};
use crate::programs;

const PORT: u16 = 6443;

pub(super) struct ControlPlane {
    apiserver: Mutex<Option<Process>>,
    _etcd: Process,
}

impl ControlPlane {
    pub fn start(cp: &Node, ca: &Authority, dir: &Path, options: &Options) -> Result<(Self, Api)> {
        let mut etcd = command("etcd");
        etcd.args(["--unsafe-no-fsync", "--log-level=warn"])
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            .arg("--listen-client-urls=http://127.0.0.1:2379")
            .arg("--advertise-client-urls=http://127.0.0.1:2379")
            .arg("--listen-peer-urls=http://127.0.0.1:2380")
            .arg("--data-dir")
            .arg(dir.join("etcd"));
        let mut etcd = cp.host.spawn("etcd", etcd)?;
        let listens = || Ok(TcpStream::connect("127.0.0.1:2379")?);
        etcd.wait_until(|_| cp.host.net.enter(listens).is_ok())?;

        let address = SocketAddr::new(cp.id.address(options.primary_family()), PORT);
        let api = Api::new(format!("https://{address}"), cp.host.net.clone(), &ca.pem())?;
        let control_plane = Self {
            apiserver: Mutex::new(Some(serve(cp, &api, ca, dir, options)?)),
            _etcd: etcd,
        };
        Ok((control_plane, api))
    }

    fn apiserver(&self) -> MutexGuard<'_, Option<Process>> {
        self.apiserver
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lab {
    /// Returns once it has ended.
    pub fn stop_api_server(&self, signal: Signal) -> Result<()> {
        let process = self.control_plane.apiserver().take();
        let process = process.context("the API server is not running")?;
        process.signal(signal)?;
        process.finish().map(drop)
    }

    pub fn restart_api_server(&self) -> Result<()> {
        let (cp, dir) = (self.node(NodeId::Cp), &self.site.dir);
        *self.control_plane.apiserver() = Some(serve(cp, &self.api, &self.ca, dir, &self.options)?);
        Ok(())
    }
}

fn serve(cp: &Node, api: &Api, ca: &Authority, dir: &Path, options: &Options) -> Result<Process> {
    let host = if options.apiserver_in_root_cgroup {
        &cp.host
    } else {
        &cp.services
    };
    let mut process = host.spawn("kube-apiserver", apiserver(ca, dir, options)?)?;
    let ok = |path| api.request("GET", path, None).is_ok_and(|r| r.code == 200);
    process
        .wait_until(|_| ok("/readyz") && ok("/api/v1/namespaces/default/services/kubernetes"))?;
    Ok(process)
}

pub(super) fn apiserver(ca: &Authority, dir: &Path, options: &Options) -> Result<Command> {
    let family = options.primary_family();
    let mut names = vec!["kubernetes.default.svc".to_owned()];
    for &family in options.families {
        let addresses = [
            NodeId::Cp.address(family),
            family.kubernetes_service(),
            family.loopback(),
        ];
        names.extend(addresses.map(|address| address.to_string()));
    }
    let subject = Subject {
        common_name: "kube-apiserver",
        organization: Some("system:masters"),
        names,
        ..Subject::default()
    };
    let identity = ca.issue(subject, dir)?;
    let tokens = dir.join("tokens.csv");
    fs::write(
        &tokens,
        format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
    )?;
    let ca_file = dir.join("ca.crt");

    let program = programs::find("kube-apiserver")?;
    let mut apiserver = command(programs::alias(&program, options.apiserver_name, dir)?);
    for (flag, file) in [
        ("--tls-cert-file", &identity.cert),
        ("--tls-private-key-file", &identity.key),
        ("--kubelet-client-certificate", &identity.cert),
        ("--kubelet-client-key", &identity.key),
        ("--service-account-key-file", &identity.cert),
        ("--service-account-signing-key-file", &identity.key),
        ("--client-ca-file", &ca_file),
        ("--token-auth-file", &tokens),
    ] {
        apiserver.arg(flag).arg(file);
    }
    apiserver
        .args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
        ])
        .arg(format!("--secure-port={PORT}"))
        .arg(format!("--bind-address={}", family.unspecified()))
        .arg(format!(
            "--advertise-address={}",
            NodeId::Cp.address(family)
        ))
        .arg(format!(
            "--service-cluster-ip-range={}",
            options.per_family(Family::service_cidr)
        ))
        .arg(format!(
            "--enable-aggregator-routing={}",
            options.aggregator_routing
        ))
        .args(&options.apiserver_args)
        // Memory is cheaper than the collector's share of a small machine.
        .env("GOGC", "400")
        .envs(options.apiserver_env.iter().cloned());
    Ok(apiserver)
}
