//! TLS handshakes, bounded in time and in number.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Hangup;

/// Each may hold 64 KiB from a client that nobody has vouched for yet.
const AT_ONCE_MAX: usize = 256;
const TIME_MAX: Duration = Duration::from_secs(10);
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Handshakes {
    acceptor: TlsAcceptor,
    turns: Semaphore,
    time_max: Duration,
}

impl Handshakes {
    pub fn new(config: Arc<ServerConfig>, stall: Duration) -> Self {
        Self {
            acceptor: config.into(),
            turns: Semaphore::new(AT_ONCE_MAX),
            time_max: stall.min(TIME_MAX),
        }
    }

    pub async fn accept(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, Hangup> {
        let handshake = async {
            // A silent connection takes no turn, and one that only probes the port is no failure.
            let mut first = [0];
            match (stream.peek(&mut first).await?, first) {
                (0, _) => return Err(Hangup::Left),
                (_, [HANDSHAKE_RECORD]) => {}
                _ => return Err(Hangup::NotTls),
            }
            let _turn = self.turns.acquire().await;
            (self.acceptor.accept(stream).await).map_err(Hangup::Handshake)
        };
        (timeout(self.time_max, handshake).await).unwrap_or(Err(Hangup::SlowHandshake))
    }
}

#[cfg(test)]
mod tests {
    use rustls::server::ResolvesServerCertUsingSni;
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;
    use crate::settings::crypto_provider;

    #[tokio::test]
    async fn a_hello_is_not_read_while_every_turn_is_taken() {
        let config = ServerConfig::builder_with_provider(crypto_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth();
        let config = config.with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        let mut handshakes = Handshakes::new(config.into(), TIME_MAX);
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let send_empty_hello = async |handshakes: &Handshakes| {
            let mut client = TcpStream::connect(socket.local_addr().unwrap())
                .await
                .unwrap();
            client
                .write_all(&[22, 3, 1, 0, 4, 1, 0, 0, 0])
                .await
                .unwrap();
            let (stream, _) = socket.accept().await.unwrap();
            handshakes.accept(stream).await.unwrap_err()
        };
        handshakes.turns.forget_permits(AT_ONCE_MAX - 1);
        let hangup = send_empty_hello(&handshakes).await;
        assert!(matches!(hangup, Hangup::Handshake(_)), "{hangup}");

        assert_eq!(handshakes.turns.forget_permits(1), 1);
        handshakes.time_max = Duration::from_millis(100);
        let hangup = send_empty_hello(&handshakes).await;
        assert!(matches!(hangup, Hangup::SlowHandshake), "{hangup}");
    }
}
