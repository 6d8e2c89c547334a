//! The directories of nodes that must not be running.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, bail};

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

pub fn expect_dir(dir: &Path) -> Result<(), UsageError> {
    let problem = match dir.try_exists() {
        Ok(false) => "does not exist",
        Ok(true) if !dir.is_dir() => "is a file, not a directory",
        // Opening it will name the cause.
        Ok(true) | Err(_) => return Ok(()),
    };
    Err(UsageError::new(format!("{} {problem}", dir.display())))
}
