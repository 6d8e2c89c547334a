//! Backups, and restoring from them.
//!
//! [`Engine::backup`](crate::Engine::backup) makes one of a running engine, and
//! [`StoppedEngine::backup`] of directories that no engine has open. A [`Backup`] is one directory,
//! whatever number the engine has. It can be moved, copied and [inspected](crate::inspect). No engine
//! opens it, as that would change it, so [restore](Backup::restore) it instead.
//!
//! ```
//! use strandline_engine::backup::Backup;
//! use strandline_engine::{Batch, Engine, PartitionName};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let temp = tempfile::tempdir()?;
//! # let [data, monday, restored] = ["data", "monday", "restored"].map(|it| temp.path().join(it));
//! let (engine, _report) = Engine::builder(data).open()?;
//! let name = PartitionName::new("orders", 0)?;
//! let log = engine.create_log(name.clone()).blocking()?;
//! log.append(Batch::builder().record(None, Some(b"first")).build()?)?;
//! engine.backup(&monday).blocking()?;
//!
//! Backup::open(&monday)?.restore([&restored])?;
//! let (copy, _report) = Engine::builder(&restored).open()?;
//! assert_eq!(copy.log(&name).map(|it| it.bounds().end), Some(log.bounds().end));
//! # Ok(())
//! # }
//! ```
//!
//! A backup or a restore creates its directory with mode 0700. One that exists keeps its mode, and is
//! refused unless it belongs to this user or to root.
//!
//! # Hard links
//!
//! On the engine's own file system, a sealed segment whose records are committed is hard-linked. All
//! else is copied. An engine never changes the bytes of a linked file: a truncation that reaches one
//! replaces it with a copy. But a link is no second copy, so it does not outlast rot or the loss of
//! the disk, and retention frees no space while a backup holds the file.
//!
//! Neither a link nor a copy checks the batches. [`Inspector::verify`](crate::inspect::Inspector::verify)
//! does that.

mod live;
mod log_copy;
mod snapshot;
mod stopped;
mod target;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::live::Live;
use self::stopped::Sources;
use self::target::Purpose;
use crate::config::within;
use crate::error::{Error, Result};
use crate::fs::{self, DirLock, Disk, IoMode};
use crate::ids::PartitionName;
use crate::owner::Owner;
use crate::recovery::plan::{BACKUP_FILE, RootPlan, names};

/// What a backup or a restore has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many logs.
    pub logs: usize,
    /// The bytes of the segments that are hard links, and take no space of their own.
    pub linked_bytes: u64,
    /// The bytes of the segments that are copies.
    pub copied_bytes: u64,
}

/// A backup that is complete.
pub struct Backup {
    sources: Sources,
}

impl Backup {
    /// Reads the manifest of the backup in `dir`. Fails with [`Error::Incomplete`] if the backup was
    /// interrupted, and with [`Error::NotABackup`] for any other directory.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(host_disk(dir.as_ref())?, dir.as_ref(), fs::random_seed())
    }

    /// The same on a simulated disk. `seed` decides the ids of the directories that it restores.
    #[cfg(feature = "sim")]
    pub fn open_simulated(
        disk: &crate::sim::SimDisk,
        dir: impl AsRef<Path>,
        seed: u64,
    ) -> Result<Self> {
        Self::open_on(Disk::new(disk.backend()), dir.as_ref(), seed)
    }

    fn open_on(disk: Disk, dir: &Path, seed: u64) -> Result<Self> {
        let plan = RootPlan::of(&disk, dir)?;
        if !names(plan.entries(), false).any(|name| name == BACKUP_FILE) {
            return Err(Error::NotABackup { dir: dir.into() });
        }
        let sources = Sources::new(disk, vec![(dir.into(), plan)], seed)?;
        Ok(Self { sources })
    }

    /// The cluster and node whose replicas it holds, if a replicator had claimed the engine.
    pub fn owner(&self) -> Option<Owner> {
        self.sources.owner()
    }

    /// The names of its logs, in order.
    pub fn logs(&self) -> Vec<PartitionName> {
        self.sources.names()
    }

    /// Makes `dirs` the data directories of a new engine that has these logs, with their ids and
    /// settings. Several directories get about equal shares of the bytes. It blocks until they are
    /// durable, and leaves the backup as it is.
    ///
    /// Each directory must be empty or missing, or it fails with [`Error::NotEmpty`]. No engine opens
    /// what an interrupted restore leaves.
    ///
    /// Replicas still belong to their [`owner`](Self::owner). To start a new cluster from them, use
    /// the replicator's `Rebuild`.
    pub fn restore(&self, dirs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Summary> {
        self.sources
            .copy_to(&paths(dirs)?, Purpose::Restore, |_| true)
    }
}

/// The directories of an engine that is not running, whether it was closed or crashed. They stay
/// locked while this lives, and are only read.
pub struct StoppedEngine {
    sources: Sources,
    _locks: Vec<Arc<dyn DirLock>>,
}

impl StoppedEngine {
    /// Takes all of the engine's directories. Fails with [`Error::InUse`] if it is running.
    pub fn lock(dirs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let dirs = paths(dirs)?;
        Self::lock_on(host_disk(&dirs[0])?, dirs, fs::random_seed())
    }

    /// The same on a simulated disk. `seed` decides the ids of its backups.
    #[cfg(feature = "sim")]
    pub fn lock_simulated(
        disk: &crate::sim::SimDisk,
        dirs: impl IntoIterator<Item = impl AsRef<Path>>,
        seed: u64,
    ) -> Result<Self> {
        Self::lock_on(Disk::new(disk.backend()), paths(dirs)?, seed)
    }

    fn lock_on(disk: Disk, dirs: Vec<PathBuf>, seed: u64) -> Result<Self> {
        let (mut locks, mut roots) = (Vec::new(), Vec::<(PathBuf, _)>::new());
        for dir in dirs {
            if roots.iter().any(|(other, _)| *other == dir) {
                let other = dir.clone();
                return Err(Error::SameDirectory { dir, other });
            }
            locks.push(disk.lock(&dir)?);
            let plan = RootPlan::of(&disk, &dir)?;
            roots.push((dir, plan));
        }
        Ok(Self {
            sources: Sources::new(disk, roots, seed)?,
            _locks: locks,
        })
    }

    /// As [`Engine::owner`](crate::Engine::owner).
    pub fn owner(&self) -> Option<Owner> {
        self.sources.owner()
    }

    /// Like [`Engine::backup`](crate::Engine::backup), with each log as the next opening would
    /// recover it. It blocks until the backup is durable.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Summary> {
        self.backup_only(dir, |_| true)
    }

    /// The same, for the logs that `is_wanted` picks.
    pub fn backup_only(
        &self,
        dir: impl AsRef<Path>,
        is_wanted: impl Fn(&PartitionName) -> bool,
    ) -> Result<Summary> {
        (self.sources).copy_to(&[dir.as_ref().into()], Purpose::Backup, is_wanted)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backup").field(&self.sources).finish()
    }
}

impl fmt::Debug for StoppedEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoppedEngine").field(&self.sources).finish()
    }
}

/// At least one.
fn paths(dirs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<PathBuf>> {
    let dirs = Vec::from_iter(dirs.into_iter().map(|dir| dir.as_ref().to_owned()));
    let count = dirs.len() as u64;
    within("the number of directories", count, 1..=u32::MAX.into())?;
    Ok(dirs)
}

fn host_disk(dir: &Path) -> Result<Disk> {
    let selected = fs::select(IoMode::Plain).map_err(|cause| Error::io("open", dir, cause))?;
    Ok(Disk::new(selected.backend))
}

fn not_copied(name: &PartitionName, cause: Error) -> Error {
    Error::NotCopied {
        name: name.clone(),
        cause: cause.cause().clone().into(),
    }
}
