//! Builds records for partition directories that have none, by reading every byte.

use std::collections::BTreeMap;
use std::path::Path;

use super::extend::{Witness, extend};
use super::kafka_swaps::kafka_swaps;
use super::report::{Finding, Report};
use crate::config::Settings;
use crate::epochs::Epochs;
use crate::error::Result;
use crate::fs::Disk;
use crate::ids::{LogId, Offset, PartitionName};
use crate::kafka::checkpoints::{self, Checkpoint};
use crate::log::meta::{LogMeta, Loss, Outline, Quarantine};
use crate::log::segment::{Listing, log_path};

/// What Kafka's checkpoints say of a whole directory.
pub(crate) struct Adopter<'a> {
    disk: &'a Disk,
    settings: &'a Settings,
    log_starts: BTreeMap<PartitionName, Offset>,
    high_watermarks: BTreeMap<PartitionName, Offset>,
    recovery_points: BTreeMap<PartitionName, Offset>,
}

fn believe<T: Default>(checkpoint: Checkpoint<T>, path: &Path, report: &mut Report) -> T {
    match checkpoint {
        Checkpoint::Read(contents) => return contents,
        Checkpoint::Malformed => report.push(Finding::CheckpointIgnored {
            path: path.to_owned(),
        }),
        Checkpoint::Missing => {}
    }
    T::default()
}

impl<'a> Adopter<'a> {
    pub fn new(
        disk: &'a Disk,
        root: &Path,
        settings: &'a Settings,
        report: &mut Report,
    ) -> Result<Self> {
        let mut offsets = |name| {
            let path = root.join(name);
            checkpoints::read_offsets(disk, &path).map(|read| believe(read, &path, report))
        };
        Ok(Self {
            disk,
            settings,
            log_starts: offsets(checkpoints::LOG_STARTS)?,
            high_watermarks: offsets(checkpoints::HIGH_WATERMARKS)?,
            recovery_points: offsets(checkpoints::RECOVERY_POINTS)?,
        })
    }

    /// Reads one partition directory as it will be after Kafka's swaps, and changes nothing.
    pub fn adopt(
        &self,
        dir: &Path,
        id: LogId,
        name: PartitionName,
        report: &mut Report,
    ) -> Result<LogMeta> {
        let disk = &kafka_swaps(self.disk, dir)?.preview(self.disk);
        let listing = Listing::of(disk, dir)?;
        let first_base = listing.logs.keys().next().copied().unwrap_or_default();
        let mut record = LogMeta::empty(id, name.clone(), self.settings.adopted_config, first_base);
        record.replicated = self.settings.adopted_as_replicas;
        if let Some(at) = extend(disk, dir, &listing, &mut record, Witness::Kafka)? {
            let flushed = self.recovery_points.get(&name).copied().unwrap_or_default();
            let is_last = listing.above(record.active.base).next().is_none();
            if is_last && record.outline.end >= flushed && !at.is_unreadable() {
                let dropped_bytes = listing.bytes_past(&record.active);
                report.push(Finding::TornTail {
                    name: name.clone(),
                    at,
                    dropped_bytes,
                });
                record.note_loss(Loss::Torn);
                record.cutting = true;
            } else {
                let segment = listing
                    .logs
                    .keys()
                    .find(|&&base| log_path(dir, base) == at.path);
                let segment = segment.copied().unwrap_or(record.active.base);
                record.quarantine = Some(Quarantine::Adoption {
                    segment,
                    position: at.position,
                });
                return Ok(record);
            }
        }

        let path = dir.join(checkpoints::LEADER_EPOCHS);
        let mut epochs = believe(checkpoints::read_epochs(self.disk, &path)?, &path, report);
        epochs.keep_while(|_, start| start <= record.outline.end);
        if agrees_with_batches(&epochs, &record.outline) {
            record.outline.epochs = epochs;
        }
        match self.log_starts.get(&name) {
            // A number without a checksum is no reason to drop every record.
            Some(&start) if start > record.outline.end => report.push(Finding::CheckpointIgnored {
                path: dir.with_file_name(checkpoints::LOG_STARTS),
            }),
            Some(&start) if start > first_base => drop(record.raise_start(start, start)),
            _ => {}
        }
        let Outline { start, end, .. } = record.outline;
        let checkpointed = self.high_watermarks.get(&name).copied().unwrap_or_default();
        record.high_watermark = checkpointed.clamp(start, end);
        Ok(record)
    }
}

/// Kafka's checkpoint also knows the epochs that left no batch, but has no checksum. It is
/// believed if it gives every batch the epoch that the batch itself has.
fn agrees_with_batches(checkpoint: &Epochs, outline: &Outline) -> bool {
    let changes = checkpoint.iter().chain(outline.epochs.iter());
    changes
        .map(|(_, start)| outline.skip_gap(start.max(outline.start)))
        .filter(|&offset| offset < outline.end)
        .all(|offset| checkpoint.at(offset) == outline.epochs.at(offset))
}
