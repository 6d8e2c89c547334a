//! Starts, stops and inspects the nodes of a test's cluster.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use strandline_engine::{Batch, Engine, Offset, PartitionName};
use strandline_replicator::store::MemoryStore;
use strandline_replicator::{
    Acks, Cause, Error, NodeId, Partition, PartitionSpec, Replicator, ReplicatorBuilder, Role,
    Status,
};
use tempfile::TempDir;

type Tuning = fn(ReplicatorBuilder) -> ReplicatorBuilder;

pub struct Cluster {
    nodes: BTreeMap<u32, (Replicator, Engine)>,
    pub store: MemoryStore,
    tuning: Tuning,
    dir: TempDir,
    has_second_disks: bool,
}

pub fn id(node: u32) -> NodeId {
    NodeId::new(node)
}

pub fn ids(nodes: &[u32]) -> Vec<NodeId> {
    nodes.iter().copied().map(id).collect()
}

pub fn name() -> PartitionName {
    PartitionName::new("orders", 0).unwrap()
}

pub fn spec(replicas: &[u32]) -> PartitionSpec {
    PartitionSpec::new(name(), ids(replicas))
}

pub fn batch(value: &str) -> Batch {
    Batch::builder()
        .record(None, Some(value.as_bytes()))
        .build()
        .unwrap()
}

/// For what no ticket tells of, such as files.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "timed out waiting for {what}"),
        }
        thread::sleep(Duration::from_millis(2));
    }
}

impl Cluster {
    /// Nodes 1 to `nodes`, each in a rack of its own.
    pub fn new(nodes: u32) -> Self {
        Self::tuned(nodes, |builder| builder)
    }

    pub fn tuned(nodes: u32, tuning: Tuning) -> Self {
        Self::within(TempDir::new().unwrap(), nodes, tuning)
    }

    pub fn within(dir: TempDir, nodes: u32, tuning: Tuning) -> Self {
        let store = MemoryStore::new();
        let mut cluster = Self {
            nodes: BTreeMap::new(),
            store,
            tuning,
            dir,
            has_second_disks: false,
        };
        (1..=nodes).for_each(|node| cluster.start(node));
        cluster
    }

    /// Three nodes, of which the first leads the partition and the others are in sync.
    pub fn of_three() -> Self {
        let cluster = Self::new(3);
        cluster.create(spec(&[1, 2, 3]));
        cluster
    }

    /// Applies to the nodes started from now on.
    pub fn retune(&mut self, tuning: Tuning) {
        self.tuning = tuning;
    }

    pub fn dir(&self, node: u32) -> PathBuf {
        self.dir.path().join(format!("node-{node}"))
    }

    /// Applies to the nodes started from now on.
    pub fn add_second_disks(&mut self) {
        self.has_second_disks = true;
    }

    pub fn second_dir(&self, node: u32) -> PathBuf {
        self.dir.path().join(format!("second-{node}"))
    }

    pub fn start(&mut self, node: u32) {
        self.start_with(node, self.tuning);
    }

    pub fn start_with(
        &mut self,
        node: u32,
        tune: impl FnOnce(ReplicatorBuilder) -> ReplicatorBuilder,
    ) {
        let mut builder = Engine::builder(self.dir(node)).journal_bytes(1 << 20);
        if self.has_second_disks {
            builder = builder.add_dir(self.second_dir(node));
        }
        let (engine, _) = builder.open().unwrap();
        let builder = Replicator::builder(id(node), &engine)
            .store(self.store.clone())
            .rack(format!("rack-{node}"))
            .preferred_leader_delay(None);
        let replicator = tune(builder).start().unwrap();
        self.nodes.insert(node, (replicator, engine));
    }

    pub fn stop(&mut self, node: u32) {
        let (replicator, engine) = self.nodes.remove(&node).unwrap();
        replicator.shutdown().unwrap();
        engine.close().unwrap();
    }

    pub fn crash(&mut self, node: u32) {
        self.nodes.remove(&node).unwrap();
    }

    pub fn node(&self, node: u32) -> &Replicator {
        &self.nodes[&node].0
    }

    /// As the node advertises it.
    pub fn address(&self, node: u32) -> String {
        let mut nodes = self.node(node).nodes().into_iter();
        nodes.find(|info| info.id == id(node)).unwrap().address
    }

    pub fn engine(&self, node: u32) -> &Engine {
        &self.nodes[&node].1
    }

    /// Creates the partition, and waits until its first replica leads the others that run.
    pub fn create(&self, spec: PartitionSpec) {
        let (&any, (replicator, _)) = self.nodes.first_key_value().unwrap();
        let partition = replicator.create_partition(spec).blocking().unwrap();
        let mut running = partition.status().unwrap().replicas;
        running.retain(|replica| self.nodes.contains_key(&replica.get()));
        for node in self.nodes.keys().filter(|&&node| node != any) {
            eventually("the record", || {
                let seen = self.node(*node).partition(partition.name()).ok();
                seen.filter(|seen| seen.log_id() == partition.log_id())
            });
        }
        for replica in &running {
            let running = running.clone();
            self.wait(replica.get(), move |status| {
                status.role != Role::None && running.iter().all(|node| status.isr.contains(node))
            });
        }
    }

    pub fn at(&self, node: u32) -> Partition {
        eventually("the record", || self.node(node).partition(&name()).ok())
    }

    #[track_caller]
    pub fn wait(
        &self,
        node: u32,
        condition: impl FnMut(&Status) -> bool + Send + 'static,
    ) -> Status {
        let partition = self.at(node);
        match partition.wait_until(condition).blocking() {
            Ok(status) => status,
            Err(error) => panic!("{error} on node {node}: {:#?}", partition.status()),
        }
    }

    /// Waits until `node` leads exactly this ISR.
    #[track_caller]
    pub fn wait_to_lead(&self, node: u32, isr: &[u32]) -> Status {
        let isr = ids(isr);
        self.wait(node, move |status| {
            status.role == Role::Leader && status.isr == isr
        })
    }

    #[track_caller]
    pub fn write(&self, leader: u32, values: &[&str]) {
        for value in values {
            self.at(leader).append(batch(value), Acks::All).unwrap();
        }
    }

    /// Waits until `node` serves `count` offsets, and returns all that it serves.
    #[track_caller]
    pub fn read(&self, node: u32, count: usize) -> Vec<String> {
        self.wait(node, move |status| {
            status.role != Role::None
                && status.isr.contains(&id(node))
                && status
                    .bounds
                    .is_some_and(|bounds| bounds.high_watermark.get() >= count as u64)
        });
        let partition = self.at(node);
        let (mut next, mut values) = (partition.bounds().unwrap().start, Vec::new());
        loop {
            let records = eventually("the committed end", || {
                match partition.read(next, 1 << 20) {
                    Err(error) if matches!(error.cause(), Cause::OffsetNotAvailable) => None,
                    records => Some(records.unwrap()),
                }
            });
            if records.is_empty() {
                return values;
            }
            for batch in records.batches().map(Result::unwrap) {
                let wanted = batch
                    .records()
                    .map(Result::unwrap)
                    .filter(|record| record.offset() >= next);
                values
                    .extend(wanted.map(|record| {
                        String::from_utf8(record.value().unwrap().to_vec()).unwrap()
                    }));
            }
            next = records.next_offset();
        }
    }

    pub fn segment(&self, node: u32) -> PathBuf {
        self.dir(node)
            .join(name().to_string())
            .join(format!("{:020}.log", 0))
    }

    /// Stops every node, and compares the replicas' segment files.
    #[track_caller]
    pub fn assert_identical(mut self, replicas: &[u32]) {
        while let Some(&node) = self.nodes.keys().next() {
            self.stop(node);
        }
        let segments: Vec<_> = replicas
            .iter()
            .map(|&node| fs::read(self.segment(node)).unwrap())
            .collect();
        assert!(!segments[0].is_empty());
        assert!(
            segments.iter().all(|segment| *segment == segments[0]),
            "the logs differ"
        );
    }

    /// Runs `event` while a client writes with acks=all to whichever node takes it. Any outcome
    /// but success or a retriable refusal fails the test. Returns what was written, in order.
    pub fn under_load(&mut self, event: impl FnOnce(&mut Self)) -> Vec<String> {
        let partitions: Vec<_> = self.nodes.keys().map(|&node| self.at(node)).collect();
        let (is_over, mut values) = (AtomicBool::new(false), Vec::new());
        let burst = |values: &mut Vec<String>| {
            let mut tickets = Vec::new();
            for _ in 0..8 {
                let value = format!("load-{}", values.len());
                let ticket = eventually("a leader", || {
                    partitions.iter().find_map(|partition| {
                        match partition.try_submit(&batch(&value), Acks::All) {
                            Err(error @ Error::Rejected(_)) if error.is_retriable() => None,
                            taken => Some(taken.unwrap()),
                        }
                    })
                });
                tickets.push((Offset::new(values.len() as u64), ticket));
                values.push(value);
            }
            for (offset, ticket) in tickets {
                assert_eq!(ticket.blocking().unwrap().base_offset, offset);
            }
        };
        burst(&mut values);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    burst(&mut values);
                }
            });
            let _ends_load = SetOnDrop(&is_over);
            event(self);
        });
        burst(&mut values);
        values
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
