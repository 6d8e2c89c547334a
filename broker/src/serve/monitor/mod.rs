//! `/metrics` and `/ready`, for the whole process.

mod exposition;
mod http;
mod replicas;
mod totals;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use parking_lot::Mutex;
use rustls::ServerConfig;
use strandline_engine::Engine;
use strandline_replicator::Replicator;

use self::exposition::{Kind, Page};
use self::replicas::Replicas;
use crate::connection::Traffic;
use crate::supervisor::Supervisor;

/// What the process has to say for itself.
#[derive(Default)]
pub struct Monitor {
    phase: Mutex<Phase>,
    nodes: OnceLock<Vec<Watched>>,
}

/// Where one node's figures come from.
pub struct Watched {
    pub engine: Engine,
    pub replicator: Replicator,
    pub traffic: Arc<Traffic>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

impl Monitor {
    /// Answers on `address`, until the runtime that this is called in ends. Says which port it got.
    pub fn listen(
        self: &Arc<Self>,
        address: SocketAddr,
        tls: Option<Arc<ServerConfig>>,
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
                let id = node.replicator.id();
                (node.replicator.health()).map_err(|why| format!("node {id}: {why}"))
            }),
        }
    }

    /// Blocks, as it takes each partition's lock in turn.
    fn page(&self, with_partitions: bool) -> String {
        let mut page = Page::default();
        let help = "Always 1. The label is the version.";
        (page.family("build_info", Kind::Gauge, help))
            .sample(concat!("version=\"", env!("CARGO_PKG_VERSION"), "\""), 1);
        let is_ready = self.readiness().is_ok();
        let help = "1 while clients are served, and 0 while starting, stopping or unhealthy.";
        (page.family("ready", Kind::Gauge, help)).sample("", u8::from(is_ready));

        let nodes = self.nodes.get().map_or(&[][..], Vec::as_slice);
        let replicas: Vec<_> = nodes.iter().map(Replicas::of).collect();
        totals::write(&mut page, nodes, &replicas);
        if with_partitions {
            replicas::write(&mut page, &replicas);
        }
        page.into_text()
    }
}
