//! Carries TCP from one network namespace into others: a tunnel, a load balancer or a long way.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::host::Netns;
use crate::wait::sleep_until;

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub round_trip: Duration,
    /// In each direction, for all connections together.
    pub bits_per_second: Option<u32>,
}

impl Link {
    pub const VPN: Self = Self {
        round_trip: Duration::from_millis(150),
        bits_per_second: Some(10_000_000),
    };

    pub fn lagging(round_trip: Duration) -> Self {
        Self {
            round_trip,
            ..Self::default()
        }
    }
}

/// Takes connections in one namespace, until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    net: Netns,
    stopped: Arc<AtomicBool>,
}

impl Listener {
    /// Each connection gets a thread, and its number.
    pub fn start(
        net: &Netns,
        address: SocketAddr,
        serve: impl Fn(TcpStream, usize) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = net.enter(|| Ok(TcpListener::bind(address)?))?;
        let (address, stopped) = (listener.local_addr()?, Arc::<AtomicBool>::default());
        let (serve, is_stopped) = (Arc::new(serve), Arc::clone(&stopped));
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for (number, client) in clients
                .take_while(|_| !is_stopped.load(Ordering::SeqCst))
                .enumerate()
            {
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(client, number));
            }
        });
        Ok(Self {
            address,
            net: net.clone(),
            stopped,
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener. If that fails, it ends with the process.
        let _ = self.net.enter(|| Ok(TcpStream::connect(self.address)?));
    }
}

pub const ANY_LOOPBACK_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

pub struct Relay {
    /// On the loopback of the namespace that it was started in.
    pub address: SocketAddr,
    /// From the clients, and to them.
    lanes: Arc<[Lane; 2]>,
    _listener: Listener,
}

impl Relay {
    /// Gives each connection to the next of `targets` in turn.
    pub fn start(net: &Netns, targets: Vec<(Netns, SocketAddr)>) -> Result<Self> {
        Self::over(Link::default(), net, targets)
    }

    pub fn over(link: Link, net: &Netns, targets: Vec<(Netns, SocketAddr)>) -> Result<Self> {
        let lanes = Arc::new([(); 2].map(|()| Lane {
            link,
            free_at: Instant::now().into(),
            bytes: AtomicUsize::new(0),
        }));
        let shared = Arc::clone(&lanes);
        let listener = Listener::start(net, ANY_LOOPBACK_PORT, move |client, number| {
            let (net, target) = &targets[number % targets.len()];
            // TCP's own handshake.
            thread::sleep(link.round_trip);
            let server = net.enter(|| Ok(TcpStream::connect(target)?))?;
            thread::scope(|scope| {
                scope.spawn(|| shared[0].carry(&client, &server));
                shared[1].carry(&server, &client);
            });
            Ok(())
        })?;
        Ok(Self {
            address: listener.address,
            lanes,
            _listener: listener,
        })
    }

    /// How many bytes it has carried, in both directions.
    pub fn bytes(&self) -> usize {
        self.lanes
            .iter()
            .map(|it| it.bytes.load(Ordering::Relaxed))
            .sum()
    }
}

/// One direction of a link.
struct Lane {
    link: Link,
    free_at: Mutex<Instant>,
    bytes: AtomicUsize,
}

impl Lane {
    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let (sender, on_the_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
        let _ = to.set_nodelay(true);
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = on_the_way.into_iter().try_for_each(|(arrival, bytes)| {
                    sleep_until(arrival);
                    to.write_all(&bytes)
                });
                to.shutdown(Shutdown::Write)
            });
            let (mut buffer, sender) = (vec![0; 16 << 10], sender);
            while let Ok(read @ 1..) = from.read(&mut buffer) {
                self.take_turn(read);
                let arrival = Instant::now() + self.link.round_trip / 2;
                if sender.send((arrival, buffer[..read].to_vec())).is_err() {
                    break;
                }
            }
        });
    }

    fn take_turn(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        if let Some(rate) = self.link.bits_per_second {
            let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
            let sent = Instant::now().max(*free_at) + Duration::from_secs(8 * bytes as u64) / rate;
            *free_at = sent;
            drop(free_at);
            sleep_until(sent);
        }
    }
}
