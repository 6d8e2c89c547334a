//! What a leader does when it is asked.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use strandline_engine::{Batch, Isolation, Marker, Offset, Records};

use super::route::ask_node;
use crate::api::condition::Condition;
use crate::api::fetch::Fetch;
use crate::api::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;

use crate::wire::{Answer, Operation};

/// How much one fetch reads, unless a single batch is larger.
const FETCH_BYTES: usize = 1 << 20;

/// `partition` is fenced by the epoch that the caller knows. A command takes its place in the state
/// machine's queue at once, so a node's commands run in the order of their arrival.
pub(super) fn perform(partition: Partition, operation: Operation) -> Ticket<Answer> {
    let timers = partition.node.timers().clone();
    let ticket = match operation {
        Operation::Call { command, .. } => {
            let reply = partition.client.machines().call(&partition, command);
            Ticket::awaiting(&timers, Error::Unconfirmed, async move {
                let bytes = reply.timeout(Duration::MAX).await?;
                Ok(Answer {
                    bytes,
                    ..Answer::default()
                })
            })
        }
        Operation::Append {
            batch,
            expected_end,
        } => Ticket::awaiting(
            &timers,
            Error::Unconfirmed,
            append(
                partition,
                batch,
                expected_end.map_or(Condition::None, Condition::EndsAt),
            ),
        ),
        Operation::Mark {
            producer,
            commits,
            coordinator_epoch,
        } => {
            let marker = if commits {
                Marker::commit
            } else {
                Marker::abort
            };
            let marker = marker(producer.id, producer.epoch, coordinator_epoch);
            let now = partition.node.context().storage().unix_millis();
            let batch = Batch::marker(marker.timestamp(now));
            Ticket::awaiting(
                &timers,
                Error::Unconfirmed,
                append(
                    partition,
                    batch,
                    Condition::NotSuperseded(coordinator_epoch),
                ),
            )
        }
        Operation::Fetch {
            from,
            is_read_committed,
        } => {
            let isolation = match is_read_committed {
                true => Isolation::ReadCommitted,
                false => Isolation::ReadUncommitted,
            };
            Ticket::awaiting(
                &timers,
                Error::Rejected,
                fetch_as_leader(partition, from, isolation),
            )
        }
        Operation::Bounds => Ticket::awaiting(&timers, Error::Rejected, bounds(partition, None)),
        Operation::Since(millis) => {
            Ticket::awaiting(&timers, Error::Rejected, bounds(partition, Some(millis)))
        }
        Operation::ConfirmEpoch => {
            Ticket::ready(&timers, partition.role().map(|_| Answer::default()))
        }
    };
    ticket.timeout(Duration::MAX)
}

async fn append(partition: Partition, batch: Batch, condition: Condition) -> Result<Answer> {
    let ticket = match partition.submit_if(batch, condition).await {
        Ok(ticket) => ticket,
        Err(error) => {
            // A failover could still take back records that are not committed.
            if let Cause::UnexpectedEnd { end, .. } = error.cause() {
                partition.wait_for_high_watermark(*end).await?;
                confirm_leadership(&partition).await?;
            }
            return Err(error);
        }
    };
    let appended = ticket.await?;
    Ok(Answer {
        start: appended.base_offset,
        end: appended.end_offset,
        ..Answer::default()
    })
}

async fn bounds(partition: Partition, since: Option<i64>) -> Result<Answer> {
    let everything = Isolation::ReadUncommitted;
    let stable_end = partition.latest_offset(Isolation::ReadCommitted)?;
    let end = partition.latest_offset(everything)?;
    let start = match since {
        Some(millis) => {
            let found = partition.offset_at_time(millis, everything).await?;
            found.map_or(end, |found| found.offset)
        }
        None => partition.bounds()?.start,
    };
    confirm_leadership(&partition).await?;
    Ok(Answer {
        start: start.min(end),
        end,
        stable_end,
        bytes: Bytes::new(),
    })
}

/// Only the leader's log start is the partition's, so only the leader may send a reader past a gap.
async fn fetch_as_leader(
    partition: Partition,
    from: Offset,
    isolation: Isolation,
) -> Result<Answer> {
    let start = partition
        .leading(&partition.slot().lock())?
        .2
        .bounds()
        .start;
    if from < start {
        return Ok(Answer {
            start,
            end: start,
            ..Answer::default()
        });
    }
    let max_wait = partition.node.config().protocol.lag_limit / 2;
    match fetch(&partition, from, isolation, max_wait).await {
        // The start has moved meanwhile, and the next try will find that.
        Err(_) if partition.bounds().is_ok_and(|now| from < now.start) => Err(Cause::Busy.into()),
        fetched => fetched,
    }
}

/// Reads from this node's replica, and waits up to `max_wait` for a record.
pub async fn fetch(
    partition: &Partition,
    from: Offset,
    isolation: Isolation,
    max_wait: Duration,
) -> Result<Answer> {
    let fetch = Fetch::new().partition(partition, from, FETCH_BYTES);
    let results = fetch
        .isolation(isolation)
        .max_wait(max_wait)
        .start(&partition.node);
    let records = results.await?.pop().ok_or(Cause::Closed)??;
    Ok(Answer {
        start: from,
        end: records.next_offset(),
        bytes: data_of(&records)?,
        ..Answer::default()
    })
}

fn data_of(records: &Records) -> Result<Bytes> {
    let batches = records.data_batches().collect::<Result<Vec<_>, _>>()?;
    let parts = Vec::from_iter(batches.iter().map(|batch| &batch.bytes()[..]));
    Ok(
        match parts.iter().map(|part| part.len()).sum::<usize>() == records.bytes().len() {
            true => records.bytes().clone(),
            false => parts.concat().into(),
        },
    )
}

/// Resolves `Ok` if no other node has led the partition before this call, so that what this node
/// has read is not out of date. It asks every replica that could have been elected. A lease would not
/// do, as a registered leader is replaced if its ISR is short, and it may not know that it is.
pub async fn confirm_leadership(partition: &Partition) -> Result<()> {
    let (epoch, mut rivals) = {
        let state = partition.slot().lock();
        let (record, leader, _) = partition.leading(&state)?;

        let electable = leader.maximal_isr(record).chain(record.elr.iter().copied());
        (leader.epoch(), Vec::from_iter(electable))
    };
    rivals.retain(|&node| node != partition.node.id());
    let timeout = partition.node.config().protocol.lag_limit;
    let ask = |node| ask_node(partition, node, epoch, Operation::ConfirmEpoch, timeout);
    match try_join_all(rivals.into_iter().map(ask)).await {
        Ok(_) => Ok(()),
        Err(_) => Err(Cause::NotLeader { leader: None }.into()),
    }
}
