//! Finds the leader, and tries again until it has answered.

use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use strandline_engine::{Epoch, tagged};

use super::SERVICE;
use super::perform::perform;
use crate::api::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::{DEFAULT_TIMEOUT, Node, Threshold, Ticket};
use crate::protocol::NodeId;
use crate::wire::{Answer, LeaderReply, LeaderRequest, Operation};

const PAUSE_MIN: Duration = Duration::from_millis(1);

type LeaderAndEpoch = (NodeId, Epoch);

/// When a call that begins now gives up.
pub fn deadline(node: &Node) -> Duration {
    node.context().now() + DEFAULT_TIMEOUT
}

/// The pause between tries, which doubles up to a tick.
pub struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(PAUSE_MIN)
    }

    pub async fn pause(&mut self, node: &Node) -> Result<()> {
        let span = self.0;
        self.0 = (span * 2).min(node.config().tick_interval());
        node.context().sleep(span).await
    }

    /// Pauses before another try, or gives `failure` back if it is too late for one.
    pub async fn retry(&mut self, node: &Node, deadline: Duration, failure: Error) -> Result<()> {
        match node.context().now() < deadline {
            true => self.pause(node).await,
            false => Err(failure),
        }
    }
}

/// The error is [`Error::Unconfirmed`] if any try may have taken effect.
pub async fn ask(
    partition: &Partition,
    operation: Operation,
    deadline: Duration,
) -> Result<Answer> {
    let (node, mut backoff) = (&partition.node, Backoff::new());
    let (mut failure, mut may_be_present) = (Error::from(Cause::TimedOut), false);
    let mut was_tried = false;
    while node.context().now() < deadline {
        let leadership = match partition.leadership() {
            Ok(leadership) => leadership,
            Err(error) => return Err(Error::new(error.cause().clone(), may_be_present)),
        };
        let tried = match leadership {
            Some(leadership) => {
                let is_retry = mem::replace(&mut was_tried, true);
                (node.context().counters().retried_calls).add(is_retry.into());
                try_once(partition, leadership, &operation, deadline).await
            }
            None => Err(Cause::NotLeader { leader: None }.into()),
        };
        failure = match tried {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        // What lies past the expected end is committed, so no earlier try can ever be appended.
        if matches!(failure.cause(), Cause::UnexpectedEnd { expected, end } if end > expected) {
            return Err(failure);
        }
        may_be_present |= failure.may_be_present() && changes_log(&operation);
        if !failure.is_retriable() || (may_be_present && !is_idempotent(&operation)) {
            break;
        }
        let change = leadership_change(partition, leadership);
        select(pin!(backoff.pause(node)), change).await;
    }
    Err(Error::new(failure.cause().clone(), may_be_present))
}

async fn try_once(
    partition: &Partition,
    (leader, epoch): LeaderAndEpoch,
    operation: &Operation,
    deadline: Duration,
) -> Result<Answer> {
    let left = deadline.saturating_sub(partition.node.context().now());
    if leader == partition.node.id() {
        let performed = perform(partition.in_epoch(epoch), operation.clone());
        return performed.timeout(left).await;
    }
    let reply = pin!(ask_node(partition, leader, epoch, operation.clone(), left));
    if !is_idempotent(operation) {
        return reply.await;
    }
    // A dead leader's connections can outlast its lease by seconds.
    match select(reply, leadership_change(partition, Some((leader, epoch)))).await {
        Either::Left((reply, _)) => reply,
        Either::Right(_) => Err(Error::Unconfirmed(Cause::NoReply(leader))),
    }
}

/// Has another node perform `operation`, if the partition is in `epoch` there.
pub(super) async fn ask_node(
    partition: &Partition,
    node: NodeId,
    epoch: Epoch,
    operation: Operation,
    timeout: Duration,
) -> Result<Answer> {
    let request = tagged::encode(&LeaderRequest {
        name: partition.name().clone(),
        log_id: partition.log_id(),
        epoch,
        operation,
    });
    let reply = (partition.node.peers().requests()).send(node, SERVICE, request.into());
    let reply = reply.timeout(timeout).await?;
    let reply: LeaderReply = tagged::decode(&reply).map_err(Error::undecodable)?;
    reply.into_result(node)
}

/// Resolves when the partition has a leader other than `known`, or the handle fails.
fn leadership_change(partition: &Partition, known: Option<LeaderAndEpoch>) -> Ticket<()> {
    let change = partition.wait(Threshold::Leadership, move |partition| {
        Ok(partition
            .leadership()?
            .filter(|&now| Some(now) != known)
            .map(drop))
    });
    change.timeout(Duration::MAX)
}

fn changes_log(operation: &Operation) -> bool {
    use Operation::{Append, Call, Mark};
    matches!(operation, Append { .. } | Mark { .. } | Call { .. })
}

/// Every batch that is routed names its producer, so a log stores it once.
fn is_idempotent(operation: &Operation) -> bool {
    !matches!(
        operation,
        Operation::Call {
            is_idempotent: false,
            ..
        }
    )
}
