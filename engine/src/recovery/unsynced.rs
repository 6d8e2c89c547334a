//! What must be synced before the manifest may vouch for a recovered log.

use std::path::{Path, PathBuf};

use super::threads::Threads;
use crate::error::Result;
use crate::fs::{Access, Disk};

#[derive(Default)]
pub(super) struct Unsynced {
    paths: Vec<(PathBuf, Access)>,
}

impl Unsynced {
    pub fn file(&mut self, path: PathBuf) {
        self.paths.push((path, Access::Read));
    }

    pub fn dir(&mut self, path: &Path) {
        self.paths.push((path.to_owned(), Access::Directory));
    }

    pub fn sync(self, disk: &Disk) -> Result<()> {
        let files = (self.paths.iter()).map(|(path, access)| disk.open(path, *access));
        disk.sync_each(files).into_iter().collect()
    }

    /// Syncs the files of many logs together, and gives the first failure of each log.
    pub fn sync_all(disk: &Disk, threads: Threads, logs: &[Self]) -> Result<Vec<Result<()>>> {
        let paths: Vec<_> = logs.iter().flat_map(|log| &log.paths).collect();
        let sync = |(path, access): &(PathBuf, Access)| disk.sync(&disk.open(path, *access)?);
        let mut synced = threads.map(paths, |path| Ok(sync(path)))?.into_iter();
        let outcome =
            |log: &Self| (synced.by_ref().take(log.paths.len())).fold(Ok(()), Result::and);
        Ok(logs.iter().map(outcome).collect())
    }
}
