//! Choosing between io_uring and plain system calls.

use std::sync::Arc;
use std::{fmt, io};

use super::Backend;
use super::real::RealDisk;

/// How the engine should reach the disk. The files are the same either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// io_uring where the host allows it, and plain system calls elsewhere.
    #[default]
    Auto,
    /// io_uring, or an error that says why not.
    Uring,
    /// Plain system calls.
    Plain,
}

/// How an open engine reaches the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoBackend {
    /// Journal writes and syncs go through io_uring.
    Uring,
    /// Plain system calls only.
    Plain,
    /// A simulated disk, in memory.
    Simulated,
}

impl fmt::Display for IoBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Uring => "io_uring",
            Self::Plain => "plain",
            Self::Simulated => "simulated",
        })
    }
}

pub(crate) struct Selected {
    pub backend: Arc<dyn Backend>,
    pub kind: IoBackend,
    /// Why [`IoMode::Auto`] did without io_uring.
    pub fallback: Option<io::Error>,
}

pub(crate) fn select(mode: IoMode) -> io::Result<Selected> {
    let (disk, kind, fallback) = match mode {
        IoMode::Plain => (RealDisk::plain(), IoBackend::Plain, None),
        IoMode::Uring => (RealDisk::uring()?, IoBackend::Uring, None),
        IoMode::Auto => match RealDisk::uring() {
            Ok(disk) => (disk, IoBackend::Uring, None),
            Err(cause) => (RealDisk::plain(), IoBackend::Plain, Some(cause)),
        },
    };
    Ok(Selected {
        backend: Arc::new(disk),
        kind,
        fallback,
    })
}
