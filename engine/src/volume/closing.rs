//! The work that a close does on the files of every log.

use std::sync::Arc;

use super::Volume;
use super::indexes::{Due, store_indexes_with};
use super::partition::Partition;
use crate::error::Result;
use crate::fs::{Access, File};

/// With fewer logs, their own syncs take less time than other programs' unsynced data might.
const SHARED_SYNC_LOGS_MIN: usize = 256;
/// So that simulations, which have a few logs, take both ways.
const SHARED_SYNC_LOGS_MIN_SIMULATED: usize = 3;
/// What each of many logs may keep of its reserved space. Giving it back costs a truncation and
/// perhaps a discard, and the next append would reserve it again.
const RESERVED_BYTES_KEPT: u32 = 128 << 10;

/// How indexes and Kafka's checkpoints are synced. A segment always has a sync of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syncs {
    Each,
    /// All are written, and then their file system is synced.
    Shared,
}

impl Syncs {
    pub fn for_closing(volume: &Volume, log_count: usize) -> Self {
        let least = match volume.io().is_simulated() {
            true => SHARED_SYNC_LOGS_MIN_SIMULATED,
            false => SHARED_SYNC_LOGS_MIN,
        };
        if log_count < least {
            Self::Each
        } else {
            Self::Shared
        }
    }
}

/// Runs `work`, which may block, on several threads. Returns the logs for which it gave true.
pub(crate) async fn filter_in_parallel(
    volume: &Volume,
    logs: &[Arc<Partition>],
    work: impl Fn(&Arc<Partition>) -> bool + Copy + Send + 'static,
) -> Result<Vec<Arc<Partition>>> {
    let shares = logs.chunks(logs.len().div_ceil(volume.width()).max(1));
    let start = |share: Vec<_>| {
        let filter = move || Ok(Vec::from_iter(share.into_iter().filter(work)));
        volume.io().blocking().call(filter)
    };
    let mut kept = Vec::new();
    for share in Vec::from_iter(shares.map(<[_]>::to_vec).map(start)) {
        kept.extend(share.await?);
    }
    Ok(kept)
}

/// Completes the indexes of the logs that are flushed, and gives back their reserved space.
pub(super) async fn finish_files(volume: &Arc<Volume>, logs: &[Arc<Partition>]) -> Result<()> {
    let unindexed = logs.iter().filter(|log| Due::All.has_any(log));
    let syncs = Syncs::for_closing(volume, unindexed.count());
    let kept_bytes = match Syncs::for_closing(volume, logs.len()) {
        Syncs::Each => 0,
        Syncs::Shared => RESERVED_BYTES_KEPT,
    };
    let finish = move |log: &Arc<Partition>| {
        let state = log.state();
        let is_flushed = !state.ends().synced().is_before(state.ends().end());
        drop(state);
        // An error says that the log is offline, which the checkpoint looks for itself.
        let is_stored = is_flushed && store_indexes_with(log, Due::All, syncs).is_ok();
        if is_stored {
            // If this fails, the next opening sees to it.
            let _ = log.allocator().release_unless_within(log, kept_bytes);
        }
        is_stored
    };
    let file_system = FileSystem::open(volume).await;
    let stored = filter_in_parallel(volume, logs, finish).await?;
    if syncs == Syncs::Shared
        && !stored.is_empty()
        && let Err(error) = async { file_system?.sync().await }.await
    {
        tracing::warn!(%error, "some indexes may have to be rebuilt");
    }
    Ok(())
}

/// A volume's file system. Its syncs report the failed writes since it was opened.
pub(crate) struct FileSystem {
    volume: Arc<Volume>,
    root: File,
}

impl FileSystem {
    pub async fn open(volume: &Arc<Volume>) -> Result<Self> {
        let own = Arc::clone(volume);
        let open = move || {
            let root = own.disk().open(own.root(), Access::Directory)?;
            Ok(Self { volume: own, root })
        };
        volume.io().blocking().call(open).await
    }

    pub async fn sync(&self) -> Result<()> {
        let (disk, root) = (self.volume.disk().clone(), self.root.clone());
        let sync = move || disk.sync_file_system(&root);
        self.volume.io().blocking().call(sync).await
    }
}
