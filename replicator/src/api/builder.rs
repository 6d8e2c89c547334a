//! A node's settings.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{Engine, EngineBuilder};

use super::replicator::Replicator;
use crate::error::{Cause, Error, Result};
use crate::node::Config;
use crate::pool::{Pool, PoolConfig};
use crate::protocol::{NodeId, Settings};
use crate::store::MetadataStore;
use crate::transport::Security;
use crate::wire::Versions;
#[cfg(feature = "tls")]
use crate::{tls::Tls, transport::MutualTls};

/// Sets up a [`Replicator`]. Only [`store`](Self::store) is required.
#[must_use]
pub struct ReplicatorBuilder {
    pub(crate) id: NodeId,
    pub(crate) engine: Engine,
    /// The node closes its engine when it stops.
    owns_engine: bool,
    pub(crate) config: Config,
    /// A simulated node must not go by the cores of its host.
    are_threads_set: bool,
    store: Option<Arc<dyn MetadataStore>>,
    listen: SocketAddr,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    allow_plaintext: bool,
    reader_threads: usize,
}

impl ReplicatorBuilder {
    pub(super) fn new(id: NodeId, engine: Engine) -> Self {
        Self {
            id,
            engine,
            config: Config {
                protocol: Settings::default(),
                connection_window_bytes: 32 << 20,
                shards: 1,
                lease: Duration::from_secs(2),
                address: String::new(),
                rack: None,
                front_end: Bytes::new(),
                versions: Versions::SUPPORTED,
                location: None,
            },
            owns_engine: false,
            are_threads_set: false,
            store: None,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            #[cfg(feature = "tls")]
            tls: None,
            allow_plaintext: false,

            reader_threads: 4,
        }
    }

    /// The engine has logged what its recovery found, so the report is of no further use.
    pub(super) fn owning(id: NodeId, engine: EngineBuilder) -> Result<Self> {
        Ok(Self {
            owns_engine: true,
            ..Self::new(id, engine.open()?.0)
        })
    }

    /// The store that all the cluster's nodes share.
    pub fn store(mut self, store: impl MetadataStore) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// Where to listen for peers. Default: a free port on `127.0.0.1`. Beyond loopback it needs
    /// `tls` (feature `tls`) or [`allow_plaintext`](Self::allow_plaintext).
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self
    }

    /// The `host:port` at which peers reach this node. Default: the address listened on.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.config.address = address.into();
        self
    }

    /// Uses mutual TLS with every peer, and talks to no other. Default: none.
    ///
    /// `tls` needs an identity that is good for both a client and a server, and that names the
    /// [advertised](Self::advertise) host. A peer is taken for a node only if its certificate
    /// names that node's host, so keep an authority for the cluster's nodes alone. To change the
    /// certificates while the node runs, keep a clone and [`renew`](Tls::renew) it.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Whether to listen beyond loopback with no TLS, so that anyone who can reach the port can
    /// read and write every log. It has no effect on a node with TLS. Default: off.
    pub fn allow_plaintext(mut self, allow: bool) -> Self {
        self.allow_plaintext = allow;
        self
    }

    /// This node's rack, for [`select_replica`](super::Partition::select_replica).
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.config.rack = Some(rack.into());
        self
    }

    /// Up to 64 KiB that other nodes see in [`Replicator::nodes`], such as a client address.
    pub fn front_end(mut self, value: impl Into<Bytes>) -> Self {
        self.config.front_end = value.into();
        self
    }

    /// How many threads stream to and from peers. Each has its own partitions, and the first 64 have two
    /// connections to each peer that this node dials. As many again run sends and state machines.
    /// Default: half the cores, from 1 to 16.
    pub fn threads(mut self, threads: usize) -> Self {
        (self.config.shards, self.are_threads_set) = (threads, true);
        self
    }

    /// How many threads wait for the disk on behalf of fetches, look-ups by time and followers
    /// that are far behind. Default: 4.
    pub fn reader_threads(mut self, threads: usize) -> Self {
        self.reader_threads = threads;
        self
    }

    /// How long this node's registration outlives it, and so how soon it is replaced as a
    /// leader. Default: 2 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.lease = lease;
        self
    }

    /// How far behind a follower may be and stay in the ISR. Heartbeats and retries keep pace
    /// with it, so give every node the same. Default: 10 s.
    pub fn lag_limit(mut self, limit: Duration) -> Self {
        self.config.protocol.lag_limit = limit;
        self
    }

    /// Whether this node stands for election unasked. Turn it off on every node to leave that to
    /// a controller that calls [`move_leadership`](super::Partition::move_leadership).
    /// Default: on.
    pub fn automatic_elections(mut self, on: bool) -> Self {
        self.config.protocol.automatic_elections = on;
        self
    }

    /// How long each candidate leaves to the one before it. Default: 500 ms.
    pub fn election_stagger(mut self, stagger: Duration) -> Self {
        self.config.protocol.election_stagger = stagger;
        self
    }

    /// How long a partition's first replica must be in sync before this node hands leadership
    /// back to it; `None` for never. Default: 30 s.
    pub fn preferred_leader_delay(mut self, delay: Option<Duration>) -> Self {
        self.config.protocol.preferred_leader_delay = delay;
        self
    }

    /// How many bytes of one partition a follower may have yet to acknowledge. Give every node the
    /// same. Default: 8 MiB.
    pub fn partition_window_bytes(mut self, bytes: usize) -> Self {
        self.config.protocol.partition_window_bytes = bytes;
        self
    }

    /// The same over all the partitions that share a connection. Default: 32 MiB.
    pub fn connection_window_bytes(mut self, bytes: usize) -> Self {
        self.config.connection_window_bytes = bytes;
        self
    }

    /// Registers the node, reads every partition's record and starts the threads. Blocks.
    ///
    /// It fails with [`Cause::Excluded`] if the directory belongs to another node or cluster, the
    /// id is in use, the store has gone back, or this release cannot follow the cluster. If the id
    /// is still registered from another directory by a process that has died, it waits for that
    /// registration to lapse.
    pub fn start(mut self) -> Result<Replicator> {
        if !self.are_threads_set {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            self.config.shards = (cores / 2).clamp(1, 16);
        }
        self.check()?;
        let security = self.security()?;
        let owned = self.owns_engine.then(|| self.engine.clone());
        let Self {
            id,
            engine,
            config,
            store,
            listen,
            reader_threads,
            ..
        } = self;
        let store = store.ok_or_else(|| invalid("store", "is required"))?;
        let (node, pool) = Pool::start(
            id,
            engine,
            config,
            PoolConfig {
                store,
                listen,
                security,
                reader_threads,
            },
        )?;
        Ok(Replicator::new(node, Some(pool), owned))
    }

    fn security(&self) -> Result<Security> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let problem = "needs an identity: a certificate and its key";
            return MutualTls::new(tls)
                .map(Security::Tls)
                .ok_or_else(|| invalid("tls", problem));
        }
        if self.allow_plaintext || self.listen.ip().to_canonical().is_loopback() {
            return Ok(Security::Plain);
        }
        Err(invalid(
            "listen",
            "is beyond loopback, which needs tls or allow_plaintext",
        ))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let ensure =
            |holds: bool, name, problem| holds.then_some(()).ok_or_else(|| invalid(name, problem));
        let Config {
            protocol, address, ..
        } = &self.config;
        let hour = Duration::from_secs(3600);
        for (name, span) in [
            ("lease", self.config.lease),
            ("lag_limit", protocol.lag_limit),
        ] {
            let in_range = (Duration::from_millis(100)..=hour).contains(&span);
            ensure(in_range, name, "must be from 100 ms to an hour")?;
        }
        for (name, bytes) in [
            ("partition_window_bytes", protocol.partition_window_bytes),
            (
                "connection_window_bytes",
                self.config.connection_window_bytes,
            ),
        ] {
            ensure(
                (1..=1 << 30).contains(&bytes),
                name,
                "must be from 1 byte to 1 GiB",
            )?;
        }
        ensure(
            protocol.election_stagger <= hour,
            "election_stagger",
            "must be at most an hour",
        )?;
        for (name, count) in [
            ("threads", self.config.shards),
            ("reader_threads", self.reader_threads),
        ] {
            ensure((1..=256).contains(&count), name, "must be from 1 to 256")?;
        }
        ensure(
            self.config.front_end.len() <= 64 << 10,
            "front_end",
            "must be at most 64 KiB",
        )?;
        if address.is_empty() {
            let problem = "is required when listening on every interface";
            return ensure(!self.listen.ip().is_unspecified(), "advertise", problem);
        }
        let has_port = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
        ensure(
            address.rsplit_once(':').is_some_and(has_port),
            "advertise",
            "must be HOST:PORT",
        )
    }
}

fn invalid(name: &'static str, problem: &'static str) -> Error {
    Cause::InvalidSetting { name, problem }.into()
}

impl fmt::Debug for ReplicatorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("ReplicatorBuilder");
        builder
            .field("id", &self.id)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
