//! TLS handshakes, bounded in time and in memory.
//!
//! A client can stall at any step of one, so a limit on their number would let a few connections
//! keep all others out. Only the large ones are counted, which few clients need.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::socket::Socket;
use super::{Disconnect, ServerTls};

const TIME_MAX: Duration = Duration::from_secs(10);
/// What any client may send before it is authenticated. That is enough for a long certificate chain.
const SMALL_BYTES_MAX: u64 = 16 << 10;
/// How many unfinished handshakes may have sent more. TLS takes messages of up to 64 KiB.
const LARGE_MAX: usize = 256;
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Handshakes {
    tls: ServerTls,
    large: Semaphore,
    time_max: Duration,
}

impl Handshakes {
    pub fn new(tls: ServerTls, stall: Duration) -> Self {
        Self {
            tls,
            large: Semaphore::new(LARGE_MAX),
            time_max: stall.min(TIME_MAX),
        }
    }

    pub async fn accept(&self, stream: Socket) -> Result<TlsStream<Socket>, Disconnect> {
        let handshake = async {
            // A connection that only probes the port is no failure.
            match stream.peek().await? {
                None => return Err(Disconnect::Left),
                Some(HANDSHAKE_RECORD) => {}
                _ => return Err(Disconnect::NotTls),
            }
            self.exchange(stream).await
        };
        (timeout(self.time_max, handshake).await).unwrap_or(Err(Disconnect::SlowHandshake))
    }

    async fn exchange(&self, stream: Socket) -> Result<TlsStream<Socket>, Disconnect> {
        let (mut accept, mut permit) = (self.tls.acceptor().accept(stream), None);
        poll_fn(|context| {
            if let Poll::Ready(outcome) = Pin::new(&mut accept).poll(context) {
                return Poll::Ready(outcome.map_err(Disconnect::Handshake));
            }
            let bytes_read = accept.get_ref().map_or(0, Socket::bytes_read);
            if bytes_read > SMALL_BYTES_MAX && permit.is_none() {
                permit = Some(
                    self.large
                        .try_acquire()
                        .or(Err(Disconnect::LargeHandshake))?,
                );
            }
            Poll::Pending
        })
        .await
    }
}
