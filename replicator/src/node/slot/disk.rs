//! Runs the protocol's slow operations on the engine.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use strandline_engine::{Engine, Error, Log, Loss, NewLog, PartitionName, Ticket};

use crate::protocol::DiskOp;

pub(super) struct Running {
    pub op: DiskOp,
    work: Work,
}

enum Work {
    Creating(Ticket<Log>),
    Changing(Ticket<()>),
    Done(Result<(), Error>),
}

impl Running {
    pub fn start(
        op: DiskOp,
        name: &PartitionName,
        engine: Option<&Engine>,
        log: Option<&Log>,
    ) -> Self {
        let work = match (&op, engine, log) {
            (&DiskOp::Create { id, config, loss }, Some(engine), _) => {
                let new = NewLog::new(name.clone()).id(id).config(config).replicated();
                Work::Creating(engine.create_log(loss.into_iter().fold(new, NewLog::loss)))
            }
            (DiskOp::Create { .. }, ..) | (_, None, _) | (_, _, None) => {
                Work::Done(Err(Error::Closed))
            }
            (DiskOp::Delete, Some(_), Some(log)) => Work::Changing(log.delete()),
            (&DiskOp::BeginEpoch(epoch), _, Some(log)) => {
                Work::Done(log.begin_epoch(epoch).map(drop))
            }
            (DiskOp::Flush, _, Some(log)) => Work::Changing(log.flush()),
            (&DiskOp::Truncate(end), _, Some(log)) => Work::Changing(log.truncate_to(end)),
            (&DiskOp::Reset(start), _, Some(log)) => Work::Changing(log.reset_to(start)),
            (&DiskOp::DeleteBefore(start), _, Some(log)) => {
                Work::Changing(log.delete_before(start))
            }
            (&DiskOp::Reconfigure(config), _, Some(log)) => Work::Changing(log.reconfigure(config)),
            (DiskOp::InheritProducers(snapshot), _, Some(log)) => {
                Work::Changing(log.inherit_producers(snapshot))
            }
            (DiskOp::NoteLoss, _, Some(log)) => Work::Changing(log.note_loss(Loss::Worse)),
            (DiskOp::ClearLoss, _, Some(log)) => Work::Changing(log.clear_loss()),
            (DiskOp::Salvage, _, Some(log)) => Work::Changing(log.salvage()),
            (DiskOp::DiscardSalvaged, _, Some(log)) => Work::Changing(log.discard_salvaged()),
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
