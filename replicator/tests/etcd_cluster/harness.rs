//! An etcd, and nodes that use it.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use strandline_engine::{Batch, Engine, Offset, PartitionName};
use strandline_replicator::store::EtcdStore;
use strandline_replicator::{
    Acks, NodeId, Partition, PartitionSpec, Replicator, ReplicatorBuilder, Role,
};
use tempfile::TempDir;

use crate::etcd_server::EtcdCluster;
use crate::hindered::{Gate, Hindered};

pub const LEASE: Duration = Duration::from_secs(2);
/// Each engine may hold this much that is not durable yet, and as much in its cache.
pub const BUDGET_BYTES: usize = 1 << 20;

pub struct Cluster {
    pub nodes: BTreeMap<u32, (Replicator, Engine)>,
    pub store: Hindered,
    pub etcd: EtcdCluster,
    dir: TempDir,
}

pub fn batch(value: &str) -> Batch {
    let batch = Batch::builder().record(None, Some(value.as_bytes()));
    batch.build().unwrap()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "timed out waiting for {what}"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

impl Cluster {
    pub fn without_nodes() -> Self {
        let etcd = EtcdCluster::start(1);
        Self::on(EtcdStore::new(etcd.endpoints()).unwrap(), etcd)
    }

    pub fn on(store: EtcdStore, etcd: EtcdCluster) -> Self {
        Self {
            nodes: BTreeMap::new(),
            store: Hindered {
                etcd: store,
                new_watches: Gate::default(),
                renewals: Gate::default(),
            },
            etcd,
            dir: TempDir::new().unwrap(),
        }
    }

    pub fn start(&mut self, node: u32, tune: impl FnOnce(ReplicatorBuilder) -> ReplicatorBuilder) {
        let (engine, _) = Engine::builder(self.dir.path().join(node.to_string()))
            .journal_bytes(BUDGET_BYTES as u64)
            .max_queued_bytes(BUDGET_BYTES)
            .cache_bytes(BUDGET_BYTES)
            .open()
            .unwrap();
        let builder = Replicator::builder(NodeId::new(node), &engine)
            .store(self.store.clone())
            .lease(LEASE)
            .preferred_leader_delay(None);
        let replicator = tune(builder).start().unwrap();
        self.nodes.insert(node, (replicator, engine));
    }

    pub fn node(&self, node: u32) -> &Replicator {
        &self.nodes[&node].0
    }

    /// Creates a partition, and returns it as its first replica sees it.
    pub fn create(&self, topic: &str, replicas: &[u32]) -> Partition {
        let name = PartitionName::new(topic, 0).unwrap();
        let spec = PartitionSpec::new(name, replicas.iter().copied().map(NodeId::new));
        let created = self.node(replicas[0]).create_partition(spec);
        created.blocking().unwrap()
    }

    fn at(&self, node: u32, topic: &str) -> Option<Partition> {
        let name = PartitionName::new(topic, 0).unwrap();
        self.node(node).partition(&name).ok()
    }

    /// Waits until a node leads, and every other that runs follows it in the ISR.
    #[track_caller]
    pub fn leader(&self, topic: &str) -> u32 {
        eventually("a leader with a whole ISR", || {
            self.nodes.keys().copied().find(|&node| {
                let status = self.at(node, topic).map(|it| it.status().unwrap());
                status.is_some_and(|status| {
                    let matched = status.followers.iter().filter(|it| it.acked.is_some());
                    let isr = status.isr.iter().map(|node| node.get());
                    status.role == Role::Leader
                        && matched.count() + 1 == self.nodes.len()
                        && isr.eq(self.nodes.keys().copied())
                })
            })
        })
    }

    #[track_caller]
    pub fn write(&self, topic: &str, value: &str) {
        let leader = self.at(self.leader(topic), topic).unwrap();
        leader.append(batch(value), Acks::All).unwrap();
    }

    /// Waits until every node serves as many records as `expected`, and compares them.
    #[track_caller]
    pub fn assert_all_serve(&self, topic: &str, expected: &[&str]) {
        for &node in self.nodes.keys() {
            let records = eventually("a replica to serve every record", || {
                let records = self.at(node, topic)?.read(Offset::ZERO, 1 << 20).ok()?;
                (records.next_offset().get() >= expected.len() as u64).then_some(records)
            });
            let records = records.batches().flat_map(|it| it.unwrap().records());
            let values: Vec<_> = (records.map(|it| it.unwrap().value().unwrap().clone())).collect();
            assert_eq!(values, expected, "on node {node}");
        }
    }
}
