//! Runs the protocol's slow operations on the engine.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use strandline_engine::{Error, Loss, NewLog, PartitionName, ReplicaLog, Ticket};

use crate::node::NodeContext;
use crate::protocol::DiskOp;

pub(super) struct Running {
    pub op: DiskOp,
    work: Work,
}

enum Work {
    Creating(Ticket<ReplicaLog>),
    Changing(Ticket<()>),
    Done(Result<(), Error>),
}

impl Running {
    pub fn start(
        op: DiskOp,
        name: &PartitionName,
        node: &NodeContext,
        log: Option<&ReplicaLog>,
    ) -> Self {
        let closed = Work::Done(Err(Error::Closed));
        let work = match (&op, log) {
            (&DiskOp::Create { id, config, loss }, _) => {
                let new = NewLog::new(name.clone()).id(id).config(config);
                let ticket = node
                    .storage()
                    .with_claim(|claim| claim.create_log(new, loss));
                ticket.map_or(closed, Work::Creating)
            }
            (_, None) => closed,
            (DiskOp::Delete, Some(log)) => Work::Changing(log.delete()),
            (&DiskOp::BeginEpoch(epoch), Some(log)) => Work::Done(log.begin_epoch(epoch).map(drop)),
            (DiskOp::Flush, Some(log)) => Work::Changing(log.flush()),
            (&DiskOp::Truncate(end), Some(log)) => Work::Changing(log.truncate_to(end)),
            (&DiskOp::Reset(start, epoch), Some(log)) => {
                Work::Changing(log.reset_after(start, epoch))
            }
            (&DiskOp::DeleteBefore(start), Some(log)) => Work::Changing(log.delete_before(start)),
            (&DiskOp::Reconfigure(config), Some(log)) => Work::Changing(log.reconfigure(config)),
            (DiskOp::InheritProducers(snapshot), Some(log)) => {
                Work::Changing(log.inherit_producers(snapshot))
            }
            (DiskOp::NoteLoss, Some(log)) => Work::Changing(log.note_loss(Loss::Worse)),
            (DiskOp::ClearLoss, Some(log)) => Work::Changing(log.clear_loss()),
            (DiskOp::Reopen, Some(log)) => Work::Changing(log.reopen()),
            (DiskOp::Salvage, Some(log)) => Work::Changing(log.salvage()),
            (&DiskOp::Probe(bytes), Some(log)) => Work::Changing(log.probe(bytes)),
        };
        Self { op, work }
    }

    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<(), Error>> {
        let context = &mut Context::from_waker(waker);
        match &mut self.work {
            Work::Creating(ticket) => Pin::new(ticket).poll(context).map_ok(drop),
            Work::Changing(ticket) => Pin::new(ticket).poll(context),
            Work::Done(result) => Poll::Ready(result.clone()),
        }
    }
}
