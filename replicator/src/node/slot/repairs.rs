//! Runs the repair of this replica's damaged batches on the engine, and the reads for others'.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use strandline_engine::{Error, Offset, ReplicaLog, Ticket};

use super::Slot;
use crate::protocol::{NodeId, RepairOp, RepairOutcome};

#[derive(Default)]
pub(super) struct Repairs {
    /// The inner `None` stands for an operation that had no log to run on.
    op: Option<Option<Ticket<()>>>,
    is_survey: bool,
    reads: BTreeMap<NodeId, Ticket<Bytes>>,
}

impl Repairs {
    pub fn is_idle(&self) -> bool {
        self.op.is_none() && self.reads.is_empty()
    }

    pub fn start_op(&mut self, op: RepairOp, log: Option<&ReplicaLog>) {
        self.is_survey = op == RepairOp::Survey;
        self.op = Some(log.map(|log| match op {
            RepairOp::Survey => log.survey(),
            RepairOp::Repair(batches) => log.repair(batches),
        }));
    }

    pub fn start_read(&mut self, peer: NodeId, offsets: Range<Offset>, log: Option<&ReplicaLog>) {
        (self.reads).extend(log.map(|log| (peer, log.read_for_repair(offsets))));
    }

    /// How the operation under way has ended, if it has.
    pub fn poll_op(&mut self, slot: &Arc<Slot>) -> Option<RepairOutcome> {
        let result = match self.op.as_mut()? {
            Some(ticket) => poll(ticket, &slot.waker())?,
            None => Err(Error::Closed),
        };
        self.op = None;
        let Err(error) = result else {
            return Some(RepairOutcome::Done);
        };
        tracing::warn!(partition = %slot.name, %error, "a step of a repair failed");
        Some(match error {
            Error::Misfit { .. } => RepairOutcome::Refused,
            Error::Damaged(_) if self.is_survey => RepairOutcome::Refused,
            _ => RepairOutcome::Failed,
        })
    }

    /// The reads that have ended. One that failed has no batches.
    pub fn poll_reads(&mut self, waker: &Waker) -> Vec<(NodeId, Bytes)> {
        let mut ended = Vec::new();
        self.reads.retain(|&peer, read| {
            let batches = poll(read, waker).map(Result::unwrap_or_default);
            let goes_on = batches.is_none();
            ended.extend(batches.map(|batches| (peer, batches)));
            goes_on
        });
        ended
    }
}

fn poll<T>(ticket: &mut Ticket<T>, waker: &Waker) -> Option<Result<T, Error>> {
    match Pin::new(ticket).poll(&mut Context::from_waker(waker)) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
