//! The one slow operation that a replica may have under way on its log.

use std::time::Duration;

use crate::protocol::action::{Action, DiskOp};
use crate::protocol::backoff::Backoff;
use crate::protocol::step_context::StepContext;

#[derive(Default)]
pub(super) struct Disk {
    pub running: Option<DiskOp>,
    /// Since when an append has been waiting for its space, which goes on beside any operation.
    pub reserving_since: Option<Duration>,
    started_at: Duration,
    backoff: Backoff,
}

impl Disk {
    pub fn is_free(&self, context: &mut StepContext) -> bool {
        self.running.is_none() && context.is_due(self.backoff.rest_until())
    }

    /// When the oldest work that is under way began.
    pub fn busy_since(&self) -> Option<Duration> {
        let running_since = self.running.as_ref().map(|_| self.started_at);
        running_since.into_iter().chain(self.reserving_since).min()
    }

    /// Starts `op` if the disk is free. If not, a later step will ask again.
    pub fn try_start(&mut self, op: Option<DiskOp>, context: &mut StepContext) {
        if let Some(op) = op.filter(|_| self.is_free(context)) {
            (self.running, self.started_at) = (Some(op.clone()), context.now);
            context.actions.push(Action::Disk(op));
        }
    }

    /// Returns the operation that has ended.
    pub fn finish(&mut self, succeeded: bool, context: &StepContext) -> Option<DiskOp> {
        match self.running {
            // Probes keep their own pace, and must not hold up what frees space.
            Some(DiskOp::Probe(_)) => {}
            _ if succeeded => self.backoff.succeed(),
            _ => self.backoff.fail(context),
        }
        self.running.take()
    }
}
