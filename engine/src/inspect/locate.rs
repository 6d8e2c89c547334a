//! Tells a log directory from a partition directory, and both from anything else.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::fs::{DirEntry, Disk};
use crate::kafka::checkpoints;
use crate::log::segment::{AsideName, Listing};
use crate::recovery::plan::{is_ours, names, partitions};

/// Why a directory could not be inspected at all.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum InspectError {
    #[error("{} does not exist", path.display())]
    Missing { path: PathBuf },
    #[error("{} is a file, not a directory", path.display())]
    NotADirectory { path: PathBuf },
    #[error(
        "{} is a log directory, not a partition directory; give one of the TOPIC-INDEX \
         directories in it",
        path.display()
    )]
    IsLogDir { path: PathBuf },
    #[error(
        "{} is a partition directory, not a log directory; give the directory that holds it",
        path.display()
    )]
    IsPartitionDir { path: PathBuf },
    #[error(
        "{} holds log directories, such as {}; look in one of those",
        path.display(),
        example.display()
    )]
    HoldsLogDirs { path: PathBuf, example: PathBuf },
    #[error("{} holds neither segments nor partitions", path.display())]
    NoLogs { path: PathBuf },
    /// The format is too old or too new, or the system refused a read.
    #[error(transparent)]
    Engine(#[from] Error),
}

enum Role {
    LogDir,
    PartitionDir,
    Unknown,
}

pub(super) fn expect_log_dir(disk: &Disk, dir: &Path) -> Result<(), InspectError> {
    let path = dir.to_owned();
    match role(disk, dir)? {
        Role::LogDir => Ok(()),
        Role::PartitionDir => Err(InspectError::IsPartitionDir { path }),
        Role::Unknown => Err(InspectError::NoLogs { path }),
    }
}

/// `is_recorded` says that the manifest has a log here, whatever has become of its files.
pub(super) fn expect_partition_dir(
    disk: &Disk,
    dir: &Path,
    is_recorded: impl FnOnce() -> Result<bool, Error>,
) -> Result<(), InspectError> {
    let path = dir.to_owned();
    match role(disk, dir)? {
        Role::LogDir => Err(InspectError::IsLogDir { path }),
        Role::Unknown if !is_recorded()? => Err(InspectError::NoLogs { path }),
        Role::PartitionDir | Role::Unknown => Ok(()),
    }
}

fn role(disk: &Disk, dir: &Path) -> Result<Role, InspectError> {
    let path = dir.to_owned();
    let entries = match disk.list(dir) {
        Err(error) if error.is_io(ErrorKind::NotFound) => Err(InspectError::Missing { path }),
        Err(error) if error.is_io(ErrorKind::NotADirectory) => {
            Err(InspectError::NotADirectory { path })
        }
        listed => listed.map_err(InspectError::from),
    }?;
    if marks_a_log_dir(&entries) {
        return Ok(Role::LogDir);
    }
    if !Listing::of(disk, dir)?.logs.is_empty() {
        return Ok(Role::PartitionDir);
    }
    // A log directory named `node-1` would pass for an empty partition.
    let mut role = Role::Unknown;
    for name in partitions(&entries) {
        let inner = dir.join(name.to_string());
        if disk.list(&inner).is_ok_and(|held| marks_a_log_dir(&held)) {
            let (path, example) = (dir.to_owned(), inner);
            return Err(InspectError::HoldsLogDirs { path, example });
        }
        role = Role::LogDir;
    }
    Ok(role)
}

fn marks_a_log_dir(entries: &[DirEntry]) -> bool {
    // What is set aside lies in a partition directory.
    let mut files = names(entries, false).filter(|name| !name.starts_with(AsideName::PREFIX));
    files.any(|name| is_ours(name) || checkpoints::is_kafkas(name))
}
