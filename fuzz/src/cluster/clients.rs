//! What producers, consumers and operators ask of a node, and what they are told.

use std::time::Duration;

use strandline_engine::{Appended, Batch, Isolation, LogId, Offset, PartitionName};
use strandline_replicator::{Acks, Cause, Error, Partition, PartitionSpec, Ticket};

use super::oracle::WriteId;
use super::setup::{node_id, pick};
use super::step::Operation;
use super::world::World;
use super::{Checked, ensure};
use crate::campaign::Violation;

/// Those who wait on one process. None of them ever gives up, so each must be answered.
#[derive(Default)]
pub struct Clients {
    writes: Vec<Pending>,
    creations: Vec<Ticket<Partition>>,
    /// Each with the case that its success counts as.
    operations: Vec<(&'static str, Ticket<()>)>,
}

struct Pending {
    write: WriteId,
    log_id: LogId,
    acks: Acks,
    ticket: Ticket<Appended>,
}

impl Clients {
    /// What one of them is waiting for, if any is.
    pub fn awaited(&self) -> Option<&'static str> {
        (self.writes.first().map(|_| "write_acknowledged"))
            .or(self.creations.first().map(|_| "partition_created"))
            .or(self.operations.first().map(|&(case, _)| case))
    }
}

impl World<'_> {
    fn partition(&mut self, node: usize, name: &PartitionName) -> Option<Partition> {
        let process = self.hosts[node].enter(self.stage.now)?;
        process.node.replicator().partition(name).ok()
    }

    pub(super) fn write(&mut self, node: usize, name: &PartitionName, acks: Acks) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let rng = &mut self.stage.rng;
        let write = self.oracle.next_write();
        let mut builder = Batch::builder().timestamp(write as i64);
        for _ in 0..pick(rng, &[1, 1, 2, 3]) {
            let mut value = vec![0; pick(rng, &[4, 4, 60, 900])];
            rng.fill(&mut value);
            builder.push(None, Some(&value));
        }
        let batch =
            (builder.build()).map_err(|error| Violation::new("bad_batch", error.to_string()))?;
        self.oracle.see_write(&batch);

        let submitted = partition.try_submit(&batch, acks);
        self.follow_up(node)?;
        match (submitted, &mut self.hosts[node].process) {
            (Ok(ticket), Some(process)) => process.clients.writes.push(Pending {
                write,
                log_id: partition.log_id(),
                acks,
                ticket: ticket.timeout(Duration::MAX),
            }),
            (Err(error), Some(_)) => self.take_failure(write, &error)?,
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
        let mut answers = Vec::new();
        clients.writes.retain_mut(|pending| {
            let answer = pending.ticket.try_take();
            let is_waiting = answer.is_none();
            answers.extend(answer.map(|told| (pending.write, pending.log_id, pending.acks, told)));
            is_waiting
        });
        for (write, log_id, acks, answer) in answers {
            match answer {
                Ok(appended) => {
                    self.stage.case("write_acknowledged");
                    self.stage.trace.observe((write, appended.base_offset));
                    (self.oracle).see_acknowledgement(node, log_id, write, acks, appended)?;
                }
                Err(error) => self.take_failure(write, &error)?,
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self, node: usize, name: &PartitionName) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let (log_id, rng) = (partition.log_id(), &mut self.stage.rng);
        let end = self.oracle.committed_end(log_id) + 2;
        let reach = pick(rng, &[6, end]).min(end);
        let from = Offset::new(end - rng.u64(..=reach));
        let read = partition.read(from, pick(rng, &[1, 500, 1 << 20]));
        if let Ok(latest) = partition.latest_offset(Isolation::ReadUncommitted) {
            self.oracle.see_latest_offset(node, log_id, latest)?;
        }
        match read.as_ref().map_err(Error::cause) {
            Ok(records) => (self.oracle).see_read(node, log_id, from, records, &mut self.stage)?,
            Err(Cause::Engine(strandline_engine::Error::OutOfRange { .. })) => {
                self.oracle.see_out_of_range(node, log_id, from)?;
            }
            Err(Cause::Engine(error)) => ensure!(
                self.oracle.has_seen_harm(),
                "read_failed",
                "node {node} cannot read {name} at {from}: {error}"
            ),
            Err(_) => {}
        }
        self.follow_up(node)
    }

    pub(super) fn operate(
        &mut self,
        node: usize,
        name: &PartitionName,
        operation: &Operation,
    ) -> Checked {
        let is_any_down = self.hosts.iter().any(|host| host.process.is_none());
        let process = self.hosts[node].enter(self.stage.now);
        let Some(process) = process.filter(|process| process.errands.has_listed) else {
            return Ok(());
        };
        let replicator = process.node.replicator();
        let ids = |nodes: &[usize]| nodes.iter().copied().map(node_id).collect::<Vec<_>>();
        let (case, ticket) = match (operation, replicator.partition(name)) {
            (Operation::Create { replicas, min_isr }, existing) => {
                let spec = PartitionSpec::new(name.clone(), ids(replicas));
                let spec = (min_isr.iter().copied()).fold(spec, PartitionSpec::min_isr);
                let ticket = replicator.create_partition(spec.config(self.setup.log_config()));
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
            (Operation::Delete, _) if is_any_down => {
                ("deleted_with_node_down", replicator.delete_partition(name))
            }
            (Operation::Delete, _) => ("deleted", replicator.delete_partition(name)),
            (Operation::DeleteBefore, Ok(partition)) => {
                let end = partition.offsets().map_or(0, |at| at.high_watermark.get());
                let rng = &mut self.stage.rng;
                let reach = pick(rng, &[0, 5, end]).min(end);
                let start = end - rng.u64(..=reach);
                self.oracle.allow_start(partition.log_id(), start);
                let ticket = partition.delete_before(Offset::new(start));
                ("log_start_raised", ticket)
            }
            (&Operation::MoveLeadership(to), Ok(partition)) => {
                ("leadership_moved", partition.move_leadership(node_id(to)))
            }
            (&Operation::ForceElection(to), Ok(partition)) => {
                ("leadership_forced", partition.force_election(node_id(to)))
            }
            (Operation::Reassign(replicas), Ok(partition)) => {
                ("reassignment_finished", partition.reassign(ids(replicas)))
            }
            (&Operation::SetMinIsr(min_isr), Ok(partition)) => {
                ("min_isr_changed", partition.set_min_isr(min_isr))
            }
        };
        let ticket = ticket.timeout(Duration::MAX);
        process.clients.operations.push((case, ticket));
        self.follow_up(node)
    }
}
