//! `/metrics` and `/ready`, for the whole process.

mod clients;
mod http;
mod page;
mod replicas;
mod totals;

use std::fmt::Display;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use futures_util::future::join_all;
use parking_lot::Mutex;
use strandline_engine::Engine;

use self::clients::GroupLag;
use self::page::{Labels, Page};
use self::replicas::Replicas;
use super::certificates::Expiries;
use crate::broker::Broker;
use crate::connection::ServerTls;
use crate::supervisor::Supervisor;

/// What the process has to say for itself.
pub struct Monitor {
    expiries: Expiries,
    phase: Mutex<Phase>,
    nodes: OnceLock<Vec<Watched>>,
}

/// Where one node's figures come from.
pub struct Watched {
    pub engine: Engine,
    pub broker: Arc<Broker>,
}

impl Watched {
    /// Its id, and then `more`.
    fn labels<const N: usize>(&self, more: [(&'static str, &dyn Display); N]) -> Labels {
        let more = more
            .into_iter()
            .map(|(name, value)| (name, value.to_string()));
        [("node", self.broker.id().to_string())]
            .into_iter()
            .chain(more)
            .collect()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

impl Monitor {
    pub fn new(expiries: Expiries) -> Self {
        Self {
            expiries,
            phase: Mutex::default(),
            nodes: OnceLock::new(),
        }
    }

    /// Answers on `address`, until the runtime that this is called in ends. Says which port it got.
    pub fn listen(
        self: &Arc<Self>,
        address: SocketAddr,
        tls: Option<ServerTls>,
        supervisor: &Supervisor,
    ) -> anyhow::Result<SocketAddr> {
        let socket = TcpListener::bind(address);
        let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        let server = http::serve(self.clone(), socket.try_into()?, tls);
        tokio::spawn(supervisor.task("metrics-listener", server));
        Ok(address)
    }

    pub fn set_ready(&self, nodes: Vec<Watched>) {
        self.nodes.get_or_init(|| nodes);
        *self.phase.lock() = Phase::Ready;
    }

    pub fn set_stopping(&self) {
        *self.phase.lock() = Phase::Stopping;
    }

    /// Why clients should go elsewhere, if they should. It waits for no disk.
    fn readiness(&self) -> Result<(), String> {
        let phase = *self.phase.lock();
        match phase {
            Phase::Starting => Err("starting".into()),
            Phase::Stopping => Err("stopping".into()),
            Phase::Ready => self.nodes.get().into_iter().flatten().try_for_each(|node| {
                let id = node.broker.replicator().id();
                (node.broker.replicator().health()).map_err(|why| format!("node {id}: {why}"))
            }),
        }
    }

    fn nodes(&self) -> &[Watched] {
        self.nodes.get().map_or(&[], Vec::as_slice)
    }

    /// That of each node's groups. It asks other nodes, for a second at most.
    async fn lags(&self) -> Vec<Vec<GroupLag>> {
        join_all(self.nodes().iter().map(|node| clients::lags(&node.broker))).await
    }

    /// Blocks, as it takes each partition's lock in turn.
    fn page(&self, lags: &[Vec<GroupLag>], with_partitions: bool) -> String {
        let (mut page, nodes) = (Page::default(), self.nodes());
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        page.numbers(
            "build_info",
            "Always 1. The label is the version.",
            [(version, 1)],
        );
        let help = "1 while clients are served, and 0 while starting, stopping or unhealthy.";
        page.numbers(
            "ready",
            help,
            [(Labels::new(), self.readiness().is_ok().into())],
        );
        let expiries = self.expiries.lock().clone().into_iter();
        let help = "When the certificate that a setting names expires.";
        page.numbers(
            "certificate_expiry_timestamp_seconds",
            help,
            expiries.map(|(name, at)| (vec![("setting", name)], at)),
        );

        let replicas: Vec<_> = nodes.iter().map(Replicas::of).collect();
        totals::write(&mut page, nodes, &replicas);
        clients::write(&mut page, nodes);
        clients::write_lags(&mut page, nodes, lags, with_partitions);
        replicas::write_topics(&mut page, nodes, &replicas);
        if with_partitions {
            replicas::write(&mut page, nodes, &replicas);
        }
        page.into_text()
    }
}
