//! Creates a log: its files first, then its entry in the manifest.

use std::sync::Arc;

use crate::error::Result;
use crate::log::meta::LogMeta;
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
    let was_left = (volume.manifest().meta().pending_deletes).contains(&meta.name);
    if was_left {
        let (disk, dir) = (volume.disk().clone(), volume.log_dir(&meta.name));
        let remove = move || recovery::remove_log_dir(&disk, dir.path());
        volume.executors().creations().call(remove).await?;
    }
    // If the manifest never names the directory, it is an empty stranger.
    volume.make_files(&meta).await?;
    meta.generation = volume.manifest().meta().next_generation();
    (volume.record(vec![Change::Create(meta.clone().into())])).await?;
    meta.active.note_index_lens(Some(0), Some(0));
    Ok(volume.add_log(meta, None))
}
