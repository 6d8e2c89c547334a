//! Reads a running log: by offset, by time, and for its aborted transactions.
//!
//! No read holds the log's lock during I/O, or keeps a job from changing its files. One that a job
//! has overtaken starts again.

mod aborts;
mod by_offset;
mod by_time;
mod records;
mod search;

use std::sync::Arc;

pub(crate) use aborts::{aborts_in, catch_up_producers};
pub(crate) use by_offset::{Visibility, is_warm, read, read_for_repair, read_synced, view_cached};
pub(crate) use by_time::TimeSearch;
pub use by_time::TimedOffset;
pub use records::Records;
pub(crate) use search::Search;

use crate::error::Result;
use crate::log::segment::SegmentFiles;
use crate::volume::Partition;

/// Runs `read`, which uses `files`, and notes any damage that it finds. With `None`, a job has
/// retired the handle and has finished with the files, so the caller must look at the log again.
fn through<T>(
    log: &Arc<Partition>,
    files: &SegmentFiles,
    read: impl FnOnce() -> Result<T>,
) -> Result<Option<T>> {
    let Some(result) = files.read(read) else {
        drop(log.lock_files());
        return Ok(None);
    };
    let noted = result.inspect_err(|error| log.note_damage(files, error));
    noted.map(Some)
}
