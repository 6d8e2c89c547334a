//! Using the partition, and looking into its replicas.

use std::fmt::Debug;

use bytes::Bytes;
use strandline_engine::{Appended, Batch, Batches, Engine, Offset, ReplicaLog};
use strandline_replicator::sim::Inspection;
use strandline_replicator::{Acks, Error, NodeId, Partition, Replicator, Ticket, Waiting};

use super::cluster::Cluster;
use super::host::batch;
use super::notation::{join, letter, show_log};
use super::{MILLISECOND, name};

const EVERYTHING: usize = 1 << 20;

/// The Kafka error codes that the tests expect.
pub mod code {
    pub const OFFSET_OUT_OF_RANGE: i16 = 1;
    pub const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    pub const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    pub const REQUEST_TIMED_OUT: i16 = 7;
    pub const NOT_ENOUGH_REPLICAS: i16 = 19;
    pub const OUT_OF_ORDER_SEQUENCE_NUMBER: i16 = 45;
    pub const INVALID_PRODUCER_EPOCH: i16 = 47;
    pub const KAFKA_STORAGE_ERROR: i16 = 56;
    pub const FENCED_LEADER_EPOCH: i16 = 74;
    pub const UNKNOWN_LEADER_EPOCH: i16 = 75;
    pub const OFFSET_NOT_AVAILABLE: i16 = 78;
}

#[track_caller]
pub fn success<T>(mut ticket: Ticket<T>) -> T {
    ticket.try_take().expect("it is still waiting").unwrap()
}

#[track_caller]
pub fn failure<T: Debug>(mut ticket: Ticket<T>) -> Error {
    ticket.try_take().expect("it is still waiting").unwrap_err()
}

impl Cluster {
    pub fn replicator(&self, node: NodeId) -> &Replicator {
        self.node(node).replicator()
    }

    pub fn partition(&self, node: NodeId) -> Partition {
        self.replicator(node).partition(&name()).unwrap()
    }

    /// Submits one record, and lets it and the news of its commit get as far as they can.
    pub fn submit(
        &mut self,
        node: NodeId,
        value: &str,
        acks: Acks,
    ) -> Result<Ticket<Appended>, Error> {
        self.submit_batch(node, &batch(value.as_bytes()), acks)
    }

    pub fn submit_batch(
        &mut self,
        node: NodeId,
        batch: &Batch,
        acks: Acks,
    ) -> Result<Ticket<Appended>, Error> {
        let ticket = self.partition(node).try_submit(batch, acks)?;
        self.run_for(2 * MILLISECOND);
        Ok(ticket)
    }

    /// Appends `count` records that are like no others, whatever becomes of them.
    #[track_caller]
    pub fn write(&mut self, node: NodeId, count: usize) {
        for _ in 0..count {
            let value = format!("{} at {:?}", letter(node), self.now);
            drop(self.submit(node, &value, Acks::None).unwrap());
        }
    }

    /// Forces an election through the handle of `node`, which must win it.
    #[track_caller]
    pub fn force(&mut self, node: NodeId) {
        self.settle();
        let forced = self.partition(node).force_election(node);
        self.settle();
        success(forced);
    }

    /// What a consumer gets, or the Kafka error code.
    pub fn read(&self, node: NodeId, from: u64) -> Result<String, i16> {
        match self.partition(node).read(Offset::new(from), EVERYTHING) {
            Ok(records) => Ok(show_log(records.batches())),
            Err(error) => Err(error.kafka_code()),
        }
    }

    /// The values that a consumer gets.
    pub fn values(&self, node: NodeId, from: u64) -> Vec<Bytes> {
        let read = self.partition(node).read(Offset::new(from), EVERYTHING);
        let batches = read.unwrap().batches();
        let records = batches.flat_map(|batch| batch.unwrap().records());
        let values = records.map(|record| record.unwrap().value().unwrap().clone());
        values.collect()
    }

    pub fn engine(&self, node: NodeId) -> &Engine {
        &self.hosts[&node]
            .process
            .as_ref()
            .expect("it is down")
            .engine
    }

    /// Has `node` apply retention and compaction to its copy.
    pub fn maintain(&mut self, node: NodeId) {
        let mut pass = self.engine(node).maintain();
        self.settle();
        pass.try_take().expect("it is not done").unwrap();
    }

    pub fn engine_log(&self, node: NodeId) -> ReplicaLog {
        self.hosts[&node].log().expect("it has no log")
    }

    /// Every batch from `from` on, committed or not.
    pub fn batches(&self, node: NodeId, mut from: Offset) -> Bytes {
        let (log, mut bytes) = (self.engine_log(node), Vec::new());
        while from < log.bounds().end {
            let records = log.read_to_end(from, EVERYTHING).unwrap();
            bytes.extend_from_slice(records.bytes());
            from = records.next_offset();
        }
        bytes.into()
    }

    fn whole_log(&self, node: NodeId) -> Bytes {
        self.batches(node, self.engine_log(node).bounds().start)
    }

    pub fn log(&self, node: NodeId) -> String {
        show_log(Batches::new(self.whole_log(node)))
    }

    /// Every running replica holds `log`, byte for byte the same, and knows it to be committed.
    #[track_caller]
    pub fn assert_all_committed(&self, log: &str) {
        let running = self.running();
        for &node in &running {
            let (who, bounds) = (letter(node), self.engine_log(node).bounds());
            assert_eq!(self.log(node), log, "on {who}");
            assert!(
                self.whole_log(node) == self.whole_log(running[0]),
                "{who} has forked"
            );
            assert_eq!(bounds.high_watermark, bounds.end, "on {who}");
        }
    }

    pub fn waiting(&self, node: NodeId) -> Option<Waiting> {
        self.partition(node).status().unwrap().waiting
    }

    pub fn high_watermark(&self, node: NodeId) -> u64 {
        self.engine_log(node).bounds().high_watermark.get()
    }

    /// Each epoch and its start, as `(0,0) (2,5)`.
    pub fn epoch_cache(&self, node: NodeId) -> String {
        let epochs = self.engine_log(node).epochs();
        join(
            epochs
                .iter()
                .map(|(epoch, start)| format!("({epoch},{start})")),
            " ",
        )
    }

    pub fn inspect(&self, node: NodeId) -> Inspection {
        self.node(node).inspect(&name()).unwrap()
    }

    /// What `leader` takes `follower` to have acknowledged.
    #[track_caller]
    pub fn position(&self, leader: NodeId, follower: NodeId) -> Option<u64> {
        let mut positions = self.inspect(leader).positions.into_iter();
        let (_, acked) = positions.find(|&(node, _)| node == follower).unwrap();
        acked.map(Offset::get)
    }
}
