//! The short part of compaction: a finished draft takes the place of old segments.

use std::io::ErrorKind;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fs::{Access, RenamePlan};
use crate::jobs::delete::remove_files;
use crate::log::Intent;
use crate::log::meta::{Progress, Replacement};
use crate::log::segment::drafts;
use crate::recovery;
use crate::volume::Partition;

/// Records the cleaner's progress. Fails as busy if that has been overtaken.
pub(super) async fn swap(log: Arc<Partition>, progress: Progress) -> Result<()> {
    log.state().check_online()?;
    if !log.state().meta().can_take(&progress) {
        return Err(Error::Busy);
    }
    let Some(new) = &progress.replacement else {
        log.update(|state| state.handle_cleaned(&progress));
        return log.record().await;
    };
    let files = prepare(&log, &progress, new)?;
    log.record().await?;

    // From here on, a failure leaves the swap for recovery or a salvage to finish.
    let swapped = async {
        rename(&log, &progress, new, &files)?;
        remove_files(&log, files.removals).await?;
        log.sync_dir()
    };
    if let Err(error) = swapped.await {
        log.fail(&error);
        return Err(error.unconfirmed());
    }
    log.update(|state| state.edit_meta().compacted.swapping = None);
    log.record().await
}

/// Tries all that can be tried beforehand, and has the next entry in the manifest show the swap.
fn prepare(log: &Arc<Partition>, progress: &Progress, new: &Replacement) -> Result<RenamePlan> {
    let _files = log.lock_files();
    let mut meta = log.state().snapshot();
    meta.take_progress(progress);
    let files = recovery::swap_of(log.disk(), log.dir().path(), &meta)?;
    let [draft, ..] = drafts(log.dir().path(), new.segment.base);
    if !files.renames.contains(&draft) {
        return Err(Error::io("rename", &draft.0, ErrorKind::NotFound.into()));
    }
    // For the drafts' names.
    log.sync_dir()
        .map_err(|error| match error.is_out_of_descriptors() {
            true => error,
            false => error.unconfirmed(),
        })?;
    log.update(|state| state.set_intent(Intent::Swap(progress.clone().into())));
    Ok(files)
}

fn rename(
    log: &Arc<Partition>,
    progress: &Progress,
    new: &Replacement,
    files: &RenamePlan,
) -> Result<()> {
    // Held open, the old segment is freed after the readers have been let in again.
    let _old = (log.disk()).open(&log.dir().log_path(new.segment.base), Access::Read);
    let _files = log.lock_files();
    let retired = log.update(|state| state.close_segments(Some(new.segment.base..new.end)));
    retired.iter().for_each(|files| files.close());
    let renamed = files.rename(log.disk());
    // First, so that no reader looks for the new segment in an old file.
    renamed.as_ref().err().inspect(|error| log.fail(error));
    log.update(|state| {
        state.handle_cleaned(progress);
        state.reopen_segments();
    });
    renamed
}
