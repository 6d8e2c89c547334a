//! Repairs a damaged segment with batches from another replica, and drops nothing.
//!
//! A [`survey`] finds the holes in the segment. Each call of [`repair`] then takes the next batches
//! for the first hole. The manifest never changes, as the segment only gets back the bytes that the
//! manifest has described all along.

mod install;
mod survey;

pub(crate) use install::repair;
pub(crate) use survey::survey;

use std::path::PathBuf;

use crate::ids::Offset;
use crate::volume::Partition;

/// Where a hole's batches gather if they come in several pieces. Recovery removes it.
fn draft_path(log: &Partition, segment: Offset) -> PathBuf {
    log.dir().log_path(segment).with_extension("repair.tmp")
}
