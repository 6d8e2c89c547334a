//! Holds each step's reply until the log is committed up to that step.

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::StreamExt;
use strandline_engine::{Appended, Isolation};

use super::context::Effect;
use super::job::{Confirmation, Reply};
use crate::api::leader;
use crate::api::partition::Partition;
use crate::error::{Error, Result};
use crate::node::Ticket;

/// How many reads can share one confirmation that this node leads.
const REPLIES_PER_TURN: usize = 1024;

/// A step that is done, and waits for the log.
pub(super) struct Held {
    /// `None` if it has appended nothing.
    commit: Option<Ticket<Appended>>,
    effects: Vec<Effect>,
    /// `None` for a timeout.
    reply: Option<(Reply, Confirmation)>,
}

impl Held {
    pub fn new(
        commit: Option<Ticket<Appended>>,
        effects: Vec<Effect>,
        reply: Option<(Reply, Confirmation)>,
    ) -> Self {
        Self {
            commit,
            effects,
            reply,
        }
    }
}

/// Gives each step its reply, in order, until the term has ended and none is left.
pub(super) async fn answer(partition: &Partition, held: UnboundedReceiver<Held>) {
    let (mut turns, mut failure) = (held.ready_chunks(REPLIES_PER_TURN), None::<Error>);
    while let Some(turn) = turns.next().await {
        // A commit shows that this node still leads. A read needs that shown after it was made.
        let mut confirmed = None;
        for Held {
            commit,
            effects,
            reply,
        } in turn
        {
            let (reply, confirmation) = reply.unzip();
            let outcome = match (commit, &failure, confirmation) {
                (Some(commit), ..) => commit
                    .await
                    .map(drop)
                    .inspect_err(|it| failure = Some(it.clone())),
                (None, Some(failure), _) => Err(failure.clone().into_rejected()),
                (None, None, None) => Ok(()),
                (None, None, Some(Confirmation::ByLease)) => {
                    partition.latest_offset(Isolation::default()).map(drop)
                }
                (None, None, Some(Confirmation::ByReplicas)) => match &confirmed {
                    Some(confirmed) => Result::clone(confirmed),
                    None => confirmed
                        .insert(leader::confirm_leadership(partition).await)
                        .clone(),
                },
            };
            if outcome.is_ok() {
                effects.into_iter().for_each(|effect| effect());
            }
            if let Some(reply) = reply {
                reply(outcome);
            }
        }
    }
}
