//! The one seam under every file and directory operation.

mod aligned;
mod arena;
mod expendable;
mod handle;
mod host;
mod queue;
mod read_only;
mod real;
mod rename_plan;
mod seam;
mod select;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(test)]
mod tests;
mod waits;

pub(crate) use aligned::AlignedBuffer;
pub(crate) use arena::{Buffer, SLAB_BYTES, Slab, SlabWatch, Spares, padded_block};
pub(crate) use handle::{Disk, DurableFile, File, draft_of, if_present, must_exist};
pub(crate) use host::{open_files_limit, random_seed};
pub(crate) use queue::{DEPTH, IoQueue, Reactor};
pub(crate) use read_only::{View, refuse_change};
pub(crate) use rename_plan::RenamePlan;
pub(crate) use seam::{
    Access, BLOCK, Backend, DirEntry, DirLock, DurableWriter, Fetched, KAFKA_LOCK, Mapping,
    RawFile, SECTOR,
};
pub(crate) use select::select;
pub use select::{IoBackend, IoMode};
pub(crate) use waits::DeviceWaits;
