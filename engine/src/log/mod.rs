//! One log: its metadata, segments and producers, and the state machine that runs it.
//!
//! [`LogState`] takes no lock, reads no clock and does no I/O. Its methods change it, and
//! [`LogState::take_effects`] then says what must happen elsewhere.

mod cleanup;
mod damage;
mod ends;
mod incoming;
pub(crate) mod meta;
mod open_segments;
mod pipeline;
pub(crate) mod producer;
pub(crate) mod segment;
mod space;
mod state;
mod status;
mod tail;
mod waiters;

pub use cleanup::{Shedding, Tombstones};
pub(crate) use damage::{Fetched, Hole, Holes};
pub(crate) use ends::LogEnd;
pub(crate) use incoming::{Admission, Incoming, Origin, Produced, check_order};
pub(crate) use open_segments::{SegmentSync, SegmentWrite};
pub(crate) use pipeline::{Io, Load};
pub(crate) use space::{Ahead, Reservation};
pub(crate) use state::{Effects, Intent, LogState, Placement};
pub use status::{Appended, Bounds, Health, Isolation};
pub(crate) use tail::{BufferRequest, Cached, SlabId, Stay};
pub(crate) use waiters::{Reader, Watcher};
