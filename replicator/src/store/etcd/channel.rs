//! The way to one endpoint, and the connections to it that are idle.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::grpc::Connection;
use super::resolver::Resolver;
use super::socket::Socket;
#[cfg(feature = "tls")]
use crate::tls::{Tls, server_name};

/// A firewall may have forgotten a connection that has been idle for longer.
const IDLE_MAX: Duration = Duration::from_secs(15);
/// Includes the look-up of a name, and the handshake.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Channel {
    url: String,
    resolver: Resolver,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    /// With the time at which each was last used. The latest is last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Channel {
    pub fn to(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            resolver: Resolver::new(authority(url)),
            #[cfg(feature = "tls")]
            tls: None,
            idle: Mutex::default(),
        }
    }

    #[cfg(feature = "tls")]
    pub fn with_tls(self, tls: &Tls) -> Self {
        let tls = Some(tls.clone());
        Self { tls, ..self }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// An idle connection, or else a new one.
    pub fn take(&self, deadline: Instant) -> io::Result<Connection> {
        loop {
            let mut idle = self.idle.lock();
            idle.retain(|(_, since)| since.elapsed() < IDLE_MAX);
            let Some((mut connection, _)) = idle.pop() else {
                break;
            };
            drop(idle);
            if connection.is_open() {
                return Ok(connection);
            }
        }
        self.open(deadline.min(Instant::now() + OPEN_TIMEOUT))
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    fn open(&self, deadline: Instant) -> io::Result<Connection> {
        let socket = Socket::connect(&self.resolver.addresses(deadline)?, deadline)?;
        #[cfg(feature = "tls")]
        let socket = match &self.tls {
            Some(tls) => {
                let mut config = tls.client_config().map_err(io::Error::other)?;
                config.alpn_protocols = vec![b"h2".to_vec()];
                let name = server_name(authority(&self.url)).map_err(io::Error::other)?;
                let session = rustls::ClientConnection::new(config.into(), name);
                socket.secure(session.map_err(io::Error::other)?, deadline)?
            }
            None => socket,
        };
        Connection::open(self.url.clone(), socket, deadline)
    }
}

fn authority(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest)
}
