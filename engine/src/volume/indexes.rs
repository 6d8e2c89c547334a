//! Moves a log's index entries from memory, or from the manifest, into their files.

use std::sync::Arc;

use super::closing::Syncs;
use super::partition::Partition;
use crate::error::Result;
use crate::log::LogState;
use crate::log::segment::{Segment, aborts_path};

/// An active segment's index is written a page at a time, which spares most checkpoints a sync.
const INDEX_PAGE_ENTRIES: usize = 512;
/// Its aborted transactions wait in the manifest until there are this many, for the same reason.
const ABORTS_PENDING_MAX: usize = 64;

/// Which entries of the active segment to store. All those of a sealed one are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Due {
    Pages,
    All,
}

impl Due {
    /// Whether the segment has offset and time entries to store, and whether it has aborts.
    fn of(self, state: &LogState, segment: &Segment) -> (bool, bool) {
        let aborts = segment.aborts.pending_count();
        match self == Self::Pages && segment.base == state.meta().active.base {
            _ if segment.base > state.ends().synced().position.segment => (false, false),
            true => (
                segment.index.pending_count() >= INDEX_PAGE_ENTRIES,
                aborts >= ABORTS_PENDING_MAX,
            ),
            false => (segment.has_indexes_to_store(true), aborts > 0),
        }
    }

    fn segments(self, state: &LogState) -> impl Iterator<Item = &Segment> {
        let may_store = state.check_online().is_ok() && !state.is_changing_files();
        let segments = state.meta().segments().filter(move |_| may_store);
        segments.filter(move |segment| self.of(state, segment) != (false, false))
    }

    pub fn has_any(self, log: &Partition) -> bool {
        self.segments(&log.state()).next().is_some()
    }
}

/// Stores the entries for what is synced. A file that fails costs only a rebuild, since the
/// manifest has its checksum. So this fails only if the log is offline.
pub(crate) fn store_indexes(log: &Arc<Partition>, due: Due) -> Result<()> {
    store_indexes_with(log, due, Syncs::Each)
}

pub(super) fn store_indexes_with(log: &Arc<Partition>, due: Due, syncs: Syncs) -> Result<()> {
    // Asked first, so as not to wait behind a truncation.
    if due.has_any(log) {
        let _files = log.lock_files();
        if let Err(error) = store(log, due, syncs) {
            tracing::warn!(log = %log.name(), %error, "an index was not stored");
        }
    }
    log.state().check_online()
}

fn store(log: &Arc<Partition>, due: Due, syncs: Syncs) -> Result<()> {
    let (disk, dir) = (log.disk(), log.dir().path());
    let state = log.state();
    let (synced, active) = (state.ends().synced().position, state.meta().active.base);
    let segments = due
        .segments(&state)
        .map(|it| (it.clone(), due.of(&state, it)));
    let segments: Vec<_> = segments.collect();
    drop(state);

    let (mut stored, mut outcome) = (Vec::new(), Ok(()));
    for (before, (has_entries, has_aborts)) in segments {
        let mut after = before.clone();
        if has_entries {
            let len = match before.base == synced.segment {
                true => synced.position,
                false => before.len,
            };
            let is_final = due == Due::All || before.base != active;
            let files = after.store_indexes(disk, dir, (len, synced.offset), is_final);
            outcome = outcome.and(match syncs {
                Syncs::Each => disk.sync_each(files).into_iter().collect(),
                Syncs::Shared => files.into_iter().try_for_each(|file| file.map(drop)),
            });
        }
        let aborts = has_aborts.then(|| {
            let file = before.aborts.write(disk, &aborts_path(dir, before.base))?;
            disk.sync(&file)
        });
        let has_stored_aborts = matches!(aborts, Some(Ok(())));
        outcome = outcome.and(aborts.unwrap_or(Ok(())));
        stored.push((before, after, has_stored_aborts));
    }
    // The manifest forgets the aborts that are stored, so those never wait for a shared sync.
    let named = match syncs == Syncs::Each || stored.iter().any(|&(.., has_aborts)| has_aborts) {
        true => log.sync_dir(),
        false => Ok(()),
    };
    log.update(|state| {
        for (before, after, has_stored_aborts) in stored {
            let Some(live) = state.edit_meta().segment_mut(before.base) else {
                continue;
            };
            live.note_indexes_stored(&before, after);
            if has_stored_aborts && named.is_ok() {
                live.aborts.note_written(&before.aborts);
            }
        }
    });
    outcome.and(named)
}
