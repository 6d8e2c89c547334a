//! The partitions in which the library keeps state of its own. Each is made when it is first needed.

use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use strandline_engine::{Cleanup, LogConfig, LogId, PartitionName, TimestampType, tagged};

use super::admin::{PartitionSpec, create};
use super::client::Client;
use super::leader::{self, Backoff};
use super::machine::StateMachine;
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Threshold;
use crate::protocol::NodeId;
use crate::wire::Operation;

/// A new leader reads all that is not compacted, so segments are small.
const SEGMENT_BYTES: u32 = 16 << 20;

/// It begins with this many if they are running, so that the whole cluster does not depend on one node.
const REPLICAS_MIN: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Internal(&'static str);

impl Internal {
    pub const TRANSACTIONS: Self = Self("__strandline_transactions");
    pub const CURSORS: Self = Self("__strandline_cursors");

    pub fn name(self) -> PartitionName {
        PartitionName::new(self.0, 0).expect("the topic is a constant, and legal")
    }

    /// Runs its state machine from when this node first has to do with the partition.
    pub fn host<M: StateMachine>(self, client: &Arc<Client>, new: fn(Partition) -> M) {
        let (own, name) = (client.clone(), self.name());
        client.node().context().tasks().spawn(async move {
            let (node, mut backoff) = (own.node(), Backoff::new());
            loop {
                node.partitions().until_loaded(&name).await;
                if let Ok(partition) = own.partition(&name) {
                    let given = partition.clone();
                    let _running = partition.state_machine(move || new(given.clone()));
                    let deleted =
                        partition.wait(Threshold::Leadership, |it| it.role().map(|_| None::<()>));
                    drop(deleted.timeout(Duration::MAX).await);
                }
                if backoff.pause(node).await.is_err() {
                    return;
                }
            }
        });
    }

    /// The partition, with at least as many replicas as any of `users`. So it is as safe as the
    /// data that depends on it, however few nodes were running when it was made.
    pub async fn ensure(self, client: &Arc<Client>, users: &[Partition]) -> Result<Partition> {
        let mut wanted = Vec::new();
        for user in users {
            wanted = std::cmp::max_by_key(replicas_of(user)?, wanted, Vec::len);
        }
        let partition = match client.partition(&self.name()) {
            Ok(partition) => partition,
            Err(_) => {
                let cluster = client.node().context().cluster();
                let running = [client.node().id()].into_iter().chain(cluster.others());
                let replicas = padded(wanted.clone(), running, REPLICAS_MIN);
                let spec = PartitionSpec::new(self.name(), replicas).config(config());
                create(client, spec, true)
                    .await
                    .map_err(Error::into_rejected)?
            }
        };
        let replicas = replicas_of(&partition)?;
        let count = wanted.len();
        if replicas.len() < count {
            // The move cannot end while a new replica is down, and a majority will do.
            drop(partition.reassign(padded(replicas, wanted, count)));
        }
        let is_safe = partition.wait(Threshold::AnyStep, move |partition| {
            let state = partition.slot().lock();
            let record = partition.record(&state)?;
            let has_all = record.replicas.len() - record.adding.len() >= count;
            Ok(
                (has_all || (record.replicas.len() >= count && record.isr.len() > count / 2))
                    .then_some(()),
            )
        });
        is_safe.await?;
        Ok(partition)
    }
}

/// `replicas`, with as many of `spare` as it takes to reach `count`.
pub(super) fn padded(
    mut replicas: Vec<NodeId>,
    spare: impl IntoIterator<Item = NodeId>,
    count: usize,
) -> Vec<NodeId> {
    for node in spare {
        if replicas.len() < count && !replicas.contains(&node) {
            replicas.push(node);
        }
    }
    replicas
}

/// Those that it has, or will have once its move is over.
fn replicas_of(partition: &Partition) -> Result<Vec<NodeId>> {
    let state = partition.slot().lock();
    let record = partition.record(&state)?;
    Ok(record.target.as_ref().unwrap_or(&record.replicas).clone())
}

fn config() -> LogConfig {
    LogConfig::default()
        .cleanup(Cleanup::Compact)
        .segment_bytes(SEGMENT_BYTES)
        .max_batch_bytes(SEGMENT_BYTES / 2)
        .timestamp_type(TimestampType::LogAppendTime)
}

/// Has the machine of `internal` handle a command that may be repeated.
pub(super) async fn call<R: for<'b> Decode<'b, ()>>(
    internal: &Partition,
    command: &impl Encode<()>,
    deadline: Duration,
) -> Result<R> {
    send(internal, command, true, deadline).await
}

/// As [`call`], but a command that is not idempotent is handled at most once.
pub(super) async fn send<R: for<'b> Decode<'b, ()>>(
    internal: &Partition,
    command: &impl Encode<()>,
    is_idempotent: bool,
    deadline: Duration,
) -> Result<R> {
    let call = Operation::Call {
        command: tagged::encode(command).into(),
        is_idempotent,
    };
    let answer = leader::ask(internal, call, deadline).await?;
    tagged::decode(&answer.bytes).map_err(Error::undecodable)
}

/// As [`call`], but only once, and only if this node leads `internal`.
pub(super) async fn call_here<R: for<'b> Decode<'b, ()>>(
    internal: &Partition,
    command: &impl Encode<()>,
) -> Result<R> {
    let reply = (internal.client.machines()).call(internal, tagged::encode(command).into());
    tagged::decode(&reply.await?).map_err(Error::undecodable)
}

/// Whether this node, which leads `internal`, has heard of every log that is named there.
///
/// A machine records only logs that its node has heard of. So each was made before the next leader
/// was elected, and a node that has followed the store up to its own election has heard of them all.
pub(super) fn has_heard_of_all(internal: &Partition) -> bool {
    let elected = internal.slot().lock().replica().version();
    internal.node.has_followed(elected)
}

/// Whether a log that is named in the records of `internal` is known to be deleted.
pub(super) fn is_deleted(internal: &Partition, name: &PartitionName, log_id: LogId) -> bool {
    let is_gone = |error: Error| {
        matches!(
            error.cause(),
            Cause::UnknownPartition(_) | Cause::Replaced(_)
        )
    };
    has_heard_of_all(internal)
 && internal.client.log(name, log_id).is_err_and(is_gone)
        // A node that has stopped knows of no partition.
        && internal.role().is_ok()
}

/// The error for a command that the machine's release does not know.
pub(super) fn not_understood() -> Error {
    Cause::Undecodable("the leader is of an older release".to_owned()).into()
}
