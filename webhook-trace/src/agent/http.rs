//! An HTTP server with bounds on its clients, their requests and their time.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt::TcpUserTimeout};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
};

const MOST_CLIENTS: usize = 64;
/// For a request's head. No route reads a body.
const LARGEST_REQUEST: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A client that reads nothing for this long loses its place.
const STALL_TIMEOUT_MS: u32 = 60_000;
const BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 17\r\n\r\ntoo many clients\n";

pub(super) fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(128)
    };
    listen().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "cannot listen on {address}: the port is in use, perhaps by another agent. Stop that, \
             or choose another with {flag}"
        ),
        _ => anyhow!("cannot listen on {address}: {error}. Choose another address with {flag}"),
    })
}

pub(super) async fn serve(listener: TcpListener, routes: Router) {
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely. That passes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            let _ = stream
                .into_std()
                .and_then(|mut stream| io::Write::write(&mut stream, BUSY));
            continue;
        };
        let _ = stream.set_nodelay(true);
        let _ = setsockopt(&stream, TcpUserTimeout, &STALL_TIMEOUT_MS);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(LARGEST_REQUEST)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(routes.clone()),
            );
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!("a client left: {error}");
            }
            drop(place);
        });
    }
}
