//! State that is kept in a partition's log, and held in memory by its leader.
//!
//! A [`StateMachine`] decides, with no I/O. The `runtime` loads it, feeds it and holds its replies
//! until the log has committed. A [`Replicated`] is the caller's handle.

mod context;
mod job;
mod registry;
mod replies;
mod runtime;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::Record;

pub use self::context::Context;
use self::job::{Confirmation, Jobs};
pub(super) use self::registry::Machines;
use super::leader;
use super::partition::Partition;
use crate::error::Result;
use crate::node::Ticket;
use crate::wire::Operation;

/// State that follows from a partition's records. See [`Partition::state_machine`].
///
/// Its methods run on the node's own threads, so they must not block. A panic stops the node.
///
/// ```
/// use strandline_replicator::{Context, LocalCluster, Record, StateMachine};
///
/// #[derive(Default)]
/// struct Seats(Vec<Vec<u8>>);
///
/// impl StateMachine for Seats {
///     fn apply(&mut self, record: &Record) -> Result<(), Box<dyn std::error::Error>> {
///         self.0.push(record.value().ok_or("no guest")?.to_vec());
///         Ok(())
///     }
///
///     fn handle(&self, guest: &[u8], context: &mut Context) -> Vec<u8> {
///         if self.0.len() == 2 {
///             return b"sold out".to_vec();
///         }
///         context.append(guest);
///         b"booked".to_vec()
///     }
/// }
///
/// # fn main() -> Result<(), strandline_replicator::Error> {
/// let cluster = LocalCluster::temporary(3)?;
/// let mut offices = Vec::new();
/// for node in cluster.nodes() {
///     offices.push(node.open_partition("seats", 3).blocking()?.state_machine(Seats::default)?);
/// }
/// assert_eq!(offices[0].call("ada").blocking()?, "booked");
/// assert_eq!(offices[1].call("bob").blocking()?, "booked");
/// assert_eq!(offices[2].call("eve").blocking()?, "sold out");
/// # Ok(())
/// # }
/// ```
pub trait StateMachine: Send + 'static {
    /// Whether it takes a transaction's records as they are appended, through
    /// [`apply_pending`](Self::apply_pending). Otherwise it waits for each transaction's end, and
    /// applies only committed records. Nothing but markers may be appended beside such a machine,
    /// and one can come just before a step's records, and move their offsets.
    const SEES_TRANSACTIONS: bool = false;

    /// Takes in the log's next record: each of those that a new leader finds, and then each that is
    /// [appended](Context::append). After an error the machine serves nothing, and is loaded again.
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn std::error::Error>>;

    /// Takes in a record of a transaction that is still open.
    fn apply_pending(&mut self, producer_id: i64, record: &Record) {
        let _ = (producer_id, record);
    }

    /// Takes in the marker that ends a producer's transaction, which may have no records here.
    fn end_transaction(&mut self, producer_id: i64, is_committed: bool) {
        let _ = (producer_id, is_committed);
    }

    /// Answers a command of [`Replicated::call`]. To change the state, append records. They are
    /// applied before the next command, and the reply is held until they are committed.
    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8>;

    /// When [`handle_timeout`](Self::handle_timeout) is due, by [`Context::now`]. Default: never.
    fn next_timeout(&self) -> Option<Duration> {
        None
    }

    /// Does what has fallen due. What it changes here, and not through records, lasts only while
    /// this node leads. If the log refuses its records, the machine is loaded again.
    fn handle_timeout(&mut self, context: &mut Context) {
        let _ = context;
    }
}

/// One node's handle on a [`StateMachine`]. Cheap to clone.
#[must_use = "the machine stops on this node once its last handle is dropped"]
pub struct Replicated<M> {
    partition: Partition,
    jobs: Arc<Jobs<M>>,
}

impl<M: StateMachine> Replicated<M> {
    pub(super) fn start(
        partition: Partition,
        new: impl FnMut() -> M + Send + 'static,
    ) -> Result<Self> {
        partition.role()?;
        let (jobs, queue) = Jobs::new(partition.node.timers());
        partition
            .client
            .machines()
            .insert(partition.log_id(), &jobs)?;
        let tasks = partition.node.context().tasks();
        tasks.spawn(runtime::run(partition.clone(), queue, new));
        Ok(Self { partition, jobs })
    }

    /// The partition that holds its records.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Has the leader's machine [handle](StateMachine::handle) `command`, at most once, and resolves
    /// with its reply. The machine has seen every change that was acknowledged before this call.
    ///
    /// It waits out a failover, for up to 30 s. If the leader fails with the command in hand, the
    /// error [may be present](crate::Error::may_be_present).
    pub fn call(&self, command: impl AsRef<[u8]>) -> Ticket<Bytes> {
        self.forward(command.as_ref(), false)
    }

    /// As [`call`](Self::call), for a command that does no harm if it is handled twice, such as a
    /// read. It is sent again if the leader fails.
    pub fn call_idempotent(&self, command: impl AsRef<[u8]>) -> Ticket<Bytes> {
        self.forward(command.as_ref(), true)
    }

    fn forward(&self, command: &[u8], is_idempotent: bool) -> Ticket<Bytes> {
        let (partition, command) = (self.partition.clone(), Bytes::copy_from_slice(command));
        let deadline = leader::deadline(&partition.node);
        self.partition.node.context().run(async move {
            let call = Operation::Call {
                command,
                is_idempotent,
            };
            Ok(leader::ask(&partition, call, deadline).await?.bytes)
        })
    }

    /// On the leader: runs `step` as a command is handled, and resolves with its result. Elsewhere
    /// it fails with [`Cause::NotLeader`](crate::Cause::NotLeader).
    ///
    /// What `step` changes directly, and not through records, lasts only while this node leads, and
    /// is not undone if the log refuses the records: see [`Context::reload_if_refused`].
    pub fn run<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut M, &mut Context) -> T + Send + 'static,
    ) -> Ticket<T> {
        (self.jobs).push(self.partition.fence(), 0, Confirmation::ByReplicas, step)
    }

    /// As [`run`](Self::run), but a step that appends nothing trusts this node's lease, and asks no
    /// other replica whether it still leads. It is answered sooner, and while followers are down.
    /// Like [`Partition::latest_offset`], it can be out of date just after an election.
    pub fn run_on_lease<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut M, &mut Context) -> T + Send + 'static,
    ) -> Ticket<T> {
        (self.jobs).push(self.partition.fence(), 0, Confirmation::ByLease, step)
    }
}

impl<M> Clone for Replicated<M> {
    fn clone(&self) -> Self {
        Self {
            partition: self.partition.clone(),
            jobs: self.jobs.clone(),
        }
    }
}

impl<M> fmt::Debug for Replicated<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicated").field(&self.partition).finish()
    }
}
