//! Builds the metadata of partition directories that have none, by reading every byte.

use std::collections::BTreeMap;
use std::path::Path;

use super::checkpoints::{self, Checkpoint};
use super::swaps::unfinished_swaps;
use crate::config::Settings;
use crate::epochs::Epochs;
use crate::error::{Damage, Result};
use crate::fs::{Disk, RenamePlan};
use crate::ids::{LogId, Offset, PartitionName};
use crate::log::meta::{LogMeta, LogOffsets, Loss, Quarantine, RecoverySource, extend};
use crate::log::segment::{Listing, index_path, log_path, time_index_path};
use crate::report::{Finding, Report};

/// The plan for one partition directory.
pub(crate) struct Adoption {
    pub meta: LogMeta,
    /// The bad batch that the log is quarantined for. `meta` ends there.
    pub damage: Option<Damage>,
    pub report: Report,
    swaps: RenamePlan,
}

impl Adoption {
    /// The files as they will be once Kafka's swaps are finished.
    pub fn view(&self, disk: &Disk) -> Disk {
        self.swaps.preview(disk)
    }

    /// Clears up after Kafka. The caller syncs `dir` afterwards.
    pub fn apply(&self, disk: &Disk, dir: &Path) -> Result<()> {
        if !self.swaps.is_empty() {
            self.swaps.remove(disk)?;
            disk.sync_dir(dir)?;
            self.swaps.rename(disk)?;
        }
        if self.meta.quarantine.is_none() {
            // Kafka's indexes of the segment that we go on to write would fall behind, and Kafka
            // would take the segment for older than it is.
            disk.remove_file(&time_index_path(dir, self.meta.active.base))?;
            disk.remove_file(&index_path(dir, self.meta.active.base))?;
        }
        Ok(())
    }
}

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

    /// Where Kafka's checkpoint has the log start.
    pub fn log_start(&self, name: &PartitionName) -> Offset {
        self.log_starts.get(name).copied().unwrap_or_default()
    }

    /// Reads one partition directory as it will be after Kafka's swaps, and changes nothing.
    pub fn plan(&self, dir: &Path, id: LogId, name: &PartitionName) -> Result<Adoption> {
        let (swaps, mut report) = (unfinished_swaps(self.disk, dir)?, Report::default());
        let (meta, damage) = self.read(&swaps.preview(self.disk), dir, id, name, &mut report)?;
        Ok(Adoption {
            meta,
            damage,
            report,
            swaps,
        })
    }

    fn read(
        &self,
        disk: &Disk,
        dir: &Path,
        id: LogId,
        name: &PartitionName,
        report: &mut Report,
    ) -> Result<(LogMeta, Option<Damage>)> {
        let listing = Listing::of(disk, dir)?;
        let first_base = listing.logs.keys().next().copied().unwrap_or_default();
        let mut meta = LogMeta::empty(id, name.clone(), self.settings.adopted_config, first_base);
        meta.replicated = self.settings.adopted_as_replicas;
        if let Some(at) = extend(disk, dir, &listing, &mut meta, RecoverySource::Kafka)? {
            let flushed = self.recovery_points.get(name).copied().unwrap_or_default();
            let is_last = listing.above(meta.active.base).next().is_none();
            if is_last && meta.offsets.end >= flushed && !at.is_unreadable() {
                let dropped_bytes = listing.bytes_past(&meta.active);
                report.push(Finding::TornTail {
                    name: name.clone(),
                    at,
                    dropped_bytes,
                });
                meta.note_loss(Loss::Torn);
                meta.is_truncating = true;
            } else {
                let segment = listing
                    .logs
                    .keys()
                    .find(|&&base| log_path(dir, base) == at.path);
                let segment = segment.copied().unwrap_or(meta.active.base);
                meta.quarantine = Some(Quarantine::Adoption {
                    segment,
                    position: at.position,
                });
                return Ok((meta, Some(at)));
            }
        }

        let path = dir.join(checkpoints::LEADER_EPOCHS);
        let mut epochs = believe(checkpoints::read_epochs(self.disk, &path)?, &path, report);
        epochs.keep_while(|_, start| start <= meta.offsets.end);
        if agrees_with_batches(&epochs, &meta.offsets) {
            meta.offsets.epochs = epochs;
        }
        match self.log_starts.get(name) {
            // A number without a checksum is no reason to drop every record.
            Some(&start) if start > meta.offsets.end => report.push(Finding::CheckpointIgnored {
                path: dir.with_file_name(checkpoints::LOG_STARTS),
            }),
            Some(&start) if start > first_base => drop(meta.raise_start(start, start)),
            _ => {}
        }
        let LogOffsets { start, end, .. } = meta.offsets;
        let checkpointed = self.high_watermarks.get(name).copied().unwrap_or_default();
        meta.high_watermark = checkpointed.clamp(start, end);
        Ok((meta, None))
    }
}

/// Kafka's checkpoint also knows the epochs that left no batch, but has no checksum. It is
/// believed if it gives every batch the epoch that the batch itself has.
fn agrees_with_batches(checkpoint: &Epochs, offsets: &LogOffsets) -> bool {
    let changes = checkpoint.iter().chain(offsets.epochs.iter());
    changes
        .map(|(_, start)| offsets.skip_gap(start.max(offsets.start)))
        .filter(|&offset| offset < offsets.end)
        .all(|offset| checkpoint.at(offset) == offsets.epochs.at(offset))
}
