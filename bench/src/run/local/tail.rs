//! Follows the partitions that one node leads.

use std::mem;
use std::time::Duration;

use anyhow::{Context, Result};
use strandline_engine::{Offset, StoredBatch};
use strandline_replicator::{Fetch, Partition, WatchSet};

use super::cluster::Cluster;
use crate::run::readers::Feed;

const PARTITION_BYTES_MAX: usize = 1 << 20;

pub struct Tail<'a> {
    cluster: &'a Cluster,
    watched: WatchSet,
    /// The partitions that have moved on since the last fetch.
    next: Fetch,
}

impl<'a> Tail<'a> {
    /// Together, these are one reader of every partition.
    pub fn of_each_leader(cluster: &'a Cluster) -> impl Iterator<Item = Self> {
        cluster.leaders().map(move |(node, led)| {
            let add = |fetch: Fetch, leader: &Partition| {
                fetch.partition(leader, Offset::ZERO, PARTITION_BYTES_MAX)
            };
            Self {
                cluster,
                watched: node.watch_set(),
                next: led.into_iter().fold(Fetch::new(), add),
            }
        })
    }
}

impl Feed for Tail<'_> {
    fn fetch(&mut self, max_wait: Duration) -> Result<Vec<StoredBatch>> {
        let fetch = mem::take(&mut self.next).max_wait(max_wait);
        let mut batches = Vec::new();
        for (name, records) in self.watched.fetch_blocking(fetch) {
            let records = records.with_context(|| format!("cannot read {name}"))?;
            if !records.is_empty() {
                let leader = &self.cluster.partitions[name.index() as usize][0];
                let from = records.next_offset();
                self.next = mem::take(&mut self.next).partition(leader, from, PARTITION_BYTES_MAX);
            }
            for batch in records.batches() {
                batches.push(batch?);
            }
        }
        Ok(batches)
    }
}
