//! Accepts connections, up to a limit, and sends clients away while the node is unhealthy.
//!
//! This runs apart from the threads that serve connections, which a hung disk can block.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use strandline_replicator::Unhealthy;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::handshake::Handshakes;
use super::served::Served;
use super::socket::Socket;
use super::turn_away::turn_away;
use super::{Disconnect, Limits, ServerTls, serve_connection};
use crate::broker::Broker;
use crate::handlers::Session;
use crate::log_limit::LogLimit;
use crate::settings::{ListenerSettings, Settings, subject};

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);
/// How long an unhealthy node waits for a new connection's first request.
const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);

/// One of a node's named listeners.
pub struct Listener {
    settings: Arc<ListenerSettings>,
    handshakes: Option<Handshakes>,
}

/// Takes the connections at all of a node's listeners.
pub struct Acceptor {
    broker: Arc<Broker>,
    limits: Limits,
    connections_max: usize,
    workers: Handle,
    warnings: LogLimit,
}

type Connections = JoinSet<(SocketAddr, Disconnect)>;

impl Listener {
    pub fn new(
        own: Arc<ListenerSettings>,
        tls: Option<ServerTls>,
        settings: &Settings,
    ) -> Arc<Self> {
        let handshakes = tls.map(|tls| Handshakes::new(tls, settings.connections_max_stall));
        Arc::new(Self {
            settings: own,
            handshakes,
        })
    }
}

impl Acceptor {
    /// Connections are served on `workers`.
    pub fn new(broker: Arc<Broker>, connections_max: usize, workers: Handle) -> Arc<Self> {
        Arc::new(Self {
            limits: Limits::new(broker.settings()),
            broker,
            connections_max,
            workers,
            warnings: LogLimit::default(),
        })
    }

    /// Serves clients until the sender of `stop` is dropped, and then until their connections close.
    pub async fn run(
        self: Arc<Self>,
        sockets: Vec<(TcpListener, Arc<Listener>)>,
        mut stop: watch::Receiver<()>,
    ) {
        let (traffic, connections_max) = (self.broker.metrics().traffic(), self.connections_max);
        let (mut connections, mut served, mut turn) = (Connections::new(), Served::default(), 0);
        let (mut health, mut health_checks) = (Ok(()), interval(HEALTH_INTERVAL));
        health_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            traffic.connections.set(connections.len() as i64);
            // A flood at one listener leaves the others their turns.
            turn = (turn + 1) % sockets.len();
            let arrival = poll_fn(|context| {
                let in_turn = sockets[turn..].iter().chain(&sockets[..turn]);
                let mut polls = in_turn
                    .map(|(socket, at)| socket.poll_accept(context).map(|it| (it, at.clone())));
                polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
            });
            let (accepted, listener) = tokio::select! {
                biased;
                _ = stop.changed() => break,
                _ = health_checks.tick() => {
                    health = self.check_health(health);
                    if health.is_err() {
                        served.close_all();
                    }
                    continue;
                }
                Some(ended) = connections.join_next_with_id() => {
                    served.remove(ended.as_ref().map_or_else(|it| it.id(), |(id, _)| *id));
                    match ended {
                        Ok((_, (_, why))) if why.is_ordinary() => {}
                        Ok((_, (client, why))) => self.warn(format!("closed the connection from {client}: {why}")),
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
                    self.warn(format!("cannot accept a connection: {error}"));
                    // As when out of descriptors: trying again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            health = self.check_health(health);
            let acceptor = self.clone();
            let admitted = self
                .broker
                .quotas()
                .admit_address(client.ip())
                .map_err(|why| why.to_string());
            // Whoever can reach a port could otherwise keep every user out.
            let admitted = admitted.and_then(|permit| {
                match connections.len() < connections_max || served.end_a_stranger() {
                    true => Ok(permit),
                    false => Err(format!("{connections_max} connections are open")),
                }
            });
            match (admitted, health) {
                (Err(why), _) => {
                    traffic.refused_connections.inc();
                    self.warn(format!("refused {client}: {why}"));
                }
                (Ok(_), Err(why)) => {
                    connections.spawn(async move {
                        (client, acceptor.turn_away(&listener, stream, why).await)
                    });
                }
                (Ok(permit), Ok(())) => match self.hand_to_workers(stream) {
                    Ok(socket) => {
                        let session =
                            Arc::new(Session::new(listener.settings.clone(), client.ip()));
                        let (closer, stop, own) = (socket.closer(), stop.clone(), session.clone());
                        let serve = async move {
                            let _permit = permit;
                            (client, acceptor.serve(&listener, socket, &own, stop).await)
                        };
                        served.insert(connections.spawn_on(serve, &self.workers), closer, &session);
                    }
                    Err(error) => self.warn(format!("cannot serve {client}: {error}")),
                },
            }
        }
        drop(sockets);
        while connections.join_next().await.is_some() {}
        traffic.connections.set(0);
    }

    fn warn(&self, message: String) {
        if self.warnings.admit().is_some() {
            tracing::warn!(node = %self.broker.id(), "{message}");
        }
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
        listener: &Listener,
        socket: Socket,
        session: &Session,
        mut stop: watch::Receiver<()>,
    ) -> Disconnect {
        let (broker, limits) = (&self.broker, &self.limits);
        let mut stop = std::pin::pin!(async { drop(stop.changed().await) });
        let Some((handshakes, tls)) = listener
            .handshakes
            .as_ref()
            .zip(listener.settings.tls.as_ref())
        else {
            return serve_connection(broker, limits, socket, session, stop).await;
        };
        // Boxed, so that a plain connection carries no room for TLS.
        let secured = Box::pin(async {
            let mut stream = tokio::select! {
                () = &mut stop => return Err(Disconnect::Stopping),
                stream = handshakes.accept(socket) => stream?,
            };
            if !listener.settings.protocol.has_sasl() {
                let shown = stream
                    .get_ref()
                    .1
                    .peer_certificates()
                    .and_then(<[_]>::first);
                let user = shown
                    .map(|it| subject(it).and_then(|subject| tls.principal_rules.user(&subject)));
                session.let_in(
                    user.map(|it| it.ok_or(Disconnect::UnmappedSubject))
                        .transpose()?,
                );
            }
            let reason = serve_connection(broker, limits, &mut stream, session, stop).await;
            // TLS's farewell is sent if it can be at once.
            let _ = timeout(Duration::ZERO, stream.shutdown()).await;
            Ok(reason)
        });
        secured.await.unwrap_or_else(|reason| {
            (broker.metrics().traffic().failed_handshakes).inc_by((!reason.is_ordinary()).into());
            reason
        })
    }

    async fn turn_away(
        &self,
        listener: &Listener,
        stream: TcpStream,
        why: Unhealthy,
    ) -> Disconnect {
        let (socket, node) = (Socket::new(stream), self.broker.replicator().id());
        let reason = format!("node {node} serves no clients: {why}");
        let exchange = async {
            match &listener.handshakes {
                Some(handshakes) => turn_away(handshakes.accept(socket).await?, &reason).await,
                None => turn_away(socket, &reason).await,
            }
        };
        // However it ends, the node has logged the one reason that matters.
        let _ = timeout(TURN_AWAY_TIMEOUT, exchange).await;
        Disconnect::Unhealthy
    }
}

impl Disconnect {
    fn is_ordinary(&self) -> bool {
        matches!(
            self,
            Self::Left | Self::Stopping | Self::Unhealthy | Self::Idle | Self::Io(_)
        )
    }
}
