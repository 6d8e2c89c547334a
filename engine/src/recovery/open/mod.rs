//! The order in which a whole directory is recovered.

mod root;
mod take_over;

use std::path::{Path, PathBuf};

pub(crate) use self::root::is_ours;
use super::aside::note_aside_files;
use super::extend::Witness;
use super::handover::is_outdated;
use super::replay::{Unsynced, recover};
use super::report::{Finding, Report};
use super::trim::{Shorten, needs_trim, trim};
use crate::config::{Durability, Settings};
use crate::error::{Error, Result};
use crate::format::journal::{Entry, JOURNAL_FILE};
use crate::fs::{DirEntry, Disk};
use crate::log::meta::{LogMeta, Loss, Quarantine};
use crate::log::segment::log_path;
use crate::volume::journal;
use crate::volume::manifest::{Found, ManifestFile, State, VolumeMeta};

/// A directory that is checkpointed, marked as running, and ready to be served.
pub(crate) struct Opened {
    pub manifest: ManifestFile,
    /// Each log, with the reason if it is offline.
    pub logs: Vec<(LogMeta, Option<Error>)>,
}

/// Recovers `root`, which the caller has locked.
pub(crate) fn open(
    disk: &Disk,
    root: &Path,
    settings: &Settings,
    rng: &mut fastrand::Rng,
    report: &mut Report,
) -> Result<Opened> {
    let entries = disk.list(root)?;
    let found = Found::read(disk, root)?;
    found.secure(disk, root)?;
    let mut recovery = Recovery {
        disk,
        root,
        settings,
        entries,
        report,
        logs: Vec::new(),
    };
    let engine = match found.state() {
        Some(state) if !is_outdated(state, root, &recovery.entries)? => {
            recovery.recover_logs(&found, state)?
        }
        outdated => recovery.adopt_logs(outdated, rng)?,
    };
    recovery.restore_replicas()?;
    recovery.sync_logs()?;

    // From here on the journal holds nothing that is needed, and every loss has its note.
    let logs = recovery
        .logs
        .iter()
        .map(|log| (log.record.id, log.record.clone()))
        .collect();
    let state = State {
        engine: VolumeMeta {
            running: None,
            ..engine
        },
        logs,
    };
    let mut manifest = ManifestFile::establish(disk, root, &found, &state)?;

    recovery.trim_logs()?;
    recovery.tidy_root(&mut manifest.engine)?;
    recovery.prepare_journal(&mut manifest.engine)?;
    recovery
        .logs
        .iter()
        .for_each(|log| manifest.stage(&log.record));
    manifest.engine.running = Some(settings.durability);
    manifest.commit()?;

    for Recovering {
        record, offline, ..
    } in &recovery.logs
    {
        if let Some(reason) = offline.clone() {
            recovery.report.push(Finding::Offline {
                name: record.name.clone(),
                reason,
            });
        }
    }
    let logs = recovery
        .logs
        .into_iter()
        .map(|log| (log.record, log.offline))
        .collect();
    Ok(Opened { manifest, logs })
}

struct Recovery<'a> {
    disk: &'a Disk,
    root: &'a Path,
    settings: &'a Settings,
    /// What the root held before anything was changed.
    entries: Vec<DirEntry>,
    report: &'a mut Report,
    logs: Vec<Recovering>,
}

struct Recovering {
    dir: PathBuf,
    record: LogMeta,
    /// The record to fall back on if the new one cannot be synced, and its journal entries.
    fallback: Option<(LogMeta, Vec<Entry>)>,
    unsynced: Unsynced,
    needs_trim: bool,
    offline: Option<Error>,
}

impl Recovering {
    fn new(root: &Path, record: LogMeta) -> Self {
        let dir = root.join(record.name.to_string());
        let (fallback, unsynced, needs_trim, offline) = Default::default();
        Self {
            dir,
            record,
            fallback,
            unsynced,
            needs_trim,
            offline,
        }
    }

    /// Takes the log offline as it was found, and keeps its journal entries for another try.
    fn give_up(&mut self, disk: &Disk, root: &Path, reason: Error) -> Result<()> {
        let Some((record, entries)) = self
            .fallback
            .take()
            .filter(|_| !reason.is_out_of_descriptors())
        else {
            return Err(reason);
        };
        self.record = record;
        if self.record.saved_entries.is_none() {
            self.record.saved_entries = Some(journal::save(disk, root, &entries)?);
        }
        (self.unsynced, self.needs_trim, self.offline) = (Unsynced::default(), false, Some(reason));
        Ok(())
    }

    fn check_quarantine(&self, root: &Path) -> Result<()> {
        let quarantine = self.record.quarantine;
        quarantine.map_or(Ok(()), |cause| Err(cause.damage(root, &self.dir).into()))
    }
}

impl Recovery<'_> {
    fn recover_logs(&mut self, found: &Found, state: &State) -> Result<VolumeMeta> {
        let engine = &state.engine;
        for damage in &found.damage {
            self.report.push(Finding::StateCopyRebuilt(damage.clone()));
        }
        if engine.running.is_some() {
            self.report.push(Finding::UncleanStop);
        }
        let mut journal = self.read_journal(engine)?;
        for record in state.logs.values() {
            let mut log = Recovering::new(self.root, record.clone());
            if engine.running == Some(Durability::PageCache) {
                log.record.note_loss(Loss::Worse);
            }
            if let Some(damage) = &journal.damage {
                log.record
                    .quarantine
                    .get_or_insert(Quarantine::Journal(damage.position));
            }
            let entries = journal
                .entries
                .remove(&record.generation)
                .unwrap_or_default();
            log.fallback = Some((log.record.clone(), entries.clone()));
            if let Err(reason) = self.recover_log(&mut log, engine.running.and(Some(entries))) {
                log.give_up(self.disk, self.root, reason)?;
            }
            self.logs.push(log);
        }
        if journal.damage.is_some() {
            // Copied, not renamed: until the state changes, the next open must find the same.
            self.keep_copy(JOURNAL_FILE, &format!("{:x}", engine.journal_tail))?;
            return Ok(VolumeMeta {
                journal_sectors: 0,
                ..engine.clone()
            });
        }
        Ok(engine.clone())
    }

    fn read_journal(&mut self, engine: &VolumeMeta) -> Result<journal::Contents> {
        if engine.running != Some(Durability::Fsync) {
            return Ok(journal::Contents::default());
        }
        let ring = engine.ring();
        let contents = journal::read(self.disk, self.root, ring, engine.journal_tail, None)?;
        if contents.rounds > 0 {
            self.report.push(Finding::JournalReplayed {
                rounds: contents.rounds,
            });
        }
        if contents.torn {
            self.report.push(Finding::TornRoundDropped);
        }
        Ok(contents)
    }

    fn recover_log(&mut self, log: &mut Recovering, mut entries: Option<Vec<Entry>>) -> Result<()> {
        log.check_quarantine(self.root)?;
        let mut record = log.record.clone();
        if let Some(crc) = record.saved_entries.take() {
            entries = Some(journal::load_saved(
                self.disk,
                self.root,
                record.generation,
                crc,
            )?);
        }
        let witness = entries
            .as_deref()
            .map_or(Witness::Batches, Witness::Journal);
        let (record, listing) = recover(
            self.disk,
            &log.dir,
            record,
            witness,
            &mut log.unsynced,
            self.report,
        )?;
        (log.needs_trim, log.record) = (needs_trim(&record, &listing), record);
        note_aside_files(self.disk, &log.dir, &listing, &mut log.record);
        Ok(())
    }

    /// Syncs the files of all logs together.
    fn sync_logs(&mut self) -> Result<()> {
        let files = self
            .logs
            .iter()
            .flat_map(|log| log.unsynced.open(self.disk));
        let mut results = self.disk.sync_each(files).into_iter();
        for log in &mut self.logs {
            let own: Vec<_> = results
                .by_ref()
                .take(std::mem::take(&mut log.unsynced).len())
                .collect();
            if let Some(reason) = own.into_iter().find_map(Result::err) {
                log.give_up(self.disk, self.root, reason)?;
            }
        }
        // A missing partition directory may have been created.
        self.disk.sync_dir(self.root)
    }

    fn trim_logs(&mut self) -> Result<()> {
        for log in self.logs.iter_mut().filter(|log| log.needs_trim) {
            log.fallback = Some((log.record.clone(), Vec::new()));
            match trim(self.disk, &log.dir, &mut log.record, Shorten::InPlace) {
                Ok(()) => {
                    log.unsynced
                        .file(log_path(&log.dir, log.record.active.base));
                    log.unsynced.dir(&log.dir);
                    log.record.cutting = false;
                }
                Err(reason) => log.give_up(self.disk, self.root, reason)?,
            }
        }
        self.sync_logs()
    }
}
