//! Copies logs between nodes and decides what is committed.
//!
//! A [`Replicator`] runs one node. Nodes find each other, and agree on who leads each partition,
//! through a [`store`]. A [`Partition`] is a log that any node can write to and read.
//!
//! ```
//! use strandline_replicator::{Replicator, Start};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let node = Replicator::open(dir.path())?;
//! let orders = node.open_partition("orders", 1).blocking()?;
//! orders.send("tea").blocking()?; // committed, and synced on every replica
//! for record in orders.reader(Start::Earliest).blocking()? {
//!     println!("{:?}", record?.value());
//! }
//! node.shutdown()?;
//! # Ok(())
//! # }
//! ```
//!
//! Wherever this says `.blocking()`, you can `.await` on any runtime instead.
//!
//! | To | Use |
//! | --- | --- |
//! | Start a node, or a cluster for a test | [`Replicator::open`], [`Replicator::builder_in`], [`LocalCluster`] |
//! | Write | [`Partition::send`], [`Partition::append_at`], [`Replicator::append_atomically`] |
//! | Read, and go on later | [`Partition::reader`], [`Partition::cursor`] |
//! | Decide by state that survives failovers | [`StateMachine`] |
//! | Talk between nodes | [`Replicator::request`], [`Replicator::serve`] |
//! | Serve Kafka's protocol | [`Partition::submit`], [`Replicator::fetch`], [`TransactionalId`] |
//! | Tell "try again" from "never again" | [`Error::is_permanent`], [`Error::may_be_present`] |
//!
//! This is the only dependency that you need: the whole [`engine`] is re-exported.
//!
//! All that is documented here keeps working in later releases, apart from the text of errors. The
//! feature `sim` serves Strandline's own fuzzer, and promises nothing.

mod api;
mod error;
mod migration;
mod node;
mod pool;
mod protocol;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;
pub mod store;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod wire;

pub use api::{
    Acks, Blocking, Census, Context, Cursor, Fetch, FollowerStatus, LocalCluster, Metrics,
    NodeInfo, Partition, PartitionSpec, Reader, ReaderBuilder, Rebuild, RecoveredPartition,
    Replicas, Replicated, Replicator, ReplicatorBuilder, Start, StateMachine, Status, Submit,
    ToRecord, TransactionPhase, TransactionStatus, TransactionalId, Unhealthy, VerificationGuard,
    WatchSet,
};
pub use bytes::Bytes;
pub use error::{Cause, Error};
pub use migration::check_upgrade;
pub use node::{Event, Events, Exclusion, Request, Service, Ticket};
pub use protocol::{Halt, NodeId, Reach, Refusal, Role, Standing, Waiting};
pub use strandline_engine as engine;
#[doc(no_inline)]
pub use strandline_engine::{
    Appended, Batch, Bounds, Cleanup, Engine, Epoch, ErrorKind, Isolation, LogConfig, LogId,
    NewRecord, Offset, PartitionName, Record, Records,
};
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};
pub use wire::ProducerEpoch;
