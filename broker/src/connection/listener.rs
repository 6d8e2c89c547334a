//! Accepts connections, up to a limit.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustls::ServerConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::handshake::Handshakes;
use super::{Hangup, Limits, Traffic, converse};
use crate::api::Broker;

/// The least time between two warnings, so that clients cannot flood the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// One node's door for clients.
pub struct Listener {
    broker: Arc<Broker>,
    limits: Limits,
    handshakes: Option<Handshakes>,
    connections_max: usize,
}

impl Listener {
    pub fn new(
        broker: Arc<Broker>,
        tls: Option<Arc<ServerConfig>>,
        connections_max: usize,
    ) -> Arc<Self> {
        let limits = Limits::new(&broker.settings);
        Arc::new(Self {
            handshakes: tls.map(|config| Handshakes::new(config, limits.stall)),
            broker,
            limits,
            connections_max,
        })
    }

    pub fn traffic(&self) -> Arc<Traffic> {
        self.limits.traffic.clone()
    }

    /// Serves clients until the sender of `stop` is dropped, and then until their connections close.
    pub async fn run(self: Arc<Self>, sockets: Vec<TcpListener>, mut stop: watch::Receiver<()>) {
        let (traffic, connections_max) = (&self.limits.traffic, self.connections_max);
        let mut connections = JoinSet::<(SocketAddr, Hangup)>::new();
        let mut next_warning = Instant::now();
        let mut warn = |message: String| {
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_INTERVAL;
                tracing::warn!(node = %self.broker.replicator.id(), "{message}");
            }
        };
        loop {
            traffic.connections.set(connections.len());
            let arrival = poll_fn(|context| {
                let mut polls = sockets.iter().map(|socket| socket.poll_accept(context));
                polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
            });
            let accepted = tokio::select! {
                biased;
                _ = stop.changed() => break,
                Some(ended) = connections.join_next() => {
                    match ended {
                        Ok((_, why)) if why.is_ordinary() => {}
                        Ok((client, why)) => {
                            warn(format!("closed the connection from {client}: {why}"));
                        }
                        Err(panic) => tracing::error!(%panic, "a connection failed"),
                    }
                    continue;
                }
                accepted = arrival => accepted,
            };
            match accepted {
                Ok((_, client)) if connections.len() >= connections_max => {
                    traffic.refused_connections.add(1);
                    warn(format!(
                        "refused {client}: {connections_max} connections are open"
                    ));
                }
                Ok((stream, client)) => {
                    let (listener, stop) = (self.clone(), stop.clone());
                    connections
                        .spawn(async move { (client, listener.serve(stream, client, stop).await) });
                }
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}"));
                    // As when out of descriptors: trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
        drop(sockets);
        while connections.join_next().await.is_some() {}
        traffic.connections.set(0);
    }

    async fn serve(
        &self,
        stream: TcpStream,
        client: SocketAddr,
        mut stop: watch::Receiver<()>,
    ) -> Hangup {
        // A failure here shows again at the first read.
        let _ = stream.set_nodelay(true);
        let (broker, limits) = (&self.broker, &self.limits);
        let mut stop = std::pin::pin!(async { drop(stop.changed().await) });
        let Some(handshakes) = &self.handshakes else {
            return converse(broker, limits, stream, client.ip(), stop).await;
        };
        // Boxed, so that a plain connection carries no room for TLS.
        let secured = Box::pin(async {
            let mut stream = tokio::select! {
                () = &mut stop => return Err(Hangup::Stopping),
                stream = handshakes.accept(stream) => stream?,
            };
            let hangup = converse(broker, limits, &mut stream, client.ip(), stop).await;
            // TLS's farewell is sent if it can be at once.
            let _ = timeout(Duration::ZERO, stream.shutdown()).await;
            Ok(hangup)
        });
        secured.await.unwrap_or_else(|hangup| {
            (limits.traffic.failed_handshakes).add(usize::from(!hangup.is_ordinary()));
            hangup
        })
    }
}

impl Hangup {
    fn is_ordinary(&self) -> bool {
        matches!(self, Self::Left | Self::Stopping | Self::Idle | Self::Io(_))
    }
}
