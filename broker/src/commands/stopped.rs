//! The directories of nodes that must not be running.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;

use crate::UsageError;

/// Keeps a node from starting on a log directory, by the lock that an engine takes.
pub struct Stopped {
    _lock: File,
}

impl Stopped {
    pub fn hold(log_dir: &Path) -> anyhow::Result<Self> {
        let path = log_dir.display();
        expect_dir(log_dir)?;
        let dir = File::open(log_dir).with_context(|| format!("cannot open {path}"))?;
        match dir.try_lock() {
            Ok(()) => Ok(Self { _lock: dir }),
            Err(TryLockError::WouldBlock) => bail!("{path} is in use; stop its node first"),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {path}")),
        }
    }
}

/// Whether `dir` is one node's. Its subdirectories do not show that, as a topic may be named `node`.
pub fn is_log_dir(dir: &Path) -> bool {
    dir.join("strandline.state-a").exists()
}

/// A missing directory will do too, and so will the root of a new file system.
pub fn expect_empty(dir: &Path) -> anyhow::Result<()> {
    let path = dir.display();
    let mut entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotADirectory && dir.exists() => {
            return Ok(expect_dir(dir)?);
        }
        entries => entries.with_context(|| format!("cannot list {path}"))?,
    };
    ensure!(
        entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found")),
        "{path} is not empty, and nothing is overwritten; give a new or empty directory"
    );
    Ok(())
}

/// Creates `dir` for this user alone, or as root for the `writer` who is to fill it. One that exists
/// keeps its mode, and must belong to one of those or to root.
pub fn create_private(dir: &Path, writer: Option<u32>) -> anyhow::Result<()> {
    let (path, me) = (dir.display(), geteuid());
    let create = || -> io::Result<()> {
        dir.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().mode(0o700).create(dir)?;
        match writer.filter(|&writer| me.is_root() && writer != 0) {
            Some(writer) => lchown(dir, Some(writer), None),
            None => Ok(()),
        }
    };
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let found = fs::metadata(dir).with_context(|| format!("cannot open {path}"))?;
            let user = found.uid();
            ensure!(
                user == 0 || user == me.as_raw() || Some(user) == writer,
                "user {user} owns {path}; give a new directory, or run this as that user"
            );
            Ok(())
        }
        created => created.with_context(|| format!("cannot create {path}")),
    }
}

pub fn expect_dir(dir: &Path) -> Result<(), UsageError> {
    let problem = match dir.try_exists() {
        Ok(false) => "does not exist",
        Ok(true) if !dir.is_dir() => "is a file, not a directory",
        // Opening it will name the cause.
        Ok(true) | Err(_) => return Ok(()),
    };
    Err(UsageError::new(format!("{} {problem}", dir.display())))
}
