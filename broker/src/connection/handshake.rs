//! TLS handshakes, bounded in time.
//!
//! Only `max.connections` bounds their number. A client can stall at any step of one, so a lower
//! limit would let a few connections keep all others out. Each holds at most 64 KiB from its client,
//! which is less than a connection may hold later.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Hangup;
use super::socket::Socket;

const TIME_MAX: Duration = Duration::from_secs(10);
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Handshakes {
    acceptor: TlsAcceptor,
    time_max: Duration,
}

impl Handshakes {
    pub fn new(config: Arc<ServerConfig>, stall: Duration) -> Self {
        Self {
            acceptor: config.into(),
            time_max: stall.min(TIME_MAX),
        }
    }

    pub async fn accept(&self, stream: Socket) -> Result<TlsStream<Socket>, Hangup> {
        let handshake = async {
            // A connection that only probes the port is no failure.
            match stream.peek().await? {
                None => return Err(Hangup::Left),
                Some(HANDSHAKE_RECORD) => {}
                _ => return Err(Hangup::NotTls),
            }
            (self.acceptor.accept(stream).await).map_err(Hangup::Handshake)
        };
        (timeout(self.time_max, handshake).await).unwrap_or(Err(Hangup::SlowHandshake))
    }
}
