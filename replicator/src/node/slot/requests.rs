//! What operators have asked of a partition: edits to its record.

use std::collections::VecDeque;

use strandline_engine::LogId;

use super::{Answers, Slot};
use crate::error::{Cause, Error, Result};
use crate::node::ticket::Promise;
use crate::protocol::{Edit, EditOutcome, Halt, Refusal, Replica, StepContext};
use crate::store::{StoreError, Version};

const QUEUED_MAX: usize = 1024;

pub(super) type Outcome = (Promise<()>, Result<()>);

#[derive(Default)]
pub(super) struct Requests {
    queued: VecDeque<Request>,
    proposed: Option<Request>,
}

struct Request {
    /// The partition that was meant, which a later one of the same name is not.
    log_id: Option<LogId>,
    /// The only version of the record that the edit may be made to.
    as_of: Option<Version>,
    edit: Edit,
    promise: Promise<()>,
}

impl Requests {
    /// Queues an edit. If too many wait already, it gives the promise back.
    pub fn push(
        &mut self,
        log_id: Option<LogId>,
        as_of: Option<Version>,
        edit: Edit,
        promise: Promise<()>,
    ) -> Result<(), Promise<()>> {
        if self.queued.len() >= QUEUED_MAX {
            return Err(promise);
        }
        self.queued.push_back(Request {
            log_id,
            as_of,
            edit,
            promise,
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.proposed.is_none()
    }

    pub fn propose(
        &mut self,
        slot: &Slot,
        replica: &mut Replica,
        turn: &mut StepContext,
        answers: &mut Answers,
    ) {
        while !replica.is_proposing()
            && let Some(request) = self.queued.pop_front()
        {
            if replica.is_unreadable() {
                let cause = Cause::Halted(Halt::RecordUnreadable);
                answers.requests.push((request.promise, Err(cause.into())));
                continue;
            }
            let current = replica.record().map(|record| record.log_id);
            let is_replaced = request.log_id.is_some_and(|meant| Some(meant) != current)
                && replica.live_state().is_some();
            let proposed = match request.log_id {
                Some(meant) if Some(meant) != current => Err(Refusal::Missing),
                _ if request.as_of.is_some_and(|seen| seen != replica.version()) => {
                    Err(Refusal::Outdated)
                }
                _ => replica.propose(&request.edit, turn),
            };
            let cause = match proposed {
                Ok(()) => return self.proposed = Some(request),
                Err(Refusal::Missing) if is_replaced => Cause::Replaced(slot.name.clone()),
                Err(Refusal::Missing) => Cause::UnknownPartition(slot.name.clone()),
                Err(Refusal::Exists) => Cause::PartitionExists(slot.name.clone()),
                Err(refusal) => Cause::Refused(refusal),
            };
            answers.requests.push((request.promise, Err(cause.into())));
        }
    }

    pub fn settle(
        &mut self,
        settled: EditOutcome,
        error: Option<StoreError>,
        answers: &mut Answers,
    ) {
        let Some(request) = self.proposed.take() else {
            return;
        };
        let result = match (settled, error) {
            (EditOutcome::Lost, _) => return self.queued.push_front(request),
            (EditOutcome::Applied, _) => Ok(()),
            (EditOutcome::Unknown, Some(error @ StoreError::Refused(_))) => Err(error.into()),
            (EditOutcome::Unknown, Some(error)) => Err(Error::Unconfirmed(Cause::Store(error))),
            (EditOutcome::Unknown, None) => Err(Cause::Refused(Refusal::Invalid(
                "the store holds a record that cannot be used",
            ))
            .into()),
        };
        answers.requests.push((request.promise, result));
    }

    pub fn abandon(&mut self, answers: &mut Answers) {
        let Self { queued, proposed } = std::mem::take(self);
        let unsent = queued
            .into_iter()
            .map(|request| (request.promise, Err(Cause::Closed.into())));
        let begun =
            proposed.map(|request| (request.promise, Err(Error::Unconfirmed(Cause::Closed))));
        answers.requests.extend(unsent.chain(begun));
    }
}
