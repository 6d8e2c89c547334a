//! The nodes of a run: one process, real sockets on loopback, the embedded store.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use strandline_engine::{
    Batch, Engine, EngineBuilder, Finding, IoBackend, LogConfig, Metrics, PartitionName,
};
use strandline_replicator::store::EmbeddedStore;
use strandline_replicator::{NodeId, Partition, PartitionSpec, Replicator, Role};

use super::space::JOURNAL_BYTES;
use crate::interrupt;
use crate::run::load::Load;
use crate::run::outcome::Warnings;
use crate::run::plan::{Nodes, segment_bytes};
use crate::run::progress;

const STORE_DIR: &str = "metadata";
/// A fast disk takes gigabytes in a second, and the engine's default would let them pile up.
const RETENTION_CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub struct Cluster {
    /// Each partition's replicas, the leader first.
    pub partitions: Vec<Vec<Partition>>,
    leader_ids: Vec<NodeId>,
    nodes: Vec<(Replicator, Engine)>,
    pub dir: PathBuf,
}

impl Cluster {
    /// Returns once every partition has a leader and all its replicas are in sync.
    pub fn start(
        dir: &Path,
        replicas: u32,
        load: &Load<'_>,
        settings: &Nodes,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let plan = load.plan;
        let node_dir = |id: u32| dir.join(format!("node-{id}"));
        for path in (1..=replicas).map(node_dir).chain([dir.join(STORE_DIR)]) {
            ensure!(
                !path.exists(),
                "{} is in use already; name another --dir",
                path.display()
            );
        }
        let store = EmbeddedStore::open(dir.join(STORE_DIR))
            .with_context(|| format!("cannot keep the logs in {}", dir.display()))?;
        let nodes = progress::counting("starting", replicas.into(), |started| {
            let start = |id: u32| {
                started.store((id - 1).into(), Relaxed);
                let mut engine = Engine::builder(node_dir(id))
                    .durability(settings.durability)
                    .journal_bytes(JOURNAL_BYTES)
                    .io(settings.io);
                if plan.retention_bytes.is_some() {
                    engine = engine.maintenance_interval(RETENTION_CHECK_INTERVAL);
                }
                start_node(id, engine, &store, warnings)
            };
            (1..=replicas).map(start).collect::<Result<Vec<_>>>()
        })?;
        let mut config = LogConfig::default().max_batch_bytes(Batch::SIZE_MAX as u32);
        if let Some(bytes) = plan.retention_bytes {
            let segment_bytes = segment_bytes(bytes, load.batch_bytes_max());
            config = (config.retention_bytes(Some(bytes))).segment_bytes(segment_bytes);
        }
        let partitions = progress::counting("creating", plan.partitions.into(), |created| {
            create_partitions(&nodes, plan.partitions, config, created)
        })?;
        let (leader_ids, partitions) = partitions.into_iter().unzip();
        Ok(Self {
            partitions,
            leader_ids,
            nodes,
            dir: dir.to_owned(),
        })
    }

    /// The nodes that lead any partitions, each with those that it leads.
    pub fn leaders(&self) -> impl Iterator<Item = (&Replicator, Vec<&Partition>)> {
        let nodes = self.nodes.iter().map(|(node, _)| {
            let all = self.partitions.iter().zip(&self.leader_ids);
            let led = all.filter(|&(_, &leader)| leader == node.id());
            (
                node,
                led.map(|(replicas, _)| &replicas[0]).collect::<Vec<_>>(),
            )
        });
        nodes.filter(|(_, led)| !led.is_empty())
    }

    /// The folder of each partition's leader.
    pub fn leader_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let led = self.partitions.iter().zip(&self.leader_ids);
        led.filter_map(|(replicas, &leader)| {
            let (_, engine) = self.nodes.iter().find(|(node, _)| node.id() == leader)?;
            Some(engine.log(replicas[0].name())?.dir())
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
    builder: EngineBuilder,
    store: &EmbeddedStore,
    warnings: &mut Warnings,
) -> Result<(Replicator, Engine)> {
    interrupt::check()?;
    let (engine, report) = builder.open()?;
    for finding in report
        .findings()
        .iter()
        .filter(|f| matches!(f, Finding::Fallback { .. }))
    {
        warnings.raise(format!("node {id}: {finding}"));
    }
    let node = Replicator::builder(NodeId::new(id), &engine)
        .store(store.clone())
        .start()?;
    Ok((node, engine))
}

/// Gives each partition's leader, and its replicas.
fn create_partitions(
    nodes: &[(Replicator, Engine)],
    count: u32,
    config: LogConfig,
    created: &AtomicU64,
) -> Result<Vec<(NodeId, Vec<Partition>)>> {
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
    for (index, tickets) in tickets.into_iter().enumerate() {
        interrupt::check()?;
        created.store(index as u64, Relaxed);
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
        partitions.push((nodes[(index + leader) % nodes.len()].0.id(), replicas));
    }
    Ok(partitions)
}
