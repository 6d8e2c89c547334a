//! The one slow operation that a replica may have under way on its log.

use std::time::Duration;

use crate::protocol::turn::{Action, DiskOp, Turn};

#[derive(Default)]
pub(super) struct Disk {
    pub running: Option<DiskOp>,
    failures: u32,
    rest_until: Duration,
}

impl Disk {
    pub fn is_free(&self, turn: &mut Turn) -> bool {
        self.running.is_none() && turn.is_due(self.rest_until)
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
            self.failures = 0;
        } else {
            self.rest_until = turn.now + turn.settings.backoff(self.failures);
            self.failures = self.failures.saturating_add(1);
        }
        self.running.take().filter(|_| succeeded)
    }
}
