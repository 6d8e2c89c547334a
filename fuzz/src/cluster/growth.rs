//! A log that was written through one node's engine alone becomes a partition, under the faults.

use std::time::Duration;

use strandline_engine::{Batch, Log, LogId, NewLog, PartitionName};
use strandline_replicator::{Cause, Partition, Ticket};

use super::Checked;
use super::setup::node_id;
use super::world::World;
use crate::campaign::{Violation, require};

const BATCHES: u8 = 3;
const TRIES_MAX: usize = 5;
const WAIT_MAX: Duration = Duration::from_secs(10);

/// A lone log whose records were all acknowledged.
#[derive(Clone, Copy)]
pub struct Growth {
    holder: usize,
    log_id: LogId,
}

fn name() -> PartitionName {
    PartitionName::new("grown", 0).expect("the name is legal")
}

/// Writes the lone log on `node` if there is none yet, and asks its holder to replicate it.
pub fn grow(world: &mut World, node: usize) -> Checked {
    if world.growth.is_none() && world.is_sound(node) {
        world.growth = write_alone(world, node)?;
    }
    let Some(growth) = world.growth else {
        return Ok(());
    };
    // The work goes on without its ticket.
    drop(growth.ask(world));
    world.follow_up(growth.holder)
}

fn write_alone(world: &mut World, holder: usize) -> Checked<Option<Growth>> {
    let Some(process) = world.hosts[holder].enter(world.stage.now) else {
        return Ok(None);
    };
    let mut created = process.engine.create_log(NewLog::new(name()));
    let Some(Ok(log)) = world.wait_on(holder, WAIT_MAX, || created.try_take())? else {
        return Ok(None);
    };
    for value in 0..BATCHES {
        if append(world, holder, &log, value)?.is_none() {
            return Ok(None);
        }
    }
    let log_id = log.id();
    world.oracle.see_lone_log(holder, log_id);
    Ok(Some(Growth { holder, log_id }))
}

fn append(world: &mut World, holder: usize, log: &Log, value: u8) -> Checked<Option<()>> {
    let batch = Batch::builder().timestamp(world.stage.unix_millis());
    let batch = batch.record(None, Some(&[value])).build();
    let Ok(mut ticket) = log.try_submit(&batch.expect("it has a record")) else {
        return Ok(None);
    };
    let appended = world.wait_on(holder, WAIT_MAX, || ticket.try_take())?;
    Ok(appended.and_then(Result::ok).map(drop))
}

impl Growth {
    fn ask(self, world: &mut World) -> Option<Ticket<Partition>> {
        let nodes = world.hosts.len();
        let replicas = (self.holder..self.holder + 3).map(|node| node_id(node % nodes));
        let process = world.hosts[self.holder].enter(world.stage.now);
        let node = &process.filter(|it| it.background.has_listed)?.node;
        Some(node.replicator().replicate_log(&name(), replicas))
    }

    /// With the faults over, asking again must finish it, and the partition must have each record.
    /// That every replica has the same is checked as for any partition.
    pub fn check(self, world: &mut World) -> Checked {
        let mut failures = Vec::new();
        while world.oracle.record(&name()).is_none() {
            let failed = Violation::new("no_convergence", format!("it never grows: {failures:?}"));
            let ticket = self.ask(world).filter(|_| failures.len() < TRIES_MAX);
            let mut ticket = ticket.ok_or(failed)?;
            let grown = world.wait_on(self.holder, WAIT_MAX, || ticket.try_take())?;
            let failure = grown.and_then(Result::err).map(|it| it.cause().clone());
            // The engine never reopens a log of its own that a failed write has taken offline.
            if matches!(failure, Some(Cause::Engine(_))) && world.oracle.has_seen_harm() {
                return Ok(());
            }
            failures.push(failure);
        }
        world.converge()?;
        let end = world.oracle.committed_end(self.log_id);
        require!(
            end == u64::from(BATCHES),
            "lost_record",
            "a log of {BATCHES} records has grown into a partition of {end}"
        );
        world.stage.case("lone_log_replicated");
        Ok(())
    }
}
