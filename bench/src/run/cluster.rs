//! The nodes of a run: one process, real sockets on loopback, the embedded store.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use strandline_engine::{Batch, Engine, Finding, IoBackend, LogConfig, Metrics, PartitionName};
use strandline_replicator::store::EmbeddedStore;
use strandline_replicator::{NodeId, Partition, PartitionSpec, Replicator, Role};
use tempfile::TempDir;

use super::Options;

const STORE_DIR: &str = "metadata";

pub struct Cluster {
    /// Each partition's replicas, the leader first.
    pub partitions: Vec<Vec<Partition>>,
    nodes: Vec<(Replicator, Engine)>,
    /// Last, so that it is removed after the nodes have stopped.
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Returns once every partition has a leader and all its replicas are in sync.
    pub fn start(options: &Options) -> Result<Self> {
        let (dir, temporary) = match &options.dir {
            Some(dir) => (dir.clone(), None),
            None => {
                let temporary = TempDir::with_prefix_in("strandline-bench-", ".")
                    .context("cannot create a folder here for the logs; name one with --dir")?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let node_dir = |id: u32| dir.join(format!("node-{id}"));
        for path in (1..=options.replicas)
            .map(node_dir)
            .chain([dir.join(STORE_DIR)])
        {
            ensure!(
                !path.exists(),
                "{} is in use already; name another --dir",
                path.display()
            );
        }
        let store = EmbeddedStore::open(dir.join(STORE_DIR))?;
        let start = |id| start_node(id, &node_dir(id), &store, options);
        let nodes = (1..=options.replicas)
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        let partitions = create_partitions(&nodes, options.partitions)?;
        Ok(Self {
            partitions,
            nodes,
            _temporary: temporary,
        })
    }

    pub fn io_backend(&self) -> IoBackend {
        self.nodes[0].1.io_backend()
    }

    pub fn metrics(&self) -> Vec<Metrics> {
        self.nodes
            .iter()
            .map(|(_, engine)| engine.metrics())
            .collect()
    }

    /// All nodes stop together, so none has a successor to hand over to.
    pub fn stop(self) -> Result<()> {
        drop(self.partitions);
        let (replicators, engines): (Vec<_>, Vec<_>) = self.nodes.into_iter().unzip();
        drop(replicators);
        Ok(engines.iter().try_for_each(Engine::close)?)
    }
}

fn start_node(
    id: u32,
    dir: &Path,
    store: &EmbeddedStore,
    options: &Options,
) -> Result<(Replicator, Engine)> {
    let builder = Engine::builder(dir)
        .durability(options.durability())
        .io(options.io());
    let (engine, report) = builder.open()?;
    for finding in report
        .findings()
        .iter()
        .filter(|f| matches!(f, Finding::Fallback { .. }))
    {
        eprintln!("node {id}: {finding}");
    }
    let node = Replicator::builder(NodeId::new(id), &engine)
        .store(store.clone())
        .start()?;
    Ok((node, engine))
}

fn create_partitions(nodes: &[(Replicator, Engine)], count: u32) -> Result<Vec<Vec<Partition>>> {
    let config = LogConfig::default().max_batch_bytes(Batch::SIZE_MAX as u32);
    let mut tickets = Vec::new();
    for index in 0..count {
        // The nodes take turns to lead.
        let replicas = nodes
            .iter()
            .map(|(node, _)| node)
            .cycle()
            .skip(index as usize % nodes.len());
        let replicas: Vec<_> = replicas.take(nodes.len()).collect();
        let ids = replicas.iter().map(|node| node.id());
        let spec = PartitionSpec::new(PartitionName::new("bench", index)?, ids).config(config);
        tickets.push(
            replicas
                .iter()
                .map(|node| node.ensure_partition(spec.clone()))
                .collect::<Vec<_>>(),
        );
    }
    let mut partitions = Vec::new();
    for tickets in tickets {
        let replicas = tickets.into_iter().map(|ticket| ticket.blocking());
        let mut replicas = replicas.collect::<Result<Vec<_>, _>>()?;
        let mut leader = 0;
        for (place, replica) in replicas.iter().enumerate() {
            let size = nodes.len();
            let serving = replica
                .wait_until(move |status| status.role != Role::None && status.isr.len() == size);
            if serving.blocking()?.role == Role::Leader {
                leader = place;
            }
        }
        replicas.swap(0, leader);
        partitions.push(replicas);
    }
    Ok(partitions)
}
