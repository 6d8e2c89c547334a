//! What the root of a directory says about all its logs: the manifest and the live journal.

use std::path::Path;

use crate::config::Durability;
use crate::error::{Error, Result};
use crate::format::journal::Entry;
use crate::fs::{DirEntry, Disk};
use crate::ids::PartitionName;
use crate::kafka;
use crate::log::meta::LogMeta;
use crate::volume::journal;
use crate::volume::manifest::{Copies, ManifestImage};

pub(crate) const OUR_PREFIX: &str = "strandline.";
/// An empty file that marks a complete backup.
pub(crate) const BACKUP_FILE: &str = "strandline.backup";
/// An empty file that marks a directory which a backup or a restore is filling.
pub(crate) const INCOMPLETE_FILE: &str = "strandline.incomplete";

/// Whether a root that holds a file of this name has had a manifest. A draft may come before that.
pub(crate) fn is_ours(name: &str) -> bool {
    name.starts_with(OUR_PREFIX) && !name.ends_with(".tmp")
}

/// The names of the directories among `entries`, or else of the files.
pub(crate) fn names(entries: &[DirEntry], of_dirs: bool) -> impl Iterator<Item = &str> {
    let entries = entries.iter().filter(move |entry| entry.is_dir == of_dirs);
    entries.filter_map(|entry| entry.name.to_str())
}

pub(crate) fn partitions(entries: &[DirEntry]) -> impl Iterator<Item = PartitionName> {
    names(entries, true).flat_map(str::parse)
}

/// What the logs are known from. All but the first call for an adoption.
#[derive(Clone, Copy)]
pub(crate) enum Basis<'a> {
    Manifest(&'a ManifestImage),
    /// Kafka has run since this was written.
    Outdated(&'a ManifestImage),
    /// There is no valid manifest beside other files of ours.
    Lost,
    /// The directory is new, or Kafka's.
    Foreign,
}

pub(crate) struct RootPlan {
    entries: Vec<DirEntry>,
    copies: Copies,
    is_outdated: bool,
    journal: journal::Contents,
}

impl RootPlan {
    /// Fails if the directory is not ours to touch.
    pub fn of(disk: &Disk, root: &Path) -> Result<Self> {
        let entries = disk.list(root)?;
        if names(&entries, false).any(|name| name == INCOMPLETE_FILE) {
            return Err(Error::Incomplete { dir: root.into() });
        }
        let copies = Copies::read(disk, root)?;
        let (mut is_outdated, mut journal) = (false, journal::Contents::default());
        if let Some(image @ ManifestImage { volume, .. }) = copies.image() {
            is_outdated = kafka::is_outdated(image, root, &entries)?;
            if volume.running == Some(Durability::Fsync) {
                journal = journal::read(disk, root, volume.ring(), volume.journal_tail, None)?;
            }
        }
        Ok(Self {
            entries,
            copies,
            is_outdated,
            journal,
        })
    }

    /// What the root held before anything was changed.
    pub fn entries(&self) -> &[DirEntry] {
        &self.entries
    }

    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    pub fn journal(&self) -> &journal::Contents {
        &self.journal
    }

    pub fn basis(&self) -> Basis<'_> {
        match self.copies.image() {
            Some(image) if self.is_outdated => Basis::Outdated(image),
            Some(image) => Basis::Manifest(image),
            None if names(&self.entries, false).any(is_ours) => Basis::Lost,
            None => Basis::Foreign,
        }
    }

    /// A log's entries in the journal; `None` if the last run ended cleanly.
    pub fn live_entries(&self, meta: &LogMeta) -> Option<&[Entry]> {
        self.copies.image()?.volume.running?;
        let own = self.journal.entries.get(&meta.generation);
        Some(own.map_or(&[], Vec::as_slice))
    }
}
