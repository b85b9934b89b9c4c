//! Carries TCP from one network namespace into others: a tunnel, or a load balancer.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;

use crate::host::Netns;

pub struct Relay {
    /// On the loopback of the namespace that it was started in.
    pub address: SocketAddr,
    net: Netns,
    stopped: Arc<AtomicBool>,
}

impl Relay {
    /// Gives each connection to the next of `targets` in turn.
    pub fn start(net: &Netns, targets: Vec<(Netns, SocketAddr)>) -> Result<Self> {
        let listener = net.enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
        let relay = Self {
            address: listener.local_addr()?,
            net: net.clone(),
            stopped: Arc::default(),
        };
        let stopped = Arc::clone(&relay.stopped);
        thread::spawn(move || {
            let clients = listener
                .incoming()
                .flatten()
                .take_while(|_| !stopped.load(Ordering::SeqCst));
            for (client, (net, target)) in clients.zip(targets.into_iter().cycle()) {
                thread::spawn(move || carry(&client, &net, target));
            }
        });
        Ok(relay)
    }
}

fn carry(client: &TcpStream, net: &Netns, target: SocketAddr) -> Result<()> {
    let server = net.enter(|| Ok(TcpStream::connect(target)?))?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        (
            to.set_nodelay(true),
            io::copy(&mut from, &mut to),
            to.shutdown(Shutdown::Write),
        )
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(client, &server));
        scope.spawn(|| copy(&server, client));
    });
    Ok(())
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener. If that fails, it ends with the process.
        let _ = self.net.enter(|| Ok(TcpStream::connect(self.address)?));
    }
}
