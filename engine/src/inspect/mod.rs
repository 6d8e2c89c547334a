//! Reads and checks a data directory without opening it.
//!
//! Nothing here takes a lock or changes a file, so it is safe on a directory that an engine or a
//! Kafka broker is using. A log is seen as the next open would see it: with the journal laid over
//! its segments, and without a torn tail.
//!
//! ```no_run
//! use strandline_engine::inspect::Inspector;
//!
//! let inspection = Inspector::new().verify("/var/lib/strandline")?;
//! for note in inspection.notes().filter(|note| note.is_failure()) {
//!     eprintln!("{note}");
//! }
//! # Ok::<(), strandline_engine::inspect::InspectError>(())
//! ```

mod expected;
mod fork;
mod inspection;
mod inspector;
mod locate;
mod note;
mod salvage;
mod side_files;
mod survey;
mod walk;

pub use fork::find_fork;
pub use inspection::Inspection;
pub use inspector::Inspector;
pub use locate::InspectError;
pub use note::{Note, NoteKind};
pub use salvage::{DroppedBytes, Salvage};
pub use walk::{FoundBatch, LogSummary};
