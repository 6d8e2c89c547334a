//! Accepts connections, up to a limit, and sends clients away while the node is unhealthy.
//!
//! The listener runs apart from the threads that serve connections, which a hung disk can block.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustls::ServerConfig;
use strandline_replicator::Unhealthy;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::handshake::Handshakes;
use super::socket::{Closer, Socket};
use super::turn_away::turn_away;
use super::{Hangup, Limits, Traffic, converse};
use crate::broker::Broker;

/// The least time between two warnings, so that clients cannot flood the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_INTERVAL: Duration = Duration::from_millis(250);
/// How long an unhealthy node waits for a new connection's first request.
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);

/// One node's door for clients.
pub struct Listener {
    broker: Arc<Broker>,
    limits: Limits,
    handshakes: Option<Handshakes>,
    connections_max: usize,
    workers: Handle,
}

impl Listener {
    /// Connections are served on `workers`.
    pub fn new(
        broker: Arc<Broker>,
        tls: Option<Arc<ServerConfig>>,
        connections_max: usize,
        workers: Handle,
    ) -> Arc<Self> {
        let limits = Limits::new(broker.settings());
        Arc::new(Self {
            handshakes: tls.map(|config| Handshakes::new(config, limits.stall)),
            broker,
            limits,
            connections_max,
            workers,
        })
    }

    pub fn traffic(&self) -> Arc<Traffic> {
        self.limits.traffic.clone()
    }

    /// Serves clients until the sender of `stop` is dropped, and then until their connections close.
    pub async fn run(self: Arc<Self>, sockets: Vec<TcpListener>, mut stop: watch::Receiver<()>) {
        let (traffic, connections_max) = (&self.limits.traffic, self.connections_max);
        let mut connections = JoinSet::<(SocketAddr, Hangup)>::new();
        let mut served = HashMap::<task::Id, (AbortHandle, Closer)>::new();
        let (mut health, mut health_checks) = (Ok(()), interval(HEALTH_INTERVAL));
        health_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_warning = Instant::now();
        let mut warn = |message: String| {
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_INTERVAL;
                tracing::warn!(node = %self.broker.replicator().id(), "{message}");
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
                _ = health_checks.tick() => {
                    health = self.check_health(health);
                    if health.is_err() {
                        served.retain(|_, (task, closer)| {
                            task.abort();
                            !closer.try_close()
                        });
                    }
                    continue;
                }
                Some(ended) = connections.join_next_with_id() => {
                    served.remove(&ended.as_ref().map_or_else(|it| it.id(), |(id, _)| *id));
                    match ended {
                        Ok((_, (_, why))) if why.is_ordinary() => {}
                        Ok((_, (client, why))) => {
                            warn(format!("closed the connection from {client}: {why}"));
                        }
                        Err(error) if error.is_cancelled() => {}
                        Err(panic) => tracing::error!(%panic, "a connection failed"),
                    }
                    continue;
                }
                accepted = arrival => accepted,
            };
            let (stream, client) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}"));
                    // As when out of descriptors: trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            health = self.check_health(health);
            let listener = self.clone();
            if connections.len() >= connections_max {
                traffic.refused_connections.add(1);
                warn(format!(
                    "refused {client}: {connections_max} connections are open"
                ));
            } else if let Err(why) = health {
                connections.spawn(async move { (client, listener.turn_away(stream, why).await) });
            } else {
                match self.hand_to_workers(stream) {
                    Ok(socket) => {
                        let (closer, stop) = (socket.closer(), stop.clone());
                        let serve =
                            async move { (client, listener.serve(socket, client, stop).await) };
                        let task = connections.spawn_on(serve, &self.workers);
                        served.insert(task.id(), (task, closer));
                    }
                    Err(error) => warn(format!("cannot serve {client}: {error}")),
                }
            }
        }
        drop(sockets);
        while connections.join_next().await.is_some() {}
        traffic.connections.set(0);
    }

    /// Logs a change from the `former` health.
    fn check_health(&self, former: Result<(), Unhealthy>) -> Result<(), Unhealthy> {
        let node = self.broker.replicator().id();
        let health = match self.broker.replicator().health() {
            // The process is stopping, and lets its clients read the replies that are due.
            Err(Unhealthy::Stopped) => former,
            health => health,
        };
        match health {
            _ if health == former => {}
            Ok(()) => tracing::info!(%node, "serving clients again"),
            Err(why) => tracing::error!(%node, "sending clients to other nodes, as {why}"),
        }
        health
    }

    /// From then on, the workers poll the socket themselves.
    fn hand_to_workers(&self, stream: TcpStream) -> io::Result<Socket> {
        let stream = stream.into_std()?;
        let _entered = self.workers.enter();
        TcpStream::from_std(stream).map(Socket::new)
    }

    async fn serve(
        &self,
        socket: Socket,
        client: SocketAddr,
        mut stop: watch::Receiver<()>,
    ) -> Hangup {
        let (broker, limits) = (&self.broker, &self.limits);
        let mut stop = std::pin::pin!(async { drop(stop.changed().await) });
        let Some(handshakes) = &self.handshakes else {
            return converse(broker, limits, socket, client.ip(), stop).await;
        };
        // Boxed, so that a plain connection carries no room for TLS.
        let secured = Box::pin(async {
            let mut stream = tokio::select! {
                () = &mut stop => return Err(Hangup::Stopping),
                stream = handshakes.accept(socket) => stream?,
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

    async fn turn_away(&self, stream: TcpStream, why: Unhealthy) -> Hangup {
        let (socket, node) = (Socket::new(stream), self.broker.replicator().id());
        let reason = format!("node {node} serves no clients: {why}");
        let exchange = async {
            match &self.handshakes {
                Some(handshakes) => turn_away(handshakes.accept(socket).await?, &reason).await,
                None => turn_away(socket, &reason).await,
            }
        };
        // However it ends, the node has logged the one reason that matters.
        let _ = timeout(TURN_AWAY_TIMEOUT, exchange).await;
        Hangup::Unhealthy
    }
}

impl Hangup {
    fn is_ordinary(&self) -> bool {
        matches!(
            self,
            Self::Left | Self::Stopping | Self::Unhealthy | Self::Idle | Self::Io(_)
        )
    }
}
