//! Opens a directory that has no valid state: a new one, Kafka's, or one of ours that lost it.

use super::root::{KEPT_INFIX, OUR_PREFIX};
use super::{Recovering, Recovery};
use crate::error::{Error, Result};
use crate::ids::{DiskId, LogId, PartitionName};
use crate::recovery::adopt::Adopter;
use crate::recovery::replay::store_indexes;
use crate::recovery::report::Finding;
use crate::recovery::trim::{needs_trim, remove_indexes, set_aside};
use crate::segment::{Listing, log_path};
use crate::state::{EngineRecord, Quarantine};

impl Recovery<'_> {
    /// Takes over the partition directories of a root that has no valid state.
    pub(super) fn adopt_logs(&mut self, rng: &mut fastrand::Rng) -> Result<EngineRecord> {
        let is_ours = |name: &&str| name.starts_with(OUR_PREFIX) && !name.ends_with(".tmp");
        let ours: Vec<String> = self
            .names(false)
            .filter(is_ours)
            .map(str::to_owned)
            .collect();
        let partitions: Vec<PartitionName> = self.names(true).flat_map(str::parse).collect();
        if partitions.len() > self.settings.max_logs {
            return Err(Error::TooManyLogs {
                limit: self.settings.max_logs,
            });
        }
        let mut engine = EngineRecord::new(DiskId::new(rng.u128(..)));
        let adopter = Adopter::new(self.disk, self.root, self.settings, self.report)?;
        for name in partitions {
            let dir = self.root.join(name.to_string());
            let mut record = adopter.adopt(&dir, LogId::new(rng.u128(..)), name, self.report)?;
            record.generation = engine.next_generation();
            if !ours.is_empty() {
                (record.quarantine, record.cutting) = (Some(Quarantine::StateLost), false);
            }
            self.logs.push(Recovering::new(self.root, record));
        }

        // Only now is it certain that nothing here has to be refused.
        for name in ours.iter().filter(|name| !name.contains(KEPT_INFIX)) {
            self.keep_copy(name, &engine.disk_id.to_string())?;
        }
        for log in &mut self.logs {
            log.offline = log.check_quarantine(self.root).err();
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
                if log.record.loss.is_some() {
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

    fn names(&self, of_dirs: bool) -> impl Iterator<Item = &str> {
        let entries = self
            .entries
            .iter()
            .filter(move |entry| entry.is_dir == of_dirs);
        entries.filter_map(|entry| entry.name.to_str())
    }
}
