//! The stages of one node's start. Each blocks.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use strandline_engine::{Engine, EngineBuilder};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{Replicator, Tls};

use super::plan::{ListenerPlan, NodePlan};
use crate::broker::Broker;
use crate::settings::{Address, NamedAddress, Settings};

impl ListenerPlan {
    /// Takes the port, and notes which it is.
    pub fn bind(&mut self) -> anyhow::Result<Vec<TcpListener>> {
        let socket = TcpListener::bind(self.listen);
        let socket = socket.with_context(|| format!("cannot listen on {}", self.listen))?;
        self.listen = socket.local_addr()?;
        if self.advertised.port == 0 {
            self.advertised.port = self.listen.port();
        }
        let mut sockets = vec![socket];
        // Clients are given `localhost`, which some take to mean ::1. Not every host has that.
        if self.listen.ip() == Ipv4Addr::LOCALHOST {
            sockets.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, self.listen.port())));
        }
        for socket in &sockets {
            // The default of 128 is too few for clients that all come back at once.
            rustix::net::listen(socket, 4096)?;
            socket.set_nonblocking(true)?;
        }
        Ok(sockets)
    }
}

impl NodePlan {
    /// The sockets of each listener.
    pub fn bind(&mut self) -> anyhow::Result<Vec<Vec<TcpListener>>> {
        self.listeners.iter_mut().map(ListenerPlan::bind).collect()
    }

    /// As `listeners` would give them.
    pub fn bound(&self) -> String {
        self.listed(|it| Address {
            host: it.listen.ip().to_string(),
            port: it.listen.port(),
        })
    }

    pub fn advertised(&self) -> String {
        self.listed(|it| it.advertised.clone())
    }

    fn listed(&self, address: impl Fn(&ListenerPlan) -> Address) -> String {
        NamedAddress::list(self.listeners.iter().map(|it| NamedAddress {
            name: it.settings.name.clone(),
            address: address(it),
        }))
    }

    pub fn open(&self, settings: &Settings, open_files: usize) -> anyhow::Result<Engine> {
        // The engine logs its findings, but does not know which node it is.
        let _span = tracing::info_span!("opening", node = %self.id).entered();
        let mut builder = Engine::builder(&self.dirs[0])
            .durability(settings.durability)
            .io(settings.io)
            .read_mode(settings.read_mode)
            .journal_bytes(settings.journal_bytes)
            .cache_bytes(settings.cache_bytes)
            .maintenance_interval(settings.maintenance_interval)
            .scrub_period(settings.scrub_period)
            .scrub_delay(settings.scrub_delay)
            .scrub_rest(settings.scrub_rest)
            .max_open_files(open_files);
        if let Some(rate) = settings.scrub_bytes_per_second {
            builder = builder.scrub_bytes_per_second(rate);
        }
        let builder = (self.dirs[1..].iter()).fold(builder, EngineBuilder::add_dir);
        let (engine, report) = builder.open()?;
        for disk in engine.disks() {
            if let Some(reason) = disk.failure {
                tracing::error!(dir = %disk.dir.display(), "starting without this disk: {reason}");
            }
        }
        for (partition, reason) in report.offline() {
            tracing::error!(%partition, "cannot be served: {reason}");
        }
        Ok(engine)
    }

    pub fn join(
        &self,
        engine: &Engine,
        store: &Arc<dyn MetadataStore>,
        tls: Option<&Tls>,
        settings: &Arc<Settings>,
    ) -> anyhow::Result<Broker> {
        let mut builder = Replicator::builder(self.id, engine)
            .store(store.clone())
            .listen(self.peer_listen)
            .front_end(self.advertised())
            .lease(settings.broker_session_timeout)
            .lag_limit(settings.replica_lag_time_max)
            .preferred_leader_delay(settings.preferred_leader_delay())
            .reader_threads(settings.reader_threads)
            .partition_window_bytes(settings.partition_window_bytes)
            .connection_window_bytes(settings.connection_window_bytes);
        if let Some(threads) = settings.peer_threads {
            builder = builder.threads(threads);
        }
        builder = match tls {
            Some(tls) => builder.tls(tls.clone()),
            // The plan has kept the address to loopback, unless the operator allowed more.
            None => builder.allow_plaintext(true),
        };
        if let Some(address) = &self.peer_advertised {
            builder = builder.advertise(address.to_string());
        }
        if let Some(rack) = &self.rack {
            builder = builder.rack(rack);
        }
        let broker = Broker::start(builder.start()?, store.clone(), settings.clone())?;
        broker.bound_listeners().get_or_init(|| self.bound());
        Ok(broker)
    }
}
