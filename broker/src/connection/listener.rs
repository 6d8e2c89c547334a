//! Accepts connections, up to a limit.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Hangup, Limits, converse};
use crate::api::Broker;

/// The least time between two warnings, so that clients cannot flood the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// Serves clients until the sender of `stop` is dropped, and then until their connections close.
pub async fn listen(
    broker: Arc<Broker>,
    sockets: Vec<TcpListener>,
    connections_max: usize,
    mut stop: watch::Receiver<()>,
) {
    let limits = Arc::new(Limits::new(&broker.settings));
    let mut connections = JoinSet::<(SocketAddr, Hangup)>::new();
    let mut next_warning = Instant::now();
    let mut warn = |message: String| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            tracing::warn!(node = %broker.replicator.id(), "{message}");
        }
    };
    loop {
        let arrival = poll_fn(|context| {
            let mut polls = sockets.iter().map(|socket| socket.poll_accept(context));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        let accepted = tokio::select! {
            biased;
            _ = stop.changed() => break,
            Some(ended) = connections.join_next() => {
                match ended {
                    Ok((_, Hangup::Left | Hangup::Stopping | Hangup::Idle | Hangup::Io(_))) => {}
                    Ok((client, why)) => warn(format!("closed the connection from {client}: {why}")),
                    Err(panic) => tracing::error!(%panic, "a connection failed"),
                }
                continue;
            }
            accepted = arrival => accepted,
        };
        match accepted {
            Ok((_, client)) if connections.len() >= connections_max => {
                warn(format!(
                    "refused {client}: {connections_max} connections are open"
                ));
            }
            Ok((stream, client)) => {
                let (broker, limits, mut stop) = (broker.clone(), limits.clone(), stop.clone());
                connections.spawn(async move {
                    // A failure here shows again at the first read.
                    let _ = stream.set_nodelay(true);
                    let stop = async { drop(stop.changed().await) };
                    let hangup = converse(&broker, &limits, stream, client.ip(), stop).await;
                    (client, hangup)
                });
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
}
