//! A mesh's sidecar, as far as TCP shows it: it takes the pod's redirected connections, and dials
//! the port that each was meant for.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use socket2::{Domain, SockRef, Socket, Type};

use super::raw_server::serve;

pub const ISTIO_PORT: u16 = 15006;
pub const LINKERD_PORT: u16 = 4143;
/// Istio's proxy dials its own pod from this address.
pub const SOURCE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 6);

/// For nft, in the pod.
pub fn redirect_rules(port: u16) -> String {
    format!(
        "table ip mesh {{ chain in {{ type nat hook prerouting priority dstnat; meta l4proto tcp \
         redirect to :{port}; }}; }}"
    )
}

pub(super) fn run(port: u16) -> Result<()> {
    serve((Ipv4Addr::UNSPECIFIED, port).into(), |caller| {
        let meant_for = SockRef::from(&caller).original_dst_v4()?;
        let server = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        server.bind(&SocketAddr::from((SOURCE, 0)).into())?;
        server.connect(&meant_for).context("the pod refused")?;
        let server = TcpStream::from(server);
        let copy = |mut from: &TcpStream, mut to: &TcpStream| {
            (
                to.set_nodelay(true),
                io::copy(&mut from, &mut to),
                to.shutdown(Shutdown::Write),
            )
        };
        thread::scope(|scope| {
            scope.spawn(|| copy(&caller, &server));
            scope.spawn(|| copy(&server, &caller));
        });
        Ok(())
    })
}
