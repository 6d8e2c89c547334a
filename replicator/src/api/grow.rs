//! Making a partition of a log that was written through the engine alone.

use std::time::Duration;

use strandline_engine::{PartitionName, ReplicaLog};

use super::admin::take_effect;
use super::partition::Partition;
use super::replicator::Replicator;
use super::status::Status;
use crate::error::{Cause, Error, Result};
use crate::node::{Node, Ticket};
use crate::protocol::{Edit, Halt, NodeId, Refusal, Seat, Standing, Token, transition};

impl Replicator {
    /// Makes this node's log `name`, which was written through the engine alone, into a partition
    /// that `replicas` keep. They must include this node. The log keeps its records, offsets, id and
    /// settings, and from now on only its [`Partition`] can change it.
    ///
    /// This node leads, and alone is in the ISR. The others join once they have copied the log, and
    /// none can lead before. Min ISR is a majority, so `acks=all` is refused until that many have.
    /// The ticket resolves when all have, which for a large log needs a longer
    /// [`timeout`](Ticket::timeout).
    ///
    /// After a crash or an error, call it again, which finishes what was begun.
    /// It fails, and leaves the log as it is, if the cluster has another partition of this name, or
    /// the log is offline or damaged.
    pub fn replicate_log(
        &self,
        name: &PartitionName,
        replicas: impl IntoIterator<Item = NodeId>,
    ) -> Ticket<Partition> {
        let (client, name) = (self.client().clone(), name.clone());
        let replicas = Vec::from_iter(replicas);
        let begun = self.node().context().run(async move {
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
        Ticket::awaiting(self.node().timers(), Error::Unconfirmed, async move {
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
