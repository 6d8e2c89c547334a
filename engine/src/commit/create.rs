//! Creates a log: its files first, then its record.

use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::Access;
use crate::error::{Error, Result};
use crate::ids::LogId;
use crate::log::{LogCore, Shared};
use crate::recovery;
use crate::segment::{Listing, index_path, log_path, time_index_path};
use crate::state::{LogRecord, StateFile};

/// Makes a new log's directory. If the state never names it, it is an empty stranger.
pub(super) fn make_files(
    shared: &Shared,
    state_file: &mut StateFile,
    record: &LogRecord,
    created: &[LogId],
) -> Result<PathBuf> {
    let (disk, dir, limit) = (
        &shared.disk,
        shared.dir_of(&record.name),
        shared.settings.max_logs,
    );
    let logs = shared.logs.read();
    if logs.contains_key(&record.name) {
        return Err(Error::Exists { path: dir });
    }
    if state_file.has_log(record.id) || created.contains(&record.id) {
        return Err(Error::IdInUse { id: record.id });
    }
    if logs.len() + created.len() >= limit {
        return Err(Error::TooManyLogs { limit });
    }
    drop(logs);
    state_file.make_room()?;
    if state_file.engine.doomed.contains(&record.name) {
        recovery::remove_log_dir(disk, &dir)?;
        disk.sync_dir(&shared.root)?;
        state_file.engine.doomed.retain(|name| *name != record.name);
    }
    if Listing::of(disk, &dir)?.logs.values().any(|&len| len > 0) {
        return Err(Error::Exists { path: dir });
    }
    disk.ensure_dir(&dir)?;
    for path in [
        log_path(&dir, record.active.base),
        index_path(&dir, record.active.base),
        time_index_path(&dir, record.active.base),
    ] {
        shared.files.open(&path, Access::Create)?;
    }
    Ok(dir)
}

/// Starts to serve a log whose record is durable.
pub(super) fn enrol(shared: &Shared, mut record: LogRecord) -> Arc<LogCore> {
    record.active.note_index_lens(Some(0), Some(0));
    let log = LogCore::new(shared, record, None);
    shared
        .logs
        .write()
        .insert(log.name.clone(), Arc::clone(&log));
    // The engine may have stopped, on another thread, without seeing this log.
    if let Some(reason) = shared.stopped() {
        log.change(shared, |state| state.go_offline(reason.clone()));
    }
    log
}
