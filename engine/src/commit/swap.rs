//! The short part of compaction: a finished draft takes the place of old segments.

use std::io::ErrorKind;
use std::sync::Arc;

use super::unlinking::Unlinking;
use crate::disk::{Access, File, Reshuffle};
use crate::error::{Error, Result};
use crate::log::{LogCore, Shared};
use crate::recovery;
use crate::segment::drafts;
use crate::state::{Progress, StateFile};

/// A swap that is staged. All that can be tried beforehand has been, since a failure from here
/// on takes the log offline.
pub(super) struct Swap {
    progress: Progress,
    files: Reshuffle,
    dir: File,
}

impl Swap {
    /// Stages the progress that the compactor has left with the log. Fails as busy if that has
    /// been overtaken.
    pub fn stage(
        shared: &Shared,
        state_file: &mut StateFile,
        log: &Arc<LogCore>,
    ) -> Result<Option<Self>> {
        let mut state = log.state();
        let progress = state.compaction_progress.take();
        state.check_online()?;
        let progress = progress.filter(|progress| state.record.can_take(progress));
        let progress = *progress.ok_or(Error::Busy)?;
        let mut record = state.snapshot();
        record.take_progress(&progress);
        let Some(new) = &progress.replacement else {
            state.record.take_progress(&progress);
            drop(state);
            // So that Kafka's checkpoint follows.
            log.change(shared, |state| state.changed = true);
            state_file.stage(&record);
            return Ok(None);
        };
        drop(state);

        let files = recovery::swap_of(&shared.disk, &log.dir, &record)?;
        let [draft, ..] = drafts(&log.dir, new.segment.base);
        if !files.renames.contains(&draft) {
            return Err(Error::io("rename", &draft.0, ErrorKind::NotFound.into()));
        }
        let dir = shared.files.open(&log.dir, Access::Directory)?;
        // For the drafts' names. A new segment's may be waiting too, so a failure is the log's.
        if let Err(error) = shared.disk.sync(&dir) {
            log.fail(shared, &error);
            return Err(error.unconfirmed());
        }
        state_file.stage(&record);
        Ok(Some(Self {
            progress,
            files,
            dir,
        }))
    }

    /// Changes the files, now that the intention is durable.
    pub fn carry_out(&self, shared: &Shared, log: &Arc<LogCore>) -> Result<()> {
        let no_readers = log.files_stay.write();
        let old = log.change(shared, |state| {
            state.changed = true;
            state.record.take_progress(&self.progress)
        });
        let _unlinking = Unlinking::begin(shared, log, self.progress.generation, &old);
        let fail = |error: &Error| log.fail(shared, error);
        self.files.rename(&shared.disk).inspect_err(fail)?;
        drop(no_readers);
        self.files.remove(&shared.disk).inspect_err(fail)?;
        shared.disk.sync(&self.dir).inspect_err(fail)
    }
}
