//! Choosing between io_uring and plain system calls.

use std::sync::Arc;
use std::{fmt, io};

use super::Backend;
use super::real::{RealDisk, Ring};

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
    /// Segments are written and synced through io_uring.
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
    pub ring: Option<Ring>,
    /// Why [`IoMode::Auto`] did without io_uring.
    pub fallback: Option<io::Error>,
}

pub(crate) fn select(mode: IoMode) -> io::Result<Selected> {
    let disk = RealDisk::default();
    let (ring, fallback) = match mode {
        IoMode::Plain => (None, None),
        IoMode::Uring => (Some(disk.new_ring()?), None),
        IoMode::Auto => match disk.new_ring() {
            Ok(ring) => (Some(ring), None),
            Err(cause) => (None, Some(cause)),
        },
    };
    Ok(Selected {
        backend: Arc::new(disk),
        kind: ring.as_ref().map_or(IoBackend::Plain, |_| IoBackend::Uring),
        ring,
        fallback,
    })
}
