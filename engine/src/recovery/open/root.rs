//! The files at the root of a directory that is being opened.

use std::collections::BTreeSet;

use super::Recovery;
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::format::journal::{JOURNAL_FILE, Ring};
use crate::fs::{Access, if_present};
use crate::kafka::checkpoints;
use crate::recovery::handover::erase_traces;
use crate::recovery::remove::remove_log_dir;
use crate::recovery::report::Finding;
use crate::volume::journal::{self, SAVED_PREFIX};
use crate::volume::manifest::VolumeMeta;

const OUR_PREFIX: &str = "strandline.";
pub(super) const KEPT_INFIX: &str = ".kept-";

/// Whether a root that holds a file of this name has had a state. A draft may come before that.
pub(crate) fn is_ours(name: &str) -> bool {
    name.starts_with(OUR_PREFIX) && !name.ends_with(".tmp")
}

impl Recovery<'_> {
    /// Finishes deletions, removes what is spent, and reports strangers.
    pub(super) fn tidy_root(&mut self, engine: &mut VolumeMeta) -> Result<()> {
        let doomed = std::mem::take(&mut engine.doomed);
        for name in doomed.iter().cloned() {
            match remove_log_dir(self.disk, &self.root.join(name.to_string())) {
                Ok(()) => self.report.push(Finding::DeletionFinished { name }),
                Err(_) => engine.doomed.push(name),
            }
        }
        let records = self.logs.iter().map(|log| &log.record);
        let saved: BTreeSet<_> = (records
            .clone()
            .filter(|record| record.saved_entries.is_some()))
        .map(|record| journal::saved_path(self.root, record.generation))
        .collect();
        let known: BTreeSet<_> = records
            .map(|record| &record.name)
            .chain(&doomed)
            .map(ToString::to_string)
            .collect();
        for entry in &self.entries {
            let (name, path) = (entry.name.to_string_lossy(), self.root.join(&entry.name));
            let is_spent = name
                .strip_prefix(SAVED_PREFIX)
                .is_some_and(|rest| !rest.contains(KEPT_INFIX));
            if is_spent && !saved.contains(&path) {
                self.disk.remove_file(&path)?;
            } else if !(known.contains(&*name)
                || name.starts_with(OUR_PREFIX)
                || checkpoints::is_kafkas(&name))
            {
                self.report.push(Finding::Stranger { path });
            }
        }
        erase_traces(self.disk, self.root, &self.entries)?;
        self.disk.sync_dir(self.root)
    }

    /// Starts a new lap, past any sector that the last run can have written.
    pub(super) fn prepare_journal(&self, engine: &mut VolumeMeta) -> Result<()> {
        let old = engine.ring();
        if self.settings.durability == Durability::PageCache {
            return Ok(());
        }
        let mut ring = Ring::within(engine.disk_id, self.settings.journal_bytes);
        let file = self.entries.iter().find(|entry| entry.name == JOURNAL_FILE);
        let is_usable = old.sectors() > 0 && file.is_some_and(|file| file.len == old.bytes());
        if !is_usable || ring.sectors() != old.sectors() {
            match journal::format(self.disk, self.root, ring) {
                Err(Error::NoSpace { .. }) if is_usable => ring = old,
                formatted => formatted?,
            }
        }
        engine.journal_tail = ring.lap_after(engine.journal_tail + old.sectors());
        engine.journal_sectors = ring.sectors();
        Ok(())
    }

    /// Keeps a copy of a file of ours that cannot be used, for whoever investigates.
    pub(super) fn keep_copy(&self, name: &str, tag: &str) -> Result<()> {
        let path = self.root.join(name);
        let Some(file) = if_present(self.disk.open(&path, Access::Read))? else {
            return Ok(());
        };
        let kept = self.root.join(format!("{name}{KEPT_INFIX}{tag}"));
        self.disk
            .replace(&kept, |copy| copy.rescue_from(&file, 0..file.len()?))?;
        self.disk.sync_dir(self.root)
    }
}
