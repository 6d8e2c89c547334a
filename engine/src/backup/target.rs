//! The directory that a backup or a restore fills.
//!
//! Its first file marks it as incomplete, and the last step takes that mark away. So whatever a
//! crash leaves is empty, marked or whole.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fs::{Access, DirLock, Disk, File};
use crate::ids::{DiskId, PartitionName};
use crate::log::meta::{Aside, LogMeta};
use crate::recovery::plan::{BACKUP_FILE, INCOMPLETE_FILE};
use crate::recovery::remove_log_dir;
use crate::volume::manifest::{Copies, ManifestFile, Ownership, VolumeMeta};

/// Files are synced this many at a time, so that they share the device's flushes.
const UNSYNCED_MAX: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Backup,
    Restore,
}

pub(super) struct Target {
    disk: Disk,
    root: PathBuf,
    /// They stay open until they are synced, or a failed write could be forgotten.
    unsynced: Vec<File>,
    /// A sync is never tried again, so its failure ends all work here.
    failure: Option<Error>,
    logs: Vec<LogMeta>,
    _lock: Arc<dyn DirLock>,
}

impl Target {
    pub fn begin(disk: &Disk, root: &Path) -> Result<Self> {
        // A handle of its own, so that a full target costs the engine none of its aside files.
        let disk = Disk::new(disk.backend());
        disk.ensure_private_dir(root)?;
        let lock = disk.lock(root)?;
        if (disk.list(root)?.iter()).any(|entry| entry.name != "lost+found") {
            return Err(Error::NotEmpty { dir: root.into() });
        }
        disk.sync_ancestors(root)?;
        disk.sync(&disk.open(&root.join(INCOMPLETE_FILE), Access::Create)?)?;
        disk.sync_dir(root)?;
        Ok(Self {
            disk,
            root: root.into(),
            unsynced: Vec::new(),
            failure: None,
            logs: Vec::new(),
            _lock: lock,
        })
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn log_dir(&self, name: &PartitionName) -> PathBuf {
        self.root.join(name.to_string())
    }

    /// Has `file` synced before the manifest is written.
    pub fn sync_later(&mut self, file: File) -> Result<()> {
        self.unsynced.push(file);
        match self.unsynced.len() < UNSYNCED_MAX {
            true => Ok(()),
            false => self.sync_files(),
        }
    }

    fn sync_files(&mut self) -> Result<()> {
        let files = mem::take(&mut self.unsynced).into_iter().map(Ok);
        let mut errors = (self.disk.sync_each(files).into_iter()).filter_map(Result::err);
        self.failure = self.failure.take().or(errors.next());
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Notes a log whose files are all in its directory.
    pub fn add(&mut self, meta: LogMeta) -> Result<()> {
        let dir = (self.disk).open(&self.log_dir(&meta.name), Access::Directory)?;
        self.logs.push(LogMeta {
            // Those from two directories may have the same.
            generation: self.logs.len() as u64 + 1,
            // It is another copy, for which no acknowledgement of the original speaks.
            disk_id: None,
            aside: Aside::default(),
            ..meta
        });
        self.sync_later(dir)
    }

    /// Makes the logs durable, under the manifest of a directory that was closed.
    pub fn write_manifest(&mut self, id: DiskId, ownership: Ownership) -> Result<()> {
        self.sync_files()?;
        let volume = VolumeMeta {
            last_generation: self.logs.len() as u64,
            ownership,
            ..VolumeMeta::new(id)
        };
        let (disk, root) = (&self.disk, &self.root);
        let none = Copies::read(disk, root)?;
        ManifestFile::establish(disk, root, &none, volume, self.logs.iter()).map(drop)
    }

    pub fn complete(self, purpose: Purpose) -> Result<()> {
        let mark = self.root.join(INCOMPLETE_FILE);
        match purpose {
            Purpose::Backup => self.disk.rename(&mark, &self.root.join(BACKUP_FILE))?,
            Purpose::Restore => self.disk.remove_file(&mark)?,
        }
        self.disk.sync_dir(&self.root)
    }

    /// Empties it again after a failure, as it may be what has filled the disk. If that fails too,
    /// it stays marked.
    pub fn discard(mut self) {
        self.unsynced.clear();
        if let Err(error) = self.remove_all() {
            tracing::warn!(%error, "an incomplete backup or restore was not removed");
        }
    }

    fn remove_all(&self) -> Result<()> {
        for entry in self.disk.list(&self.root)? {
            let (name, path) = (entry.name.to_string_lossy(), self.root.join(&entry.name));
            if entry.is_dir && name.parse::<PartitionName>().is_ok() {
                remove_log_dir(&self.disk, &path)?;
            } else if name.starts_with("strandline.state-") {
                self.disk.remove_file(&path)?;
            }
        }
        self.disk.sync_dir(&self.root)?;
        self.disk.remove_file(&self.root.join(INCOMPLETE_FILE))
    }
}
