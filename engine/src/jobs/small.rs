//! The jobs that change no stored batch.

use std::sync::Arc;

use crate::error::Result;
use crate::log::meta::LogMeta;
use crate::volume::{Due, Partition, store_indexes};

/// Syncs the log, and moves its recovery point up to there.
pub(crate) async fn flush(log: Arc<Partition>) -> Result<()> {
    log.flush().await?;
    store_indexes(&log, Due::Pages)?;
    log.record().await
}

pub(crate) async fn roll(log: Arc<Partition>) -> Result<()> {
    log.allocator().roll(&log)?;
    flush(log).await
}

/// Changes what the manifest says of the log, whatever its health.
pub(crate) async fn edit_meta(log: Arc<Partition>, edit: impl FnOnce(&mut LogMeta)) -> Result<()> {
    log.update(|state| edit(state.edit_meta()));
    log.record().await
}

/// Makes the log a replica, with all that it holds committed. Appends wait meanwhile.
pub(crate) async fn make_replica(log: Arc<Partition>) -> Result<()> {
    log.flush().await?;
    log.note_replicated();
    log.update(|state| {
        let meta = state.edit_meta();
        if !std::mem::replace(&mut meta.replicated, true) {
            // The note would tell other replicas not to trust it, and none has yet.
            meta.loss = None;
        }
    });
    log.record().await
}

/// Tries for the space of an append of this size. Writing the manifest then tries a sync.
pub(crate) async fn probe(log: Arc<Partition>, bytes: usize) -> Result<()> {
    log.allocator().probe(&log, bytes)?;
    log.volume().record(Vec::new()).await
}
