//! Keeps Kafka's text checkpoints up to date. Nothing of ours rests on them, so they are written in
//! the background, and only the failed sync of a log's directory stops anything.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoints;
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::fs::draft_of;
use crate::ids::Offset;
use crate::task::yield_now;
use crate::volume::closing::{FileSystem, Syncs, filter_in_parallel};
use crate::volume::{Partition, Volume};

/// Each file of epochs costs two syncs, and after a failover thousands are behind at once. An idle
/// volume has nobody to spare, and writes them all.
const EPOCH_FILES_PER_INTERVAL: usize = 1024;

/// The files of offsets list every log, so they are rewritten only once an interval, however many
/// checkpoints there are.
pub(crate) async fn run(volume: Arc<Volume>) {
    let timers = volume.io().timers();
    let mut is_behind = false;
    loop {
        if !is_behind {
            timers.wait(volume.checkpointed(), Duration::MAX).await;
        }
        timers.sleep(volume.settings().checkpoint_interval).await;
        if volume.check_open().is_err() {
            return;
        }
        let exporting = Arc::clone(&volume);
        let export = volume.executors().bulk().spawn(async move {
            let (mut count, mut is_cut_short, yields) = (0, false, exporting.yield_requests());
            let appended = exporting.appended_bytes();
            for log in exporting.logs() {
                exporting.check_open()?;
                if !is_cut_short && !is_unused(&log) && export_epochs(&log) {
                    count += 1;
                    yield_now().await;
                    let is_busy = exporting.appended_bytes() > appended;
                    is_cut_short = (is_busy && count >= EPOCH_FILES_PER_INTERVAL)
                        || exporting.yield_requests() > yields;
                }
            }
            export_offsets(&exporting);
            Ok(is_cut_short)
        });
        // It fails only if the volume is closing.
        is_behind = export.await.unwrap_or(false);
    }
}

/// For a close: brings each log's file of epochs up to date, as quickly as it can.
pub(crate) async fn last_epochs(volume: Arc<Volume>) -> Result<()> {
    let mut logs = volume.logs();
    let are_many = |logs: &[_]| Syncs::for_closing(&volume, logs.len()) == Syncs::Shared;
    // Reading the files first pays only if enough may be behind to share their syncs.
    if are_many(&logs) {
        logs = filter_in_parallel(&volume, &logs, is_file_behind).await?;
    }
    if are_many(&logs)
        && let Ok((file_system, drafted)) = draft_together(&volume, &logs).await.inspect_err(warn)
    {
        filter_in_parallel(&volume, &drafted, rename_draft).await?;
        // If this fails, nothing shows which names are durable, so the close must not pass for clean.
        return file_system.sync().await;
    }
    filter_in_parallel(&volume, &logs, export_epochs)
        .await
        .map(drop)
}

/// For a close, after its checkpoint.
pub(crate) async fn last_offsets(volume: Arc<Volume>) -> Result<()> {
    let exporting = Arc::clone(&volume);
    let export = move || {
        export_offsets(&exporting);
        Ok(())
    };
    volume.io().blocking().call(export).await
}

/// Its first batch would outdate the file again, and a new topic may have thousands of such logs.
fn is_unused(log: &Partition) -> bool {
    let is_empty = log.state().meta().offsets.end == Offset::ZERO;
    is_empty && log.lock_files().is_none()
}

fn epochs_path(log: &Partition) -> PathBuf {
    log.dir().path().join(checkpoints::LEADER_EPOCHS)
}

/// Its epochs, unless it is offline or they are the `published` ones.
fn new_epochs(log: &Partition, published: Option<&Epochs>) -> Option<Epochs> {
    let state = log.state();
    let epochs = &state.meta().offsets.epochs;
    (state.check_online().is_ok() && published != Some(epochs)).then(|| epochs.clone())
}

/// Returns whether the file may have been behind.
fn export_epochs(log: &Arc<Partition>) -> bool {
    let mut published = log.lock_files();
    let Some(epochs) = new_epochs(log, published.as_ref()) else {
        return false;
    };
    let files = vec![(epochs_path(log), checkpoints::format_epochs(&epochs))];
    let written = checkpoints::publish(log.disk(), files)
        .and_then(|dirs| dirs.iter().try_for_each(|_| log.sync_dir()));
    *published = written.inspect_err(warn).ok().map(|()| epochs);
    true
}

fn is_file_behind(log: &Arc<Partition>) -> bool {
    let published = log.lock_files();
    new_epochs(log, published.as_ref()).is_some_and(|epochs| {
        let text = checkpoints::format_epochs(&epochs);
        published.is_some() || !checkpoints::holds(log.disk(), &epochs_path(log), &text)
    })
}

/// Writes the drafts of their files of epochs, with one sync. Returns the logs that have one.
async fn draft_together(
    volume: &Arc<Volume>,
    logs: &[Arc<Partition>],
) -> Result<(FileSystem, Vec<Arc<Partition>>)> {
    let draft = |log: &Arc<Partition>| {
        let text = checkpoints::format_epochs(&log.state().meta().offsets.epochs);
        let written = checkpoints::write_draft(log.disk(), &epochs_path(log), &text);
        written.inspect_err(warn).is_ok()
    };
    let file_system = FileSystem::open(volume).await?;
    let drafted = filter_in_parallel(volume, logs, draft).await?;
    file_system.sync().await?;
    Ok((file_system, drafted))
}

fn rename_draft(log: &Arc<Partition>) -> bool {
    let path = epochs_path(log);
    let renamed = log.disk().rename(&draft_of(&path), &path);
    renamed.inspect_err(warn).is_ok()
}

/// Each log's offsets, as Kafka's four files have them.
struct Offsets {
    start: Offset,
    high_watermark: Offset,
    recovery_point: Offset,
    clean_to: Offset,
}

impl Offsets {
    fn of(log: &Partition) -> Self {
        let state = log.state();
        let (bounds, synced) = (state.bounds(), state.ends().synced().offset());
        // No `.txnindex` has this abort yet, and Kafka rebuilds those from its recovery point on.
        let unindexed = state.producers().unsettled_aborts(Offset::ZERO).next();
        Self {
            start: bounds.start,
            high_watermark: bounds.high_watermark.min(synced),
            recovery_point: unindexed.map_or(synced, |abort| abort.marker_offset().min(synced)),
            clean_to: state.meta().compacted.clean_to,
        }
    }
}

fn export_offsets(volume: &Volume) {
    let logs = volume.logs();
    let offsets: Vec<_> = logs.iter().map(|log| Offsets::of(log)).collect();
    let file = |name, pick: fn(&Offsets) -> Option<Offset>| {
        let entries = logs.iter().zip(&offsets);
        let entries = entries.filter_map(|(log, offsets)| Some((log.name(), pick(offsets)?)));
        (
            volume.root().join(name),
            checkpoints::format_offsets(entries),
        )
    };
    let files = vec![
        file(checkpoints::HIGH_WATERMARKS, |it| Some(it.high_watermark)),
        file(checkpoints::RECOVERY_POINTS, |it| Some(it.recovery_point)),
        file(checkpoints::LOG_STARTS, |it| Some(it.start)),
        file(checkpoints::CLEAN_ENDS, |it| {
            Some(it.clean_to).filter(|&end| end > Offset::ZERO)
        }),
    ];
    let written = checkpoints::publish(volume.disk(), files)
        .and_then(|dirs| dirs.iter().try_for_each(|dir| volume.disk().sync_dir(dir)));
    written.unwrap_or_else(|error| warn(&error));
}

fn warn(error: &Error) {
    tracing::warn!(%error, "Kafka's checkpoints are stale");
}
