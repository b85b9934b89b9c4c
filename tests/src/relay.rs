//! Carries TCP from one network namespace into others: a tunnel, or a load balancer.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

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
        Self::lagging(net, targets, Duration::ZERO)
    }

    /// Holds back what clients send, as a long way to the server would.
    pub fn lagging(net: &Netns, targets: Vec<(Netns, SocketAddr)>, lag: Duration) -> Result<Self> {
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
                thread::spawn(move || carry(&client, &net, target, lag));
            }
        });
        Ok(relay)
    }
}

fn carry(client: &TcpStream, net: &Netns, target: SocketAddr, lag: Duration) -> Result<()> {
    let server = net.enter(|| Ok(TcpStream::connect(target)?))?;
    let copy = |from: &TcpStream, mut to: &TcpStream, lag| {
        (
            to.set_nodelay(true),
            io::copy(&mut Lagging { from, lag }, &mut to),
            to.shutdown(Shutdown::Write),
        )
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(client, &server, lag));
        scope.spawn(|| copy(&server, client, Duration::ZERO));
    });
    Ok(())
}

struct Lagging<'a> {
    from: &'a TcpStream,
    lag: Duration,
}

impl Read for Lagging<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Waiting before the read lets what is sent in one burst share one lag.
        self.from.peek(&mut [0])?;
        thread::sleep(self.lag);
        self.from.read(buffer)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener. If that fails, it ends with the process.
        let _ = self.net.enter(|| Ok(TcpStream::connect(self.address)?));
    }
}
