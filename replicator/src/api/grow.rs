//! Making a partition of a log that was written through the engine alone.

use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{PartitionName, ReplicaLog};

use super::admin::take_effect;
use super::client::Client;
use super::partition::Partition;
use super::status::Status;
use crate::error::{Cause, Error, Result};
use crate::node::{Node, Ticket};
use crate::protocol::{Edit, Halt, NodeId, Refusal, Seat, Standing, Token, transition};

pub(super) fn replicate_log(
    client: &Arc<Client>,
    name: PartitionName,
    replicas: Vec<NodeId>,
) -> Ticket<Partition> {
    let (node, client) = (client.node(), client.clone());
    let begun = node.context().run(async move {
        let log = own_log(client.node(), &name)?;
        match client.partition(&name) {
            Ok(_) if log.is_replicated() => {}
            Ok(_) => return Err(Cause::PartitionExists(name).into()),
            Err(Error::Rejected(Cause::UnknownPartition(_))) => {
                record(client.node(), &log, replicas).await?;
            }
            Err(error) => return Err(error),
        }
        let partition = client.partition(&name)?;
        if partition.log_id() != log.id() {
            return Err(Error::Unconfirmed(Cause::PartitionExists(name)));
        }
        Ok(partition)
    });
    Ticket::awaiting(node.timers(), Error::Unconfirmed, async move {
        let partition = begun.await?;
        let is_over = |status: &Status| {
            let is_copied = status.isr.len() == status.replicas.len();
            (is_copied && status.leader.is_some()) || halt(status).is_some()
        };
        match halt(&take_effect(partition.wait_until(is_over)).await?) {
            Some(halt) => Err(Error::Unconfirmed(Cause::Halted(halt))),
            None => Ok(partition),
        }
    })
}

fn halt(status: &Status) -> Option<Halt> {
    match status.standing {
        Standing::Halted(halt) => Some(halt),
        _ => None,
    }
}

fn own_log(node: &Node, name: &PartitionName) -> Result<ReplicaLog> {
    let storage = node.context().storage();
    let log = storage.log(name).ok_or_else(|| match storage.is_closed() {
        true => Cause::Closed,
        false => Cause::UnknownPartition(name.clone()),
    });
    Ok(log?)
}

/// The log becomes a replica before the store names it, so it never commits by itself as one.
async fn record(node: &Node, log: &ReplicaLog, replicas: Vec<NodeId>) -> Result<()> {
    let edit = || Edit::Grow {
        log_id: log.id(),
        config: log.config(),
        replicas: replicas.clone(),
        holder: node.id(),
        seat: Seat {
            token: Token::new(node.context().fresh_log_id().get() as u64),
            disk: log.disk_id(),
        },
        epoch: (log.lineage().latest().max(log.last_epoch())).unwrap_or_default(),
    };
    if !replicas.contains(&node.id()) {
        return Err(Cause::Refused(Refusal::NotReplica(node.id())).into());
    }
    transition(None, &edit()).map_err(Cause::Refused)?;
    let slot = node.partitions().load(log.name());
    // A slot from before the log was created would report it lost.
    if slot.lock().log().map(|own| own.id()) != Some(log.id()) {
        return Err(Cause::Busy.into());
    }
    log.make_replica().await?;
    // Only now are its epochs and settings final.
    let recorded = slot.request(None, None, edit());
    match recorded.timeout(Duration::MAX).await {
        // It may be this very log, from an earlier call.
        Ok(()) | Err(Error::Rejected(Cause::PartitionExists(_))) => Ok(()),
        Err(error) => Err(Error::Unconfirmed(error.cause().clone())),
    }
}
