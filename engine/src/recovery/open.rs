//! The order in which a whole directory is recovered.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::adopt::Adopter;
use super::extend::Witness;
use super::replay::{Unsynced, recover, store_indexes};
use super::report::{Finding, Report};
use super::trim::{Shorten, needs_trim, remove_indexes, remove_log_dir, set_aside, trim};
use crate::config::{Durability, Settings};
use crate::disk::{Access, DirEntry, Disk, if_present};
use crate::error::{Error, Result};
use crate::ids::{DiskId, LogId, PartitionName};
use crate::journal::{self, Entry, JOURNAL_FILE, Ring, SAVED_PREFIX};
use crate::kafka_files;
use crate::segment::{Listing, log_path};
use crate::state::{EngineRecord, Found, LogRecord, Loss, Quarantine, State, StateFile};

const OUR_PREFIX: &str = "strandline.";
const KEPT_INFIX: &str = ".kept-";

/// A directory that is checkpointed, marked as running, and ready to be served.
pub(crate) struct Opened {
    pub state_file: StateFile,
    /// Each log, with the reason if it is offline.
    pub logs: Vec<(LogRecord, Option<Error>)>,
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
        Some(state) => recovery.recover_logs(&found, state)?,
        None => recovery.adopt_logs(rng)?,
    };
    recovery.sync_logs()?;

    // From here on the journal holds nothing that is needed, and every loss has its note.
    let logs = recovery
        .logs
        .iter()
        .map(|log| (log.record.id, log.record.clone()))
        .collect();
    let state = State {
        engine: EngineRecord {
            running: None,
            ..engine
        },
        logs,
    };
    let mut state_file = StateFile::establish(disk, root, &found, &state)?;

    recovery.trim_logs()?;
    recovery.tidy_root(&mut state_file.engine)?;
    recovery.prepare_journal(&mut state_file.engine)?;
    recovery
        .logs
        .iter()
        .for_each(|log| state_file.stage(&log.record));
    state_file.engine.running = Some(settings.durability);
    state_file.commit()?;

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
    Ok(Opened { state_file, logs })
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
    record: LogRecord,
    /// The record to fall back on if the new one cannot be synced, and its journal entries.
    fallback: Option<(LogRecord, Vec<Entry>)>,
    unsynced: Unsynced,
    needs_trim: bool,
    offline: Option<Error>,
}

impl Recovering {
    fn new(root: &Path, record: LogRecord) -> Self {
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
    fn recover_logs(&mut self, found: &Found, state: &State) -> Result<EngineRecord> {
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
            return Ok(EngineRecord {
                journal_sectors: 0,
                ..engine.clone()
            });
        }
        Ok(engine.clone())
    }

    fn read_journal(&mut self, engine: &EngineRecord) -> Result<journal::Contents> {
        if engine.running != Some(Durability::Fsync) {
            return Ok(journal::Contents::default());
        }
        let ring = Ring::new(engine.disk_id, engine.journal_sectors);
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
        Ok(())
    }

    /// Takes over the partition directories of a root that has no valid state.
    fn adopt_logs(&mut self, rng: &mut fastrand::Rng) -> Result<EngineRecord> {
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
            match trim(self.disk, &log.dir, &log.record, Shorten::InPlace) {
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

    fn tidy_root(&mut self, engine: &mut EngineRecord) -> Result<()> {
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
            if is_spent && !saved.contains(&path) || name == kafka_files::CLEAN_SHUTDOWN {
                self.disk.remove_file(&path)?;
            } else if !(known.contains(&*name)
                || name.starts_with(OUR_PREFIX)
                || kafka_files::is_kafkas(&name))
            {
                self.report.push(Finding::Stranger { path });
            }
        }
        self.disk.sync_dir(self.root)
    }

    /// Starts a new lap, past any sector that the last run can have written.
    fn prepare_journal(&self, engine: &mut EngineRecord) -> Result<()> {
        let old = Ring::new(engine.disk_id, engine.journal_sectors);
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
    fn keep_copy(&self, name: &str, tag: &str) -> Result<()> {
        let path = self.root.join(name);
        let Some(file) = if_present(self.disk.open(&path, Access::Read))? else {
            return Ok(());
        };
        let kept = self.root.join(format!("{name}{KEPT_INFIX}{tag}"));
        self.disk
            .replace(&kept, |copy| copy.copy_from(&file, 0..file.len()?, 0))?;
        self.disk.sync_dir(self.root)
    }

    fn names(&self, of_dirs: bool) -> impl Iterator<Item = &str> {
        let entries = self
            .entries
            .iter()
            .filter(move |entry| entry.is_dir == of_dirs);
        entries.filter_map(|entry| entry.name.to_str())
    }
}
