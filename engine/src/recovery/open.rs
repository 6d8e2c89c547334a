//! The order in which a whole directory is recovered.

use std::mem;
use std::path::Path;

use super::adopt::adopt_logs;
use super::plan::{BACKUP_FILE, Basis, LogPlan, RootPlan};
use super::replay::{Applied, apply};
use super::root::{keep_copy, prepare_journal, tidy};
use super::threads::Threads;
use super::trim::{Shorten, trim};
use super::unsynced::Unsynced;
use crate::config::{Durability, Settings};
use crate::error::{Error, Result};
use crate::format::journal::{Entry, JOURNAL_FILE};
use crate::fs::Disk;
use crate::log::meta::{LogMeta, Loss, Quarantine};
use crate::log::segment::log_path;
use crate::report::{Finding, Report};
use crate::volume::journal;
use crate::volume::manifest::{ManifestFile, ManifestImage, VolumeMeta};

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
    let (plan, threads) = (RootPlan::of(disk, root)?, Threads::new(disk, settings));
    if plan.entries().iter().any(|it| it.name == BACKUP_FILE) {
        return Err(Error::IsBackup { dir: root.into() });
    }
    let (mut volume, mut logs) = match plan.basis() {
        Basis::Manifest(image) => recover_logs(disk, root, threads, &plan, image, report)?,
        _ => {
            let (volume, logs) = adopt_logs(disk, root, settings, &plan, rng, report)?;
            let logs = logs.into_iter().map(|log| Recovering::adopted(root, log));
            (volume, logs.collect())
        }
    };
    restore_replicas(settings, &mut logs)?;
    sync_logs(disk, root, threads, &mut logs)?;

    // From here on the journal holds nothing that is needed, and every loss has its note.
    volume.running = None;
    let metas = logs.iter().map(|log| &log.meta);
    let mut manifest = ManifestFile::establish(disk, root, plan.copies(), volume, metas)?;

    let untrimmed = logs.iter_mut().filter(|log| log.needs_trim).collect();
    threads.map(untrimmed, |log| log.trim(disk, root))?;
    sync_logs(disk, root, threads, &mut logs)?;
    let (volume, metas) = (&mut manifest.volume, logs.iter().map(|log| &log.meta));
    tidy(disk, root, plan.entries(), volume, metas, report)?;
    prepare_journal(disk, root, plan.entries(), settings, volume)?;
    volume.running = Some(settings.durability);
    logs.iter().for_each(|log| manifest.stage(&log.meta));
    manifest.commit()?;

    for log in &logs {
        if let Some(reason) = log.offline.clone() {
            let name = log.meta.name.clone();
            report.push(Finding::Offline { name, reason });
        }
    }
    let logs = logs.into_iter().map(|log| (log.meta, log.offline));
    let logs = logs.collect();
    Ok(Opened { manifest, logs })
}

/// Plans and applies the recovery of every log that the manifest has.
fn recover_logs<'a>(
    disk: &Disk,
    root: &Path,
    threads: Threads,
    plan: &'a RootPlan,
    image: &ManifestImage,
    report: &mut Report,
) -> Result<(VolumeMeta, Vec<Recovering<'a>>)> {
    let (mut volume, journal) = (image.volume.clone(), plan.journal());
    plan.copies().secure(disk, root)?;
    for damage in &plan.copies().damage {
        report.push(Finding::StateCopyRebuilt(damage.clone()));
    }
    if volume.running.is_some() {
        report.push(Finding::UncleanStop);
    }
    if journal.rounds > 0 {
        let rounds = journal.rounds;
        report.push(Finding::JournalReplayed { rounds });
    }
    if journal.torn {
        report.push(Finding::TornRoundDropped);
    }

    let recovered = threads.map(image.logs.values().collect(), |meta| {
        let (mut meta, mut report) = (meta.clone(), Report::default());
        if volume.running == Some(Durability::PageCache) {
            meta.note_loss(Loss::Worse);
        }
        if let Some(damage) = &journal.damage {
            (meta.quarantine).get_or_insert(Quarantine::Journal(damage.position));
        }
        let live = plan.live_entries(&meta);
        let log = Recovering::recover(disk, root, meta, live, &mut report)?;
        Ok((log, report))
    })?;
    let (logs, reports): (Vec<_>, Vec<_>) = recovered.into_iter().unzip();
    reports.into_iter().for_each(|own| report.append(own));

    if journal.damage.is_some() {
        // Copied, not renamed: until the manifest changes, the next open must find the same.
        let tag = format!("{:x}", volume.journal_tail);
        keep_copy(disk, root, JOURNAL_FILE, &tag)?;
        volume.journal_sectors = 0;
    }
    Ok((volume, logs))
}

/// Gives back the ids that were lost with the manifest, where the caller knows them.
fn restore_replicas(settings: &Settings, logs: &mut [Recovering<'_>]) -> Result<()> {
    for (name, &id) in &settings.restored_replicas {
        for Recovering { meta, .. } in &mut *logs {
            if meta.name != *name && meta.id == id {
                return Err(Error::IdInUse { id });
            }
            if meta.name == *name && meta.quarantine == Some(Quarantine::ManifestLost) {
                (meta.id, meta.replicated) = (id, true);
            }
        }
    }
    Ok(())
}

fn sync_logs(
    disk: &Disk,
    root: &Path,
    threads: Threads,
    logs: &mut [Recovering<'_>],
) -> Result<()> {
    let unsynced = logs.iter_mut().map(|log| mem::take(&mut log.unsynced));
    let outcomes = Unsynced::sync_all(disk, threads, &unsynced.collect::<Vec<_>>())?;
    for (log, outcome) in logs.iter_mut().zip(outcomes) {
        outcome.or_else(|reason| log.give_up(disk, root, reason))?;
    }
    // A missing partition directory may have been created.
    disk.sync_dir(root)
}

/// One log on its way through [`open`].
struct Recovering<'a> {
    meta: LogMeta,
    /// What to fall back on if `meta` cannot be made true, and the journal entries past that.
    fallback: Option<(LogMeta, &'a [Entry])>,
    unsynced: Unsynced,
    needs_trim: bool,
    offline: Option<Error>,
}

impl<'a> Recovering<'a> {
    fn recover(
        disk: &Disk,
        root: &Path,
        recorded: LogMeta,
        live: Option<&'a [Entry]>,
        report: &mut Report,
    ) -> Result<Self> {
        let dir = &root.join(recorded.name.to_string());
        let applied = match recorded.quarantine {
            // No plan could say otherwise, so its files need not be read.
            Some(cause) => Err(cause.damage(root, dir).into()),
            None => LogPlan::of(disk, root, dir, &recorded, live)
                .and_then(|plan| apply(disk, dir, plan, report)),
        };
        let live = live.unwrap_or_default();
        match applied {
            Ok(applied) => Ok(Self::new(applied, Some((recorded, live)), None)),
            Err(reason) => Self::offline(disk, root, (recorded, live), reason),
        }
    }

    fn adopted(root: &Path, applied: Applied) -> Self {
        let dir = root.join(applied.meta.name.to_string());
        let damage = (applied.meta.quarantine).map(|cause| cause.damage(root, &dir));
        Self::new(applied, None, damage.map(Error::from))
    }

    fn new(
        applied: Applied,
        fallback: Option<(LogMeta, &'a [Entry])>,
        offline: Option<Error>,
    ) -> Self {
        Self {
            meta: applied.meta,
            fallback,
            unsynced: applied.unsynced,
            needs_trim: applied.needs_trim,
            offline,
        }
    }

    /// A log that stays as it was found, and keeps its journal entries for another try.
    fn offline(
        disk: &Disk,
        root: &Path,
        (mut meta, entries): (LogMeta, &[Entry]),
        reason: Error,
    ) -> Result<Self> {
        if reason.is_out_of_descriptors() {
            return Err(reason);
        }
        if meta.saved_entries.is_none() {
            meta.saved_entries = Some(journal::save(disk, root, entries)?);
        }
        Ok(Self {
            meta,
            fallback: None,
            unsynced: Unsynced::default(),
            needs_trim: false,
            offline: Some(reason),
        })
    }

    /// Takes the log offline. If it has nothing to fall back on, the opening fails.
    fn give_up(&mut self, disk: &Disk, root: &Path, reason: Error) -> Result<()> {
        let fallback = self.fallback.take().ok_or_else(|| reason.clone())?;
        *self = Self::offline(disk, root, fallback, reason)?;
        Ok(())
    }

    /// Drops from the files what the manifest no longer has.
    fn trim(&mut self, disk: &Disk, root: &Path) -> Result<()> {
        let dir = &root.join(self.meta.name.to_string());
        self.fallback = Some((self.meta.clone(), &[]));
        if let Err(reason) = trim(disk, dir, &mut self.meta, Shorten::InPlace) {
            return self.give_up(disk, root, reason);
        }
        self.unsynced.file(log_path(dir, self.meta.active.base));
        self.unsynced.dir(dir);
        self.meta.is_truncating = false;
        Ok(())
    }
}
