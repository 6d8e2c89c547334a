//! Keeps Kafka's text checkpoints up to date. Nothing of ours rests on them, so they are written in
//! the background, and only the failed sync of a log's directory stops anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoints;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::task::yield_now;
use crate::volume::{Partition, Volume};

/// The files of offsets list every log, so they are rewritten only once an interval, however many
/// checkpoints there are.
pub(crate) async fn run(volume: Arc<Volume>) {
    let timers = volume.io().timers();
    loop {
        timers.wait(volume.checkpointed(), Duration::MAX).await;
        timers.sleep(volume.settings().checkpoint_interval).await;
        if volume.check_open().is_err() {
            return;
        }
        let exporting = Arc::clone(&volume);
        let export = volume.executors().bulk().spawn(async move {
            for log in exporting.logs() {
                exporting.check_open()?;
                if export_epochs(&log) {
                    yield_now().await;
                }
            }
            export_offsets(&exporting);
            Ok(())
        });
        // It fails only if the volume is closing.
        let _ = export.await;
    }
}

/// Brings all the files up to date, as quickly as it can.
pub(crate) async fn last(volume: Arc<Volume>) -> Result<()> {
    let (pool, mut writing) = (volume.io().blocking(), VecDeque::new());
    for log in volume.logs() {
        writing.push_back(pool.call(move || Ok(export_epochs(&log))));
        if let Some(oldest) = (writing.len() >= volume.width())
            .then(|| writing.pop_front())
            .flatten()
        {
            oldest.await?;
        }
    }
    for written in writing {
        written.await?;
    }
    let exporting = Arc::clone(&volume);
    pool.spawn(async move {
        export_offsets(&exporting);
        Ok(())
    })
    .await
}

/// Returns whether the file may have been behind.
fn export_epochs(log: &Arc<Partition>) -> bool {
    let mut published = log.lock_files();
    let state = log.state();
    let epochs = state.meta().offsets.epochs.clone();
    if state.check_online().is_err() || published.as_ref() == Some(&epochs) {
        return false;
    }
    drop(state);
    let path = log.dir().path().join(checkpoints::LEADER_EPOCHS);
    let files = vec![(path, checkpoints::format_epochs(&epochs))];
    let written = checkpoints::publish(log.disk(), files)
        .and_then(|dirs| dirs.iter().try_for_each(|_| log.sync_dir()));
    *published = written.inspect_err(warn).ok().map(|()| epochs);
    true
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
