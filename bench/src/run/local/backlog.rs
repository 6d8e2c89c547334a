//! Reads what the leaders have stored, from the device.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result};
use strandline_engine::{Offset, StoredBatch};
use strandline_replicator::Partition;

use super::cluster::Cluster;
use crate::page_cache;
use crate::run::catch_up::Backlog;

const READ_BYTES: usize = 1 << 20;

pub struct Stored<'a> {
    cluster: &'a Cluster,
    /// The partitions take turns, as they do for a consumer.
    unread: VecDeque<(&'a Partition, Range<Offset>)>,
}

impl<'a> Stored<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let unread = VecDeque::new();
        Self { cluster, unread }
    }
}

impl Backlog for Stored<'_> {
    fn open(&mut self) -> Result<()> {
        for replicas in &self.cluster.partitions {
            let bounds = replicas[0].bounds()?;
            (self.unread).push_back((&replicas[0], bounds.start..bounds.high_watermark));
        }
        self.cluster.leader_dirs().try_for_each(|dir| {
            page_cache::drop_clean_pages(&dir)
                .with_context(|| format!("cannot drop {} from the page cache", dir.display()))
        })
    }

    fn read(&mut self) -> Result<Option<Vec<StoredBatch>>> {
        let Some((leader, mut unread)) = self.unread.pop_front() else {
            return Ok(None);
        };
        let mut batches = Vec::new();
        unread.start = match leader.read(unread.start, READ_BYTES) {
            Ok(records) => {
                batches = records.batches().collect::<Result<_, _>>()?;
                records.next_offset()
            }
            Err(error) => match leader.bounds()?.start {
                start if start > unread.start => start,
                _ => return Err(error).with_context(|| format!("cannot read {}", leader.name())),
            },
        };
        if !unread.is_empty() {
            self.unread.push_back((leader, unread));
        }
        Ok(Some(batches))
    }

    fn device_bytes(&self) -> Option<u64> {
        page_cache::fetched_bytes()
    }
}
