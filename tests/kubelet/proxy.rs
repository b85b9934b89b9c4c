//! An HTTP proxy that is a laptop's only way out, and that can be cut.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::host::Netns;

use crate::laptop::Laptop;

/// The open tunnels, or `None` while the proxy is cut.
type Tunnels = Arc<Mutex<Option<Vec<TcpStream>>>>;

pub struct Proxy(Tunnels);

impl Proxy {
    /// Moves `laptop` to a network with nothing but this proxy, and names it in the kubeconfig.
    pub fn put_before(laptop: &mut Laptop) -> Result<Self> {
        let outside = std::mem::replace(&mut laptop.net, Netns::create()?);
        let listener = laptop.net.enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
        let mut config: Value = serde_json::from_slice(&fs::read(&laptop.kubeconfig)?)?;
        config["clusters"][0]["cluster"]["proxy-url"] =
            json!(format!("http://{}", listener.local_addr()?));
        laptop.kubeconfig.set_extension("proxied");
        fs::write(&laptop.kubeconfig, config.to_string())?;

        let proxy = Self(Arc::new(Mutex::new(Some(Vec::new()))));
        let tunnels = Arc::clone(&proxy.0);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (outside, tunnels) = (outside.clone(), Arc::clone(&tunnels));
                thread::spawn(move || tunnel(&client, &outside, &tunnels));
            }
        });
        Ok(proxy)
    }

    /// Breaks every tunnel, and refuses new ones for as long as `work` takes.
    pub fn while_cut(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let open = self.0.lock().unwrap().take().unwrap_or_default();
        let broken = open
            .iter()
            .filter(|stream| stream.shutdown(Shutdown::Both).is_ok());
        ensure!(broken.count() > 0, "there was no tunnel to break");
        let result = work();
        *self.0.lock().unwrap() = Some(Vec::new());
        result
    }
}

fn tunnel(mut client: &TcpStream, outside: &Netns, tunnels: &Tunnels) -> Result<()> {
    let mut from_client = BufReader::new(client);
    let lines = (&mut from_client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head
        .first()
        .and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next());
    let target: SocketAddr = target.context("not a CONNECT request")?.parse()?;
    tunnels
        .lock()
        .unwrap()
        .as_mut()
        .context("the proxy is cut")?
        .push(client.try_clone()?);

    let server = outside.enter(|| Ok(TcpStream::connect(target)?))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| {
            (
                io::copy(&mut from_client, &mut &server),
                server.shutdown(Shutdown::Both),
            )
        });
        scope.spawn(|| {
            (
                io::copy(&mut &server, &mut client),
                client.shutdown(Shutdown::Both),
            )
        });
    });
    Ok(())
}
