//! Stores the indexes of several logs, which share their syncs.

use std::sync::Arc;

use crate::disk::Access;
use crate::error::Result;
use crate::log::{LogCore, Shared};
use crate::segment::aborts_path;

/// Stores what is due of each flushed log; with its flag set, every entry. A file that fails costs
/// only a rebuild, since the state has its checksum. A directory that fails takes its log offline.
pub(super) fn store(shared: &Shared, logs: &[(&Arc<LogCore>, bool)]) {
    let due: Vec<_> = (logs.iter())
        .map(|&(log, all)| (log, all, log.indexes_due(all), log.aborts_due(all)))
        .collect();
    let abort_files = due.iter().flat_map(|(log, _, _, aborts)| {
        (aborts.iter())
            .map(|(base, index)| index.write(&shared.disk, &aborts_path(&log.dir, *base)))
    });
    let index_files = due.iter().flat_map(|(log, all, bases, _)| {
        (bases.iter()).flat_map(|&base| log.write_due_indexes(shared, base, *all))
    });
    let synced = shared.disk.sync_each(abort_files.chain(index_files));

    let with_new_files: Vec<_> = (due.iter())
        .filter(|(_, _, bases, aborts)| {
            !bases.is_empty() || aborts.iter().any(|(_, index)| index.stored().len() == 0)
        })
        .map(|&(log, ..)| log)
        .collect();
    let named = sync_dirs(shared, &with_new_files);
    let lacks_names = |log| {
        let mut dirs = with_new_files.iter().zip(&named);
        dirs.any(|(other, result)| result.is_err() && Arc::ptr_eq(other, log))
    };

    let written =
        (due.iter()).flat_map(|(log, _, _, aborts)| aborts.iter().map(move |own| (*log, own)));
    for ((log, (base, index)), result) in written.zip(&synced) {
        if result.is_ok()
            && !lacks_names(log)
            && let Some(segment) = log.state().record.segment_mut(*base)
        {
            segment.aborts.note_written(index);
        }
    }
    if let Some(error) = synced.into_iter().chain(named).find_map(Result::err) {
        tracing::warn!(%error, "an index was not stored");
    }
}

/// Syncs the directory of each log, and fails those for which that fails. Whatever the sync was
/// for, a segment's name may have been waiting for it, and the next would report no error.
pub(super) fn sync_dirs(shared: &Shared, logs: &[&Arc<LogCore>]) -> Vec<Result<()>> {
    let dirs = (logs.iter()).map(|log| shared.files.open(&log.dir, Access::Directory));
    let results = shared.disk.sync_each(dirs);
    for (log, result) in logs.iter().zip(&results) {
        if let Err(error) = result
            && !error.is_out_of_descriptors()
        {
            log.fail(shared, error);
        }
    }
    results
}
