//! The only place that knows what kind of byte stream joins two nodes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};

pub struct Listener(TcpListener);

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        TcpListener::bind(address).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.0, token, Interest::READABLE)
    }

    pub fn accept(&self) -> io::Result<Stream> {
        self.0.accept().map(|(socket, _)| Stream(socket))
    }
}

/// A connection that no worker has yet.
pub struct Stream(TcpStream);

impl Stream {
    /// Blocks to resolve a host name, but not to connect. Each `attempt` takes another of the
    /// name's addresses, since only one of them may be listened on.
    pub fn dial(address: &str, attempt: usize) -> io::Result<Self> {
        let addresses: Vec<_> = address.to_socket_addrs()?.collect();
        let address = addresses
            .iter()
            .cycle()
            .nth(attempt % addresses.len().max(1));
        TcpStream::connect(*address.ok_or(io::ErrorKind::NotFound)?).map(Self)
    }

    pub(super) fn register(mut self, registry: &Registry, token: Token) -> io::Result<Socket> {
        self.0.set_nodelay(true)?;
        registry.register(&mut self.0, token, Interest::READABLE | Interest::WRITABLE)?;
        // The standard type can read into memory without zeroing it first.
        Ok(Socket(self.0.into()))
    }
}

pub(super) struct Socket(std::net::TcpStream);

impl Socket {
    pub fn bytes(&mut self) -> &mut (impl Read + Write) {
        &mut self.0
    }
}
