//! The files at the root of a directory that is being opened.

use std::collections::BTreeSet;
use std::path::Path;

use super::plan::OUR_PREFIX;
use super::remove::remove_log_dir;
use crate::config::{Durability, Settings};
use crate::error::{Error, Result};
use crate::format::journal::{JOURNAL_FILE, Ring};
use crate::fs::{Access, DirEntry, Disk, if_present};
use crate::kafka::{self, checkpoints};
use crate::log::meta::LogMeta;
use crate::report::{Finding, Report};
use crate::volume::journal::{self, SAVED_PREFIX};
use crate::volume::manifest::VolumeMeta;

pub(super) const KEPT_INFIX: &str = ".kept-";

/// Finishes deletions, removes what is spent, and reports the files that are not ours.
pub(super) fn tidy<'a>(
    disk: &Disk,
    root: &Path,
    entries: &[DirEntry],
    volume: &mut VolumeMeta,
    logs: impl Iterator<Item = &'a LogMeta> + Clone,
    report: &mut Report,
) -> Result<()> {
    let deleted = std::mem::take(&mut volume.pending_deletes);
    for name in deleted.iter().cloned() {
        match remove_log_dir(disk, &root.join(name.to_string())) {
            Ok(()) => report.push(Finding::DeletionFinished { name }),
            Err(_) => volume.pending_deletes.push(name),
        }
    }
    let saved: BTreeSet<_> = (logs.clone())
        .filter(|meta| meta.saved_entries.is_some())
        .map(|meta| journal::saved_path(root, meta.generation))
        .collect();
    let mut known: BTreeSet<_> = logs.map(|meta| meta.name.to_string()).collect();
    known.extend(deleted.iter().map(ToString::to_string));
    for entry in entries {
        let (name, path) = (entry.name.to_string_lossy(), root.join(&entry.name));
        let is_spent = name
            .strip_prefix(SAVED_PREFIX)
            .is_some_and(|rest| !rest.contains(KEPT_INFIX));
        if is_spent && !saved.contains(&path) {
            disk.remove_file(&path)?;
        } else if !(known.contains(&*name)
            || name.starts_with(OUR_PREFIX)
            || checkpoints::is_kafkas(&name))
        {
            report.push(Finding::Stranger { path });
        }
    }
    kafka::erase_traces(disk, root, entries)?;
    disk.sync_dir(root)
}

/// Starts a new lap, past any sector that the last run can have written.
pub(super) fn prepare_journal(
    disk: &Disk,
    root: &Path,
    entries: &[DirEntry],
    settings: &Settings,
    volume: &mut VolumeMeta,
) -> Result<()> {
    let old = volume.ring();
    if settings.durability == Durability::PageCache {
        return Ok(());
    }
    let mut ring = Ring::within(volume.disk_id, settings.journal_bytes);
    let file = entries.iter().find(|entry| entry.name == JOURNAL_FILE);
    let is_usable = old.sectors() > 0 && file.is_some_and(|file| file.len == old.bytes());
    if !is_usable || ring.sectors() != old.sectors() {
        match journal::format(disk, root, ring) {
            Err(Error::NoSpace { .. }) if is_usable => ring = old,
            formatted => formatted?,
        }
    }
    volume.journal_tail = ring.lap_after(volume.journal_tail + old.sectors());
    volume.journal_sectors = ring.sectors();
    Ok(())
}

/// Keeps a copy of a file of ours that cannot be used, for whoever investigates.
pub(super) fn keep_copy(disk: &Disk, root: &Path, name: &str, tag: &str) -> Result<()> {
    let Some(file) = if_present(disk.open(&root.join(name), Access::Read))? else {
        return Ok(());
    };
    let kept = root.join(format!("{name}{KEPT_INFIX}{tag}"));
    disk.replace(&kept, |copy| {
        copy.rescue_from(&file, 0..file.len()?, 0).map(drop)
    })?;
    disk.sync_dir(root)
}
