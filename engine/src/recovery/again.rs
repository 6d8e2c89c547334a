//! Recovers one offline log while its engine runs.

use std::path::Path;

use super::plan::LogPlan;
use super::replay::apply;
use crate::error::Result;
use crate::format::journal::Entry;
use crate::fs::Disk;
use crate::log::meta::LogMeta;
use crate::report::Report;

/// Returns `meta` up to the end of what is sound, having synced that much. It drops nothing.
/// `entries` are those that are live in the journal, and count unless `meta` has saved ones.
pub(crate) fn recover_again(
    disk: &Disk,
    root: &Path,
    dir: &Path,
    meta: &LogMeta,
    entries: &[Entry],
) -> Result<LogMeta> {
    let plan = LogPlan::of(disk, root, dir, meta, Some(entries))?;
    let applied = apply(disk, dir, plan, &mut Report::default())?;
    applied.unsynced.sync(disk)?;
    Ok(applied.meta)
}
