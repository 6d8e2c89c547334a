//! Appends to the nodes: the load's thread submits batches, and another waits for their tickets.

use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Instant;

use anyhow::{Context, Result};
use strandline_engine::{Batch, Metrics};
use strandline_replicator::Acks;

use super::cluster::Cluster;
use super::space::Needs;
use super::tickets::Tickets;
use crate::host::Device;
use crate::run::load::{Load, Sink, Turn};
use crate::run::meter::Sent;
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
    /// The device, and its count of written bytes at the start.
    device: Option<(&'scope Device, u64)>,
}

/// What the nodes had done by the last acknowledgement.
pub struct Work {
    pub nodes: Vec<Metrics>,
    /// By the kernel's count, and so with other programs' writes.
    pub device_bytes: Option<u64>,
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
            acks: load.options.acks,
            in_flight: load.options.in_flight as usize,
            tickets,
            needs,
            submitted_bytes: 0,
            next_space_check: 0,
            device: device.and_then(|device| Some((device, device.written_bytes()?))),
        }
    }
}

impl Sink for Appender<'_> {
    type Summary = Work;

    fn wait(&mut self, turn: Option<Turn>) -> Result<()> {
        self.tickets.wait_for_fewer_than(self.in_flight)?;
        while let Some(left) = turn.and_then(|it| it.due.checked_duration_since(Instant::now())) {
            interrupt::check()?;
            thread::sleep(left.min(interrupt::CHECK_INTERVAL));
        }
        Ok(())
    }

    fn submit(&mut self, partition: usize, batch: Batch, sent: Sent) -> Result<()> {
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
        let stored = self
            .cluster
            .metrics()
            .iter()
            .map(|node| node.appended_bytes)
            .sum();
        let needed = self.needs.to_go_on(self.submitted_bytes, stored);
        Ok(scratch::free_bytes(&self.cluster.dir)? < needed)
    }

    fn finish(self) -> Result<Work> {
        self.tickets.wait_for_fewer_than(1)?;
        let since_start =
            |(device, start): (&Device, _)| device.written_bytes()?.checked_sub(start);
        Ok(Work {
            nodes: self.cluster.metrics(),
            device_bytes: self.device.and_then(since_start),
        })
    }
}

impl Drop for Appender<'_> {
    fn drop(&mut self) {
        self.tickets.close();
    }
}
