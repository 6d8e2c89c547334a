//! Tells whether Kafka has run on a directory since we last did, which outdates the manifest.
//!
//! Kafka leaves one of two traces: its marker after a clean stop, and otherwise its lock file,
//! which is empty. Every open erases them before it serves anything.

use std::path::Path;

use super::checkpoints::CLEAN_SHUTDOWN;
use crate::error::{Error, Result};
use crate::fs::{Access, DirEntry, Disk, KAFKA_LOCK};
use crate::log::meta::{LogMeta, Loss};
use crate::volume::manifest::ManifestImage;

fn is_trace(entry: &&DirEntry) -> bool {
    let is_new_lock = entry.name == KAFKA_LOCK && entry.len == 0;
    !entry.is_dir && (is_new_lock || entry.name == CLEAN_SHUTDOWN)
}

/// Whether the directory, whose root holds `entries`, is to be adopted again in spite of `manifest`.
/// That is refused if it would hide something that only the manifest knows.
pub(crate) fn is_outdated(
    manifest: &ManifestImage,
    root: &Path,
    entries: &[DirEntry],
) -> Result<bool> {
    if !entries.iter().any(|entry| is_trace(&entry)) {
        return Ok(false);
    }
    let any_log = |test: fn(&LogMeta) -> bool| manifest.logs.values().any(test);
    let obstacle = if manifest.volume.running.is_some() {
        "it had not been closed, so Kafka may have missed acknowledged records"
    } else if any_log(|log| log.quarantine.is_some() || log.saved_entries.is_some()) {
        "a log was offline, so Kafka may have missed acknowledged records"
    } else if any_log(|log| log.replicated) {
        "its logs are replicas, which may now differ from what their cluster knows"
    } else {
        return Ok(true);
    };
    let dir = root.to_owned();
    Err(Error::UsedByKafka { dir, obstacle })
}

/// Carries over what Kafka cannot know. The id is not, as Kafka may have re-created the topic.
pub(crate) fn inherit(adopted: &mut LogMeta, earlier: &LogMeta) {
    adopted.config = earlier.config;
    adopted.loss = adopted.loss.max(earlier.loss);
    if adopted.offsets.end < earlier.offsets.end {
        adopted.note_loss(Loss::Worse);
    }
}

/// The caller syncs `root` afterwards.
pub(crate) fn erase_traces(disk: &Disk, root: &Path, entries: &[DirEntry]) -> Result<()> {
    for entry in entries.iter().filter(is_trace) {
        let path = root.join(&entry.name);
        if entry.name == KAFKA_LOCK {
            // It has to stay until we close, since our lock on it keeps Kafka out.
            let lock = disk.open(&path, Access::Write)?;
            lock.set_len(1)?;
            disk.sync(&lock)?;
        } else {
            disk.remove_file(&path)?;
        }
    }
    Ok(())
}
