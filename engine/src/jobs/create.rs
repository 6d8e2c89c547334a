//! Creates a log: its files first, then its entry in the manifest.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fs::Access;
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, index_path, log_path, time_index_path};
use crate::recovery;
use crate::volume::manifest::Change;
use crate::volume::{Partition, Volume};

/// The caller has found the name free, and has taken the id.
pub(crate) async fn create(volume: Arc<Volume>, meta: LogMeta) -> Result<Arc<Partition>> {
    let (manifest, id) = (volume.manifest(), meta.id);
    let created = make_and_record(&volume, meta).await;
    created.inspect_err(|_| manifest.release_id(id))
}

async fn make_and_record(volume: &Arc<Volume>, mut meta: LogMeta) -> Result<Arc<Partition>> {
    let (making, new) = (Arc::clone(volume), meta.clone());
    let creations = volume.executors().creations();
    creations.call(move || make_files(&making, &new)).await?;
    meta.generation = volume.manifest().meta().next_generation();
    (volume.record(vec![Change::Create(meta.clone().into())])).await?;
    meta.active.note_index_lens(Some(0), Some(0));
    Ok(volume.add_log(meta, None))
}

/// If the manifest never names the directory, it is an empty stranger.
fn make_files(volume: &Volume, meta: &LogMeta) -> Result<()> {
    let (disk, dir) = (volume.disk(), volume.log_dir(&meta.name));
    let was_left = volume
        .manifest()
        .meta()
        .pending_deletes
        .contains(&meta.name);
    if was_left {
        recovery::remove_log_dir(disk, dir.path())?;
    }
    if (Listing::of(disk, dir.path())?.logs.values()).any(|&len| len > 0) {
        let path = dir.path().to_owned();
        return Err(Error::Exists { path });
    }
    disk.ensure_dir(dir.path())?;
    for path in [log_path, index_path, time_index_path] {
        dir.open(&path(dir.path(), meta.active.base), Access::Create)?;
    }
    disk.sync(&dir.open(dir.path(), Access::Directory)?)
}
