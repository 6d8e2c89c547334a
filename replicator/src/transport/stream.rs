//! The only place that knows what kind of byte stream joins two nodes.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};

use super::plain::PlainSocket;
use super::socket::Socket;
#[cfg(feature = "tls")]
use super::tls::MutualTls;

/// What all of a node's connections are wrapped in.
pub enum Security {
    Plain,
    #[cfg(feature = "tls")]
    Tls(MutualTls),
}

impl Security {
    /// Says why a peer would refuse this node, which advertises `address`.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub fn check_identity(&self, address: &str) -> io::Result<()> {
        match self {
            Self::Plain => Ok(()),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.check_identity(address),
        }
    }
}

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
        self.0.accept().map(|(tcp, remote)| Stream {
            tcp,
            remote,
            dialled: None,
        })
    }
}

/// A connection that no worker has yet.
pub struct Stream {
    tcp: TcpStream,
    remote: SocketAddr,
    /// The address as the peer advertises it, if this node dialled.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    dialled: Option<String>,
}

impl Stream {
    /// Blocks to resolve a host name. Each `attempt` takes another of the name's addresses, since only
    /// one of them may be listened on.
    pub fn resolve(address: &str, attempt: usize) -> io::Result<SocketAddr> {
        let addresses: Vec<_> = address.to_socket_addrs()?.collect();
        let remote = addresses.get(attempt % addresses.len().max(1));
        Ok(*remote.ok_or(io::ErrorKind::NotFound)?)
    }

    /// Begins to connect to `remote`, which `address` has been resolved to.
    pub fn dial(address: &str, remote: SocketAddr) -> io::Result<Self> {
        Ok(Self {
            tcp: TcpStream::connect(remote)?,
            remote,
            dialled: Some(address.to_owned()),
        })
    }

    pub(super) fn remote(&self) -> SocketAddr {
        self.remote
    }

    pub(super) fn secure(self, security: &Security) -> io::Result<Arc<dyn Socket>> {
        self.tcp.set_nodelay(true)?;
        // The standard type can read into memory without zeroing it first.
        let tcp = std::net::TcpStream::from(self.tcp);
        Ok(match security {
            Security::Plain => Arc::new(PlainSocket::new(tcp)),
            #[cfg(feature = "tls")]
            Security::Tls(tls) => Arc::new(tls.secure(tcp, self.dialled.as_deref())?),
        })
    }
}
