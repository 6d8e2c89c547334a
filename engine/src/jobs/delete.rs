//! Deletes a log: its entry in the manifest first, then its files.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::log::segment::Listing;
use crate::recovery;
use crate::task::yield_now;
use crate::volume::Partition;
use crate::volume::manifest::Change;

pub(crate) async fn delete(log: Arc<Partition>) -> Result<()> {
    remove_from_manifest(&log, None).await?;
    remove_dir(&log).await.map_err(Error::unconfirmed)
}

/// Takes the log out of its volume, in one commit with `also`, and closes its files.
pub(super) async fn remove_from_manifest(log: &Arc<Partition>, also: Option<Change>) -> Result<()> {
    let volume = log.volume();
    let changes = [Change::Delete(Arc::clone(log))].into_iter().chain(also);
    volume.record(changes.collect()).await?;
    volume.remove_log(log.name());
    volume.manifest().release_id(log.id());
    log.drop_watcher();

    // It fails, as the log is offline, but only once nothing is being written.
    let _ = log.flush().await;
    drop((log.lock_files(), log.allocator()));
    let retired = log.update(|state| state.close_segments(None));
    retired.iter().for_each(|files| files.close());
    Ok(())
}

pub(super) async fn remove_dir(log: &Arc<Partition>) -> Result<()> {
    let dir = log.dir().path();
    let files = Listing::of(log.disk(), dir)?.files.into_iter();
    remove_files(log, files.map(|(_, name)| dir.join(name)).collect()).await?;
    recovery::remove_log_dir(log.disk(), dir)?;
    let removed = Change::Removed(log.name().clone());
    log.volume().record(vec![removed]).await
}

/// Removes files that the manifest no longer names. Freeing a large one keeps the device busy, so
/// they go one at a time, on the throttled thread.
pub(super) async fn remove_files(log: &Partition, paths: Vec<PathBuf>) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let volume = Arc::clone(log.volume());
    let removal = log.volume().executors().bulk().spawn(async move {
        for path in paths {
            // The next opening removes the rest.
            volume.failure().cloned().map_or(Ok(()), Err)?;
            volume.disk().remove_file(&path)?;
            yield_now().await;
        }
        Ok(())
    });
    removal.await
}
