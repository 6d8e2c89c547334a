//! The one slow operation that a replica may have under way on its log.

use crate::protocol::action::{Action, DiskOp};
use crate::protocol::backoff::Backoff;
use crate::protocol::turn::Turn;

#[derive(Default)]
pub(super) struct Disk {
    pub running: Option<DiskOp>,
    backoff: Backoff,
}

impl Disk {
    pub fn is_free(&self, turn: &mut Turn) -> bool {
        self.running.is_none() && turn.is_due(self.backoff.rest_until())
    }

    /// Starts `op` if the disk is free. If not, a later step will ask again.
    pub fn try_start(&mut self, op: Option<DiskOp>, turn: &mut Turn) {
        if let Some(op) = op.filter(|_| self.is_free(turn)) {
            self.running = Some(op.clone());
            turn.actions.push(Action::Disk(op));
        }
    }

    /// Returns the operation that has ended, if it succeeded.
    pub fn finish(&mut self, succeeded: bool, turn: &Turn) -> Option<DiskOp> {
        if succeeded {
            self.backoff.succeed();
        } else {
            self.backoff.fail(turn);
        }
        self.running.take().filter(|_| succeeded)
    }
}
