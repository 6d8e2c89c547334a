//! Opens a directory that has no state to go by: a new one, Kafka's, one that Kafka has used
//! since we did, or one of ours that lost its state.

use std::collections::BTreeMap;

use super::root::{KEPT_INFIX, is_ours};
use super::{Recovering, Recovery};
use crate::error::{Error, Result};
use crate::ids::{DiskId, LogId, PartitionName};
use crate::log::meta::{LogMeta, Loss, Quarantine};
use crate::log::segment::{Listing, log_path};
use crate::recovery::adopt::Adopter;
use crate::recovery::aside::{note_aside_files, set_aside};
use crate::recovery::handover::erase_traces;
use crate::recovery::indexes::store_indexes;
use crate::recovery::kafka_swaps::kafka_swaps;
use crate::recovery::remove::remove_indexes;
use crate::recovery::report::Finding;
use crate::recovery::trim::needs_trim;
use crate::volume::manifest::{State, VolumeMeta};

/// Carries over what Kafka cannot know. The id is not, as Kafka may have re-created the topic.
fn inherit(record: &mut LogMeta, earlier: &LogMeta) {
    record.config = earlier.config;
    record.loss = record.loss.max(earlier.loss);
    if record.outline.end < earlier.outline.end {
        record.note_loss(Loss::Worse);
    }
}

impl Recovery<'_> {
    /// Takes over the partition directories of a root whose state is missing or `outdated`.
    pub(super) fn adopt_logs(
        &mut self,
        outdated: Option<&State>,
        rng: &mut fastrand::Rng,
    ) -> Result<VolumeMeta> {
        let ours: Vec<String> = self
            .names(false)
            .filter(|name| outdated.is_none() && is_ours(name))
            .map(str::to_owned)
            .collect();
        let partitions: Vec<PartitionName> = self.names(true).flat_map(str::parse).collect();
        if partitions.len() > self.settings.max_logs {
            return Err(Error::TooManyLogs {
                limit: self.settings.max_logs,
            });
        }
        let mut engine = match outdated {
            // A directory of a doomed name may be Kafka's by now.
            Some(state) => VolumeMeta {
                doomed: Vec::new(),
                ..state.engine.clone()
            },
            None => VolumeMeta::new(DiskId::new(rng.u128(..))),
        };
        let mut earlier: BTreeMap<_, _> = (outdated.iter())
            .flat_map(|state| state.logs.values())
            .map(|log| (&log.name, log))
            .collect();
        let adopter = Adopter::new(self.disk, self.root, self.settings, self.report)?;
        for name in partitions {
            let dir = self.root.join(name.to_string());
            let mut record = adopter.adopt(&dir, LogId::new(rng.u128(..)), name, self.report)?;
            record.generation = engine.next_generation();
            if let Some(earlier) = earlier.remove(&record.name) {
                inherit(&mut record, earlier);
            }
            if !ours.is_empty() {
                (record.quarantine, record.cutting) = (Some(Quarantine::StateLost), false);
            }
            self.logs.push(Recovering::new(self.root, record));
        }

        for name in earlier.into_keys().cloned() {
            self.report.push(Finding::RemovedByKafka { name });
        }

        // Only now is it certain that nothing here has to be refused.
        if outdated.is_none() {
            // After a crash they would seem to outdate the state that is about to be written.
            erase_traces(self.disk, self.root, &self.entries)?;
        }
        for name in ours.iter().filter(|name| !name.contains(KEPT_INFIX)) {
            self.keep_copy(name, &engine.disk_id.to_string())?;
        }
        for log in &mut self.logs {
            log.offline = log.check_quarantine(self.root).err();
            let swaps = kafka_swaps(self.disk, &log.dir)?;
            if !swaps.is_empty() {
                swaps.remove(self.disk)?;
                self.disk.sync_dir(&log.dir)?;
                swaps.rename(self.disk)?;
            }
            let listing = Listing::of(self.disk, &log.dir)?;
            // Kafka acknowledges what it has not synced.
            listing
                .logs
                .keys()
                .for_each(|&base| log.unsynced.file(log_path(&log.dir, base)));
            log.unsynced.dir(&log.dir);
            if log.offline.is_none() {
                self.report.push(Finding::Adopted {
                    name: log.record.name.clone(),
                });
                note_aside_files(self.disk, &log.dir, &listing, &mut log.record);
                if log.record.cutting {
                    set_aside(self.disk, &log.dir, &listing, &log.record)?;
                }
                remove_indexes(self.disk, &log.dir, log.record.active.base)?;
                store_indexes(self.disk, &log.dir, &mut log.record, &mut log.unsynced);
                log.needs_trim = needs_trim(&log.record, &listing);
            }
        }
        self.disk.sync_ancestors(self.root)?;
        Ok(engine)
    }

    /// Gives back the ids that were lost with the manifest, where the caller knows them.
    pub(super) fn restore_replicas(&mut self) -> Result<()> {
        for (name, &id) in &self.settings.restored_replicas {
            for Recovering { record, .. } in &mut self.logs {
                if record.name != *name && record.id == id {
                    return Err(Error::IdInUse { id });
                }
                if record.name == *name && record.quarantine == Some(Quarantine::StateLost) {
                    (record.id, record.replicated) = (id, true);
                }
            }
        }
        Ok(())
    }

    fn names(&self, of_dirs: bool) -> impl Iterator<Item = &str> {
        let entries = self
            .entries
            .iter()
            .filter(move |entry| entry.is_dir == of_dirs);
        entries.filter_map(|entry| entry.name.to_str())
    }
}
