//! Copies logs between nodes and decides what is committed.
//!
//! A [`Replicator`] runs one node on top of an engine. Nodes find each other, and agree on who
//! leads each partition, through a [`store`]. A [`Partition`] takes writes on its leader and
//! serves committed records on any replica that is in sync.
//!
//! ```
//! use strandline_engine::{Batch, Engine, PartitionName};
//! use strandline_replicator::store::MemoryStore;
//! use strandline_replicator::{Acks, NodeId, PartitionSpec, Replicator};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let (engine, _report) = Engine::builder(dir.path()).open()?;
//! let id = NodeId::new(1);
//! let node = Replicator::builder(id, &engine).store(MemoryStore::new()).start()?;
//! let spec = PartitionSpec::new(PartitionName::new("orders", 0)?, [id]);
//! let orders = node.ensure_partition(spec).blocking()?;
//!
//! let batch = Batch::builder().record(Some(b"key"), Some(b"value")).build()?;
//! let ticket = orders.submit(batch, Acks::All).blocking()?; // the order is now fixed
//! let appended = ticket.blocking()?; // and now it is committed
//! assert_eq!(orders.read(appended.base_offset, 1 << 20)?.next_offset(), appended.end_offset);
//!
//! node.shutdown()?;
//! engine.close()?;
//! # Ok(())
//! # }
//! ```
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
    Acks, Census, Fetch, FollowerStatus, Metrics, NodeInfo, Partition, PartitionSpec, Rebuild,
    RecoveredPartition, Replicas, Replicator, ReplicatorBuilder, Status, Submit, Unhealthy,
    WatchSet,
};
pub use error::{Cause, Error};
pub use migration::check_upgrade;
pub use node::{Event, Events, Exclusion, Ticket};
pub use protocol::{Halt, NodeId, Reach, Refusal, Role, Standing, Waiting};
pub use strandline_engine::ErrorKind;
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};
