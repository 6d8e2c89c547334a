//! Appends to the nodes: the load's thread submits batches, and another waits for their tickets.

use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use strandline_engine::{Batch, Metrics};
use strandline_replicator::Acks;

use super::cluster::Cluster;
use super::space::Needs;
use super::tickets::Tickets;
use crate::host::Device;
use crate::run::load::{Load, Sink, Turn};
use crate::run::meter::Sent;
use crate::run::trail::Trail;
use crate::{interrupt, scratch};

/// Free space is looked at each time that the replicas have been given this much.
const SPACE_CHECK_BYTES: u64 = 8 << 20;

pub struct Appender<'scope> {
    cluster: &'scope Cluster,
    acks: Acks,
    in_flight: usize,
    tickets: Arc<Tickets<'scope>>,
    needs: Needs,
    submitted_bytes: u64,
    next_space_check: u64,
    /// One for each partition with retention, and otherwise none.
    trails: Vec<Trail>,
    device: Option<&'scope Device>,
    /// The counts when the warm-up ended.
    warm: Work,
}

/// What the nodes have done together.
pub struct Work {
    pub appended_bytes: u64,
    pub journal_writes: u64,
    pub journalled_appends: u64,
    pub direct_syncs: u64,
    pub syncs: u64,
    pub sync_time: Duration,
    /// By the kernel's count, and so with other programs' writes.
    pub device_bytes: Option<u64>,
}

impl Work {
    fn so_far(cluster: &Cluster, device: Option<&Device>) -> Self {
        let nodes = cluster.metrics();
        let sum = |count: fn(&Metrics) -> u64| nodes.iter().map(count).sum();
        Self {
            appended_bytes: sum(|node| node.appended_bytes),
            journal_writes: sum(|node| node.journal_writes),
            journalled_appends: sum(|node| node.journalled_appends),
            direct_syncs: sum(|node| node.direct_syncs),
            syncs: sum(|node| node.syncs),
            sync_time: nodes.iter().map(|node| node.sync_time).sum(),
            device_bytes: device.and_then(Device::written_bytes),
        }
    }

    fn since(self, earlier: &Self) -> Self {
        let device_bytes = self.device_bytes.zip(earlier.device_bytes);
        Self {
            appended_bytes: self.appended_bytes - earlier.appended_bytes,
            journal_writes: self.journal_writes - earlier.journal_writes,
            journalled_appends: self.journalled_appends - earlier.journalled_appends,
            direct_syncs: self.direct_syncs - earlier.direct_syncs,
            syncs: self.syncs - earlier.syncs,
            sync_time: self.sync_time - earlier.sync_time,
            device_bytes: device_bytes.and_then(|(now, then)| now.checked_sub(then)),
        }
    }
}

impl<'scope> Appender<'scope> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        load: &'scope Load<'_>,
        cluster: &'scope Cluster,
        needs: Needs,
        device: Option<&'scope Device>,
    ) -> Self {
        let (tickets, news) = Tickets::new(load);
        let tickets = Arc::new(tickets);
        let collected = Arc::clone(&tickets);
        scope.spawn(move || collected.collect(&news));
        Self {
            cluster,
            acks: load.plan.acks,
            in_flight: load.plan.in_flight as usize,
            tickets,
            needs,
            submitted_bytes: 0,
            next_space_check: 0,
            trails: match load.plan.retention_bytes {
                None => Vec::new(),
                retention => vec![Trail::new(retention); cluster.partitions.len()],
            },
            device,
            warm: Work::so_far(cluster, device),
        }
    }
}

impl Sink for Appender<'_> {
    /// The work from the warm-up to the last acknowledgement, and the trails.
    type Summary = (Work, Vec<Trail>);

    fn wait(&mut self, turn: Option<Turn>) -> Result<()> {
        self.tickets.wait_for_fewer_than(self.in_flight)?;
        while let Some(left) = turn.and_then(|it| it.due.checked_duration_since(Instant::now())) {
            interrupt::check()?;
            thread::sleep(left.min(interrupt::CHECK_INTERVAL));
        }
        Ok(())
    }

    fn start_measuring(&mut self) {
        self.warm = Work::so_far(self.cluster, self.device);
    }

    fn note(&mut self, partition: usize, value: &[u8]) {
        if let Some(trail) = self.trails.get_mut(partition) {
            trail.add(value);
        }
    }

    fn submit(&mut self, partition: usize, batch: Batch, sent: Sent) -> Result<()> {
        if let Some(trail) = self.trails.get_mut(partition) {
            trail.end_batch(batch.bytes().len());
        }
        self.submitted_bytes += batch.bytes().len() as u64;
        let submit = self.cluster.partitions[partition][0].submit(batch, self.acks);
        let ticket = submit.blocking().context("an append was refused")?;
        self.tickets.add(partition, ticket, sent);
        Ok(())
    }

    fn is_out_of_space(&mut self) -> Result<bool> {
        if self.submitted_bytes < self.next_space_check {
            return Ok(false);
        }
        self.next_space_check = self.submitted_bytes + SPACE_CHECK_BYTES / self.needs.replicas;
        let stored = Work::so_far(self.cluster, None).appended_bytes;
        let needed = self.needs.to_go_on(self.submitted_bytes, stored);
        Ok(scratch::free_bytes(&self.cluster.dir)? < needed)
    }

    fn drain(&mut self) -> Result<()> {
        self.tickets.wait_for_fewer_than(1)
    }

    fn finish(mut self) -> Self::Summary {
        let work = Work::so_far(self.cluster, self.device).since(&self.warm);
        (work, std::mem::take(&mut self.trails))
    }
}

impl Drop for Appender<'_> {
    fn drop(&mut self) {
        self.tickets.close();
    }
}
