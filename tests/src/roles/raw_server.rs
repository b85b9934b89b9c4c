//! Servers that never get through a TLS handshake.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Behaviour {
    ResetAfterHello,
    CloseAfterHello,
    /// Reads, and never writes.
    Stall,
    PlainHttp,
    /// Listens with a full accept queue.
    NeverAccept,
}

pub fn run(address: SocketAddr, behaviour: Behaviour) -> Result<()> {
    if behaviour == Behaviour::NeverAccept {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.bind(&address.into())?;
        socket.listen(0)?;
        // A backlog of 0 holds one connection. This one comes over loopback.
        let _filler = TcpStream::connect(address)?;
        super::ready_and_idle();
    }
    serve(address, move |stream| misbehave(stream, behaviour))
}

/// Handles each connection on a thread of its own.
pub(super) fn serve(
    address: SocketAddr,
    handle: impl Fn(TcpStream) -> Result<()> + Sync,
) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    println!("ready");
    thread::scope(|scope| {
        loop {
            let (stream, peer) = listener.accept()?;
            let handle = &handle;
            scope.spawn(move || handle(stream).map_err(|error| eprintln!("{peer}: {error:#}")));
        }
    })
}

/// Makes closing the socket send RST instead of FIN.
pub(super) fn reset_on_close(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_linger(Some(Duration::ZERO))
}

fn misbehave(mut stream: TcpStream, behaviour: Behaviour) -> Result<()> {
    // Closing with any of the ClientHello unread would turn a FIN into RST.
    let mut header = [0; 5];
    stream.read_exact(&mut header)?;
    stream.read_exact(&mut vec![
        0;
        u16::from_be_bytes([header[3], header[4]]).into()
    ])?;
    match behaviour {
        Behaviour::ResetAfterHello => reset_on_close(&stream)?,
        Behaviour::PlainHttp => {
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")?;
        }
        Behaviour::Stall => drop(io::copy(&mut stream, &mut io::sink())?),
        Behaviour::CloseAfterHello | Behaviour::NeverAccept => {}
    }
    Ok(())
}
