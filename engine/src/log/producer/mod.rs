//! Idempotent producers and their transactions, as one log knows them. Nothing here does I/O.
//!
//! Each batch with a producer id is an [`Event`], and a table of producers is the sum of the
//! events before some offset. A log has two tables. The [`CommittedProducers`] one takes an event once it is
//! both committed and synced, and is stored in the state. The one in [`Producers`] is at the log's
//! end, and judges new batches. After an opening or a cut, it is the settled table plus the
//! batches that the log holds past that.

mod aborted;
mod committed;
mod error;
mod event;
mod history;
mod running;
mod snapshot;
mod table;
mod waypoints;

pub(crate) use aborted::Abort;
pub use aborted::AbortedTransaction;
pub(crate) use committed::{CommittedProducers, TableVersion};
pub use error::ProducerError;
pub(crate) use event::Event;
pub(crate) use history::History;
pub use history::ProducerStatus;
pub(crate) use running::Producers;
pub(crate) use snapshot::Snapshot;
