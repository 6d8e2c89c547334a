//! A whole cluster in one process.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use strandline_engine::Engine;
use tempfile::TempDir;

use super::builder::ReplicatorBuilder;
use super::replicator::Replicator;
use crate::error::{Error, Result};
use crate::protocol::NodeId;
use crate::store::EmbeddedStore;

const NODES_MAX: u32 = 64;
/// Where Linux mounts a file system that lives in memory.
const SHARED_MEMORY: &str = "/dev/shm";
/// A test should start quickly and take little space, and not wait seconds for a failover.
const TEST_JOURNAL_BYTES: u64 = 1 << 20;
const TEST_LEASE: Duration = Duration::from_millis(500);

/// Nodes 1 to N in one process, which talk over loopback. It is for tests and first steps, as its
/// nodes share a host. Every call blocks.
///
/// ```
/// use strandline_replicator::{LocalCluster, Start};
///
/// let mut cluster = LocalCluster::temporary(3)?;
/// let orders = cluster.node(1).open_partition("orders", 3).blocking()?;
/// orders.send("tea").blocking()?;
/// cluster.crash(2);
/// orders.send("coffee").blocking()?;
/// assert_eq!(orders.reader(Start::Earliest).blocking()?.into_iter().count(), 2);
/// # Ok::<(), strandline_replicator::Error>(())
/// ```
pub struct LocalCluster {
    nodes: BTreeMap<u32, Replicator>,
    store: EmbeddedStore,
    dir: PathBuf,
    /// Last, so that it is removed once the rest has let go of it.
    temporary: Option<TempDir>,
}

impl LocalCluster {
    /// A cluster that keeps its data in `dir`, and finds it there again.
    pub fn open(dir: impl AsRef<Path>, nodes: u32) -> Result<Self> {
        Self::start(dir.as_ref().to_owned(), None, nodes)
    }

    /// A cluster in a temporary folder, which is removed when this is dropped.
    pub fn temporary(nodes: u32) -> Result<Self> {
        Self::within(&std::env::temp_dir(), nodes)
    }

    /// As [`temporary`](Self::temporary), but in `/dev/shm`, where a sync costs nothing.
    pub fn in_memory(nodes: u32) -> Result<Self> {
        Self::within(Path::new(SHARED_MEMORY), nodes)
    }

    fn within(parent: &Path, nodes: u32) -> Result<Self> {
        let made = TempDir::with_prefix_in("strandline-", parent);
        let dir = made.map_err(Error::io(format!("make a folder in {}", parent.display())))?;
        Self::start(dir.path().to_owned(), Some(dir), nodes)
    }

    fn start(dir: PathBuf, temporary: Option<TempDir>, nodes: u32) -> Result<Self> {
        if !(1..=NODES_MAX).contains(&nodes) {
            return Err(Error::invalid("a local cluster", "must have 1 to 64 nodes"));
        }
        let mut cluster = Self {
            nodes: BTreeMap::new(),
            store: EmbeddedStore::open(dir.join("metadata"))?,
            dir,
            temporary,
        };
        (1..=nodes).try_for_each(|id| cluster.restart(id).map(drop))?;
        Ok(cluster)
    }

    /// The node `id`, counted from 1.
    ///
    /// # Panics
    /// If there is no such node, or it has been stopped.
    #[track_caller]
    pub fn node(&self, id: u32) -> &Replicator {
        match self.nodes.get(&id) {
            Some(node) => node,
            None => panic!(
                "node {id} is not running; these are: {:?}",
                self.nodes.keys()
            ),
        }
    }

    /// The nodes that are running, by id.
    pub fn nodes(&self) -> impl Iterator<Item = &Replicator> {
        self.nodes.values()
    }

    /// Stops a node as an operator would, if it is running.
    pub fn stop(&mut self, id: u32) -> Result<()> {
        self.nodes
            .remove(&id)
            .map_or(Ok(()), |node| node.shutdown())
    }

    /// Stops a node at once, with no word to the others, if it is running.
    pub fn crash(&mut self, id: u32) {
        self.nodes.remove(&id).iter().for_each(Replicator::crash);
    }

    /// Starts a node on its own data, or a new one. One that is running crashes first. The handles
    /// of its earlier run stay closed.
    pub fn restart(&mut self, id: u32) -> Result<&Replicator> {
        self.crash(id);
        let mut engine = Engine::builder(self.dir.join(format!("node-{id}")));
        if self.temporary.is_some() {
            engine = engine.journal_bytes(TEST_JOURNAL_BYTES);
        }
        let mut node =
            ReplicatorBuilder::owning(NodeId::new(id), engine)?.store(self.store.clone());
        if self.temporary.is_some() {
            node = node.lease(TEST_LEASE);
        }
        Ok(self.nodes.entry(id).or_insert(node.start()?))
    }

    /// Stops every node, and gives the first error.
    pub fn shutdown(self) -> Result<()> {
        Replicator::shutdown_together(self.nodes())
    }
}

/// Callers may still hold clones of the nodes, which must not outlive their folder.
impl Drop for LocalCluster {
    fn drop(&mut self) {
        self.nodes.values().for_each(Replicator::crash);
    }
}

impl fmt::Debug for LocalCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "LocalCluster({:?} in {})",
            self.nodes.keys(),
            self.dir.display()
        )
    }
}
