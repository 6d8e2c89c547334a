//! Keeps Kafka's text checkpoints up to date. Nothing of ours rests on them, so they come after
//! the work that does, and only the failed sync of a log's directory stops anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::side_files::sync_dirs;
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::ids::{Offset, PartitionName};
use crate::kafka_files;
use crate::log::{LogCore, Shared};

/// Each file costs a creation, a rename and two syncs, while direct syncs wait.
const SLICE_LOGS: usize = 16;

#[derive(Default)]
pub(super) struct Publisher {
    /// The logs whose epochs have changed.
    stale: BTreeMap<PartitionName, Arc<LogCore>>,
    due: Option<Duration>,
}

impl Publisher {
    /// Notes that a checkpoint has covered `logs`. The files of offsets list every log, so they
    /// are rewritten only once an interval, however many checkpoints there are.
    pub fn note(&mut self, shared: &Shared, logs: &[Arc<LogCore>], now: Duration) {
        let stale = logs.iter().filter(|log| unpublished_epochs(log).is_some());
        self.stale
            .extend(stale.map(|log| (log.name.clone(), Arc::clone(log))));
        self.due
            .get_or_insert(now.saturating_add(shared.settings.checkpoint_interval));
    }

    pub fn due(&self) -> Option<Duration> {
        self.due
    }

    pub fn is_due(&self, shared: &Shared, now: Duration) -> bool {
        self.due
            .is_some_and(|due| due <= now || shared.is_closing())
    }

    /// Writes the epochs of a few logs, or when those are done, the offsets of all.
    pub fn publish_slice(&mut self, shared: &Shared) {
        if self.stale.is_empty() {
            self.due = None;
            return publish_offsets(shared);
        }
        let logs = std::iter::from_fn(|| self.stale.pop_first()).take(SLICE_LOGS);
        let stale: Vec<_> = logs
            .filter_map(|(_, log)| Some((unpublished_epochs(&log)?, log)))
            .collect();
        let files = stale.iter().map(|(epochs, log)| {
            (
                log.dir.join(kafka_files::LEADER_EPOCHS),
                kafka_files::format_epochs(epochs),
            )
        });
        let published = kafka_files::publish(&shared.disk, files.collect()).and_then(|dirs| {
            let logs = stale.iter().map(|(_, log)| log);
            let changed: Vec<_> = logs.filter(|log| dirs.contains(&log.dir)).collect();
            sync_dirs(shared, &changed)
                .into_iter()
                .collect::<Result<()>>()
        });
        if published.inspect_err(warn).is_ok() {
            for (epochs, log) in stale {
                log.state().published_epochs = Some(epochs);
            }
        }
    }
}

fn unpublished_epochs(log: &LogCore) -> Option<Epochs> {
    let state = log.state();
    let epochs = &state.record.outline.epochs;
    (state.offline.is_none() && state.published_epochs.as_ref() != Some(epochs))
        .then(|| epochs.clone())
}

/// Each log's offsets, as Kafka's three files have them.
struct Offsets {
    start: Offset,
    high_watermark: Offset,
    recovery_point: Offset,
}

impl Offsets {
    fn of(log: &LogCore) -> Self {
        let state = log.state();
        let (bounds, synced) = (state.bounds(), state.synced.offset);
        // No `.txnindex` has this abort yet, and Kafka rebuilds those from its recovery point on.
        let unindexed = state.producers.unsettled_aborts(Offset::ZERO).next();
        Self {
            start: bounds.start,
            high_watermark: bounds.high_watermark.min(synced),
            recovery_point: unindexed.map_or(synced, |abort| abort.marker_offset().min(synced)),
        }
    }
}

fn publish_offsets(shared: &Shared) {
    let logs = shared.all_logs();
    let offsets: Vec<_> = logs.iter().map(|log| Offsets::of(log)).collect();
    let file = |name, pick: fn(&Offsets) -> Offset| {
        let names = logs.iter().map(|log| &log.name);
        let entries = names.zip(offsets.iter().map(pick));
        (shared.root.join(name), kafka_files::format_offsets(entries))
    };
    let mut files = vec![
        file(kafka_files::HIGH_WATERMARKS, |log| log.high_watermark),
        file(kafka_files::RECOVERY_POINTS, |log| log.recovery_point),
        file(kafka_files::LOG_STARTS, |log| log.start),
    ];
    let clean_ends = logs.iter().filter_map(|log| {
        let clean_to = log.state().record.compacted.clean_to;
        (clean_to > Offset::ZERO).then_some((&log.name, clean_to))
    });
    let path = shared.root.join(kafka_files::CLEAN_ENDS);
    files.push((path, kafka_files::format_offsets(clean_ends)));
    let published = kafka_files::publish(&shared.disk, files)
        .and_then(|dirs| dirs.iter().try_for_each(|dir| shared.disk.sync_dir(dir)));
    published.unwrap_or_else(|error| warn(&error));
}

fn warn(error: &Error) {
    tracing::warn!(%error, "Kafka's checkpoints are stale");
}
