//! A second API server, on the same etcd.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;

use super::{Api, Lab, NodeId, control_plane};
use crate::host::Process;

pub struct Replica {
    pub address: SocketAddr,
    pub api: Api,
    _process: Process,
}

impl Lab {
    /// It runs on `cp` and is no endpoint of the Service `kubernetes`, as behind a load balancer.
    pub fn start_replica(&self) -> Result<Replica> {
        let cp = self.node(NodeId::Cp);
        let address = SocketAddr::new(
            cp.id.address(self.options.primary_family()),
            cp.unused_port(),
        );
        let dir = self.site.dir.join(format!("replica-{}", address.port()));
        fs::create_dir(&dir)?;
        fs::copy(self.ca_file(), dir.join("ca.crt"))?;
        let mut command = control_plane::apiserver(&self.ca, &dir, &self.options)?;
        command
            .arg(format!("--secure-port={}", address.port()))
            .arg("--endpoint-reconciler-type=none");
        let mut process = cp.host.spawn("replica", command)?;
        let api = Api::new(
            format!("https://{address}"),
            cp.host.net.clone(),
            &self.ca.pem(),
        )?;
        process.wait_until(|_| {
            api.request("GET", "/readyz", None)
                .is_ok_and(|r| r.code == 200)
        })?;
        Ok(Replica {
            address,
            api,
            _process: process,
        })
    }
}
