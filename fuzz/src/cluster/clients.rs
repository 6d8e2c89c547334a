//! What writers and operators ask of a node, and what they are told.

use std::time::Duration;

use strandline_engine::{Appended, Batch, Epoch, LogId, Offset, PartitionName};
use strandline_replicator::{Acks, Cause, Error, Partition, PartitionSpec, Ticket};

use super::Checked;
use super::oracle::WriteId;
use super::producers::Try;
use super::setup::node_id;
use super::step::Operation;
use super::world::World;
use crate::campaign::pick;

/// Those who wait on one process. None of them ever gives up, so each must be answered.
#[derive(Default)]
pub struct Clients {
    writes: Vec<Pending>,
    creations: Vec<Ticket<Partition>>,
    deletions: Vec<Deletion>,
    /// Those who wait until no node serves a partition that they have deleted.
    removals: Vec<Removal>,
    /// Each with the case that its success counts as.
    operations: Vec<(&'static str, Ticket<()>)>,
}

struct Pending {
    write: WriteId,
    log_id: LogId,
    acks: Acks,
    attempt: Option<Try>,
    ticket: Ticket<Appended>,
}

struct Deletion {
    log_id: LogId,
    /// The epoch that the node led when it was asked.
    epoch: Option<Epoch>,
    start: u64,
    ticket: Ticket<()>,
}

/// A partition's deletion, and then the wait until no node serves it.
struct Removal {
    partition: Partition,
    is_recorded: bool,
    ticket: Ticket<()>,
}

impl Clients {
    /// What one of them is waiting for, if any is.
    pub fn awaited(&self) -> Option<&'static str> {
        (self.writes.first().map(|_| "write_acknowledged"))
            .or(self.creations.first().map(|_| "partition_created"))
            .or(self.deletions.first().map(|_| "log_start_raised"))
            .or(self.removals.first().map(|_| "deletion_awaited"))
            .or(self.operations.first().map(|&(case, _)| case))
    }
}

impl World<'_> {
    pub(super) fn partition(&mut self, node: usize, name: &PartitionName) -> Option<Partition> {
        let process = self.hosts[node].enter(self.stage.now)?;
        process.node.replicator().partition(name).ok()
    }

    pub(super) fn write(&mut self, node: usize, name: &PartitionName, acks: Acks) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let count = self.draw_record_count();
        let batch = self.fill(Batch::builder(), count)?;
        self.submit(node, &partition, &batch, acks, None)
    }

    pub(super) fn submit(
        &mut self,
        node: usize,
        partition: &Partition,
        batch: &Batch,
        acks: Acks,
        attempt: Option<Try>,
    ) -> Checked {
        let (write, log_id) = (self.oracle.next_write(), partition.log_id());
        self.oracle.see_write(batch, self.stage.unix_millis());
        let submitted = partition.try_submit(batch, acks);
        if let Some(attempt) = attempt {
            let outcome = submitted.as_ref().map(drop);
            (self.stage).tell(|| format!("write {write} is {attempt:?}: {outcome:?}"));
        }
        self.follow_up(node)?;
        match (submitted, &mut self.hosts[node].process) {
            (Ok(ticket), Some(process)) => process.clients.writes.push(Pending {
                write,
                log_id,
                acks,
                attempt,
                ticket: ticket.timeout(Duration::MAX),
            }),
            (Err(error), Some(_)) => {
                self.take_failure(write, &error)?;
                if let Cause::Engine(strandline_engine::Error::Producer(_)) = error.cause()
                    && let Some(attempt) = attempt
                {
                    self.take_rebuff(node, log_id, attempt)?;
                }
            }
            (_, None) => {}
        }
        self.collect_answers(node)
    }

    fn take_failure(&mut self, write: WriteId, error: &Error) -> Checked {
        self.stage.trace.observe((write, error.kafka_code()));
        if error.may_be_present() {
            self.stage.case("write_outcome_unknown");
            return Ok(());
        }
        self.stage.case("write_refused");
        (self.stage).tell(|| format!("write {write} is refused: {error}"));
        self.oracle.see_refusal(write)
    }

    pub(super) fn collect_answers(&mut self, node: usize) -> Checked {
        let Some(process) = &mut self.hosts[node].process else {
            return Ok(());
        };
        let (clients, stage) = (&mut process.clients, &mut self.stage);
        clients
            .creations
            .retain_mut(|ticket| ticket.try_take().is_none());
        clients.operations.retain_mut(|(case, ticket)| {
            let answer = ticket.try_take();
            if let Some(Ok(())) = answer {
                stage.case(case);
            }
            answer.is_none()
        });
        let mut deleted = Vec::new();
        clients.deletions.retain_mut(|deletion| {
            let answer = deletion.ticket.try_take();
            if let Some(Ok(())) = answer {
                deleted.push((deletion.log_id, deletion.epoch, deletion.start));
            }
            answer.is_none()
        });
        let mut removed = Vec::new();
        clients.removals.retain_mut(|removal| {
            let answer = removal.ticket.try_take();
            match answer {
                Some(Ok(())) if removal.is_recorded => removed.push(removal.partition.log_id()),
                Some(Ok(())) => {
                    removal.is_recorded = true;
                    removal.ticket = removal
                        .partition
                        .wait_until_deleted()
                        .timeout(Duration::MAX);
                    return true;
                }
                _ => {}
            }
            answer.is_none()
        });
        let mut answers = Vec::new();
        let answered = clients.writes.extract_if(.., |pending| {
            let answer = pending.ticket.try_take();
            answer.map(|answer| answers.push(answer)).is_some()
        });
        let answered: Vec<_> = answered.collect();
        for log_id in removed {
            self.see_deleted(log_id)?;
        }
        for (log_id, epoch, start) in deleted {
            self.stage.case("log_start_raised");
            self.oracle.see_deletion(log_id, epoch, start)?;
        }
        for (pending, answer) in answered.iter().zip(answers) {
            match answer {
                Ok(appended) => self.take_success(node, pending, appended)?,
                Err(error) => self.take_failure(pending.write, &error)?,
            }
        }
        Ok(())
    }

    fn take_success(&mut self, node: usize, pending: &Pending, appended: Appended) -> Checked {
        let &Pending { write, log_id, .. } = pending;
        self.stage.case("write_acknowledged");
        self.stage.trace.observe((write, appended.base_offset));
        (self.stage.trace).case("write_dated_by_log", appended.append_time.is_some().into());
        if let Some(attempt) = pending.attempt {
            self.take_acknowledgement(log_id, attempt);
        }
        match appended.is_duplicate {
            true => (self.oracle).see_duplicate(node, log_id, write, appended, &mut self.stage),
            false => (self.oracle).see_acknowledgement(node, log_id, write, pending.acks, appended),
        }
    }

    pub(super) fn operate(
        &mut self,
        node: usize,
        name: &PartitionName,
        operation: &Operation,
    ) -> Checked {
        let is_any_down = self.hosts.iter().any(|host| host.process.is_none());
        let process = self.hosts[node].enter(self.stage.now);
        let Some(process) = process.filter(|process| process.background.has_listed) else {
            return Ok(());
        };
        let replicator = process.node.replicator();
        let ids = |nodes: &[usize]| nodes.iter().copied().map(node_id).collect::<Vec<_>>();
        let (case, ticket) = match (operation, replicator.partition(name)) {
            (
                Operation::Create {
                    replicas,
                    min_isr,
                    unclean_elections,
                },
                existing,
            ) => {
                let spec = PartitionSpec::new(name.clone(), ids(replicas))
                    .unclean_elections(*unclean_elections);
                let spec = (min_isr.iter().copied()).fold(spec, PartitionSpec::min_isr);
                let ticket = replicator.create_partition(spec.config(self.setup.log_config));
                process
                    .clients
                    .creations
                    .push(ticket.timeout(Duration::MAX));
                if is_any_down && existing.is_err() {
                    self.stage.case("created_with_node_down");
                }
                return self.follow_up(node);
            }
            (_, Err(_)) => return Ok(()),
            (Operation::Delete, Ok(partition)) => {
                process.clients.removals.push(Removal {
                    ticket: partition.delete().timeout(Duration::MAX),
                    is_recorded: false,
                    partition,
                });
                (self.stage.trace).case("deleted_with_node_down", is_any_down.into());
                return self.follow_up(node);
            }
            (Operation::DeleteBefore, Ok(partition)) => {
                let end = partition.bounds().map_or(0, |at| at.high_watermark.get());
                let rng = &mut self.stage.rng;
                let reach = pick(rng, &[0, 5, end]).min(end);
                let start = end - rng.u64(..=reach);
                let log_id = partition.log_id();
                self.oracle.allow_start(log_id, start);
                let ticket = partition.delete_before(Offset::new(start));
                process.clients.deletions.push(Deletion {
                    log_id,
                    epoch: self.oracle.epoch_led(node, log_id),
                    start,
                    ticket: ticket.timeout(Duration::MAX),
                });
                return self.follow_up(node);
            }
            (&Operation::MoveLeadership(to), Ok(partition)) => {
                ("leadership_moved", partition.move_leadership(node_id(to)))
            }
            (&Operation::ForceElection(to), Ok(partition)) => {
                self.oracle.allow_forcing(partition.log_id(), to);
                ("leadership_forced", partition.force_election(node_id(to)))
            }
            (Operation::Reassign(replicas), Ok(partition)) => {
                ("reassignment_finished", partition.reassign(ids(replicas)))
            }
            (&Operation::SetMinIsr(min_isr), Ok(partition)) => {
                ("min_isr_changed", partition.set_min_isr(min_isr))
            }
            (&Operation::SetUncleanElections(allows), Ok(partition)) => (
                "unclean_elections_set",
                partition.set_unclean_elections(allows),
            ),
            (&Operation::Reconfigure(config), Ok(partition)) if is_any_down => {
                ("reconfigured_with_node_down", partition.reconfigure(config))
            }
            (&Operation::Reconfigure(config), Ok(partition)) => {
                ("reconfigured", partition.reconfigure(config))
            }
        };
        let ticket = ticket.timeout(Duration::MAX);
        process.clients.operations.push((case, ticket));
        self.follow_up(node)
    }
}
