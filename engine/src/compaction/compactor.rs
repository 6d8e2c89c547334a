//! Takes the logs that maintenance names in turn.

use std::sync::Arc;
use std::task::Poll;

use super::asked::Asked;
use super::pass::{Pass, Step};
use super::plan::Plan;
use crate::error::{Error, Result};
use crate::log::{Edit, LogCore, Order, Shared};

enum Turn {
    /// The journal would write over what is compacted past the mark, so that moves up first.
    Flushing(Asked),
    Passing(Box<Pass>),
}

/// A sequence of steps that a thread or a simulator drives.
#[derive(Default)]
pub(crate) struct Compactor {
    order: Option<Order>,
    /// The order's first failure. It stops no other log's turn.
    failure: Option<Error>,
    current: Option<(Arc<LogCore>, Turn)>,
}

impl Compactor {
    /// Takes the next step. Returns whether there was one; if not, its bell rings when there is.
    pub fn step(&mut self, shared: &Shared) -> bool {
        // First, since a pass may need that space.
        if shared.files.free_remains() {
            return true;
        }
        if shared.stopped().is_some() {
            self.abandon(shared);
            return false;
        }
        let Some((log, turn)) = &mut self.current else {
            return self.next_turn(shared);
        };
        match advance(shared, log, turn) {
            Ok(Step::Taken) => return true,
            Ok(Step::Waiting) => return false,
            Ok(Step::Done) | Err(Error::Deleted { .. }) => {}
            Err(error) => {
                tracing::warn!(log = %log.name, %error, "a pass of compaction was given up");
                self.failure.get_or_insert(error);
            }
        }
        self.current = None;
        true
    }

    /// Gives up all its work, as the engine is closing or has stopped.
    pub fn abandon(&mut self, shared: &Shared) {
        if let Some((_, Turn::Passing(pass))) = self.current.take() {
            pass.abandon(shared);
        }
        let reason = Err(shared.stopped().cloned().unwrap_or(Error::Closed));
        let orders = [self.order.take(), shared.agenda.compactions.take()];
        (orders.into_iter().flatten()).for_each(|order| order.answer(&reason));
    }

    fn next_turn(&mut self, shared: &Shared) -> bool {
        let Some(order) = &mut self.order else {
            self.order = shared.agenda.compactions.take();
            return self.order.is_some();
        };
        match order.logs.pop_first() {
            Some((_, log)) if is_due(shared, &log) => {
                let flush = Asked::new(shared, &log, Edit::Flush);
                self.current = Some((log, Turn::Flushing(flush)));
            }
            Some(_) => {}
            None => {
                let outcome = self.failure.take().map_or(Ok(()), Err);
                (self.order.take().into_iter()).for_each(|order| order.answer(&outcome));
            }
        }
        true
    }
}

/// A damaged log waits for its repair: a pass would only meet the damage again.
fn is_due(shared: &Shared, log: &LogCore) -> bool {
    let (now, state) = (shared.unix_millis(), log.state());
    state.offline.is_none()
        && state.damage.is_none()
        && state.may_compact()
        && Plan::of(&state, state.bounds().last_stable, now).is_some()
}

fn advance(shared: &Shared, log: &Arc<LogCore>, turn: &mut Turn) -> Result<Step> {
    match turn {
        Turn::Passing(pass) => pass.step(shared),
        Turn::Flushing(flush) => {
            if flush.poll(shared)? == Poll::Pending {
                return Ok(Step::Waiting);
            }
            let Some(pass) = Pass::begin(shared, log) else {
                return Ok(Step::Done);
            };
            *turn = Turn::Passing(pass.into());
            Ok(Step::Taken)
        }
    }
}
