//! The host's file system, by plain system calls or with io_uring.
//!
//! The ring carries only what waits for the device: syncs and durable writes. A buffered write
//! is three times faster as a plain call, so the two back ends share everything else.

mod ahead;
mod direct;
mod durable;
mod file;
mod list;
mod lock;
mod mapping;
mod pool;
mod quota;
mod ring;
mod stopwatch;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use self::ahead::MapAhead;
use self::durable::DurableFile;
use self::file::RealFile;
use self::lock::RealLock;
use self::pool::RingPool;
use self::ring::Ring;
use self::stopwatch::Stopwatch;
use super::{Access, Backend, DirEntry, DirLock, DurableWriter, RawFile};

pub(super) struct RealDisk {
    /// `None` in the plain back end.
    rings: Option<RingPool>,
    stopwatch: Stopwatch,
    ahead: MapAhead,
}

impl RealDisk {
    pub fn plain() -> Self {
        Self {
            rings: None,
            stopwatch: Stopwatch::default(),
            ahead: MapAhead::default(),
        }
    }

    /// Fails if the host refuses io_uring, or lacks an operation that we need.
    pub fn uring() -> io::Result<Self> {
        let rings = RingPool::new().map_err(|cause| {
            io::Error::new(cause.kind(), format!("io_uring is unavailable: {cause}"))
        })?;
        Ok(Self {
            rings: Some(rings),
            ..Self::plain()
        })
    }

    fn sync_real(&self, files: &[&RealFile]) -> Vec<io::Result<()>> {
        let mut results = match &self.rings {
            Some(rings) => rings.sync(files),
            None => Vec::new(),
        };
        // No ring has seen these, so this is their first sync and never a retry.
        let rest = &files[results.len()..];
        if rest.len() > 1 {
            // Lets the device work on all of them while we wait for each in turn.
            rest.iter().for_each(|file| file.start_whole_writeback());
        }
        results.extend(rest.iter().map(|file| file.sync()));
        results
    }
}

impl Backend for RealDisk {
    fn lock(&self, dir: &Path) -> io::Result<Arc<dyn DirLock>> {
        Ok(Arc::new(RealLock::acquire(dir)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        list::list(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn RawFile>> {
        Ok(Arc::new(RealFile::open(path, access, self.ahead.clone())?))
    }

    fn open_durable(&self, path: &Path) -> io::Result<Box<dyn DurableWriter>> {
        let ring = self.rings.as_ref().and_then(|_| Ring::new_or_warn(1));
        Ok(Box::new(DurableFile::open(
            path,
            ring,
            self.stopwatch.clone(),
        )?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn device_waits(&self) -> (u64, Duration) {
        self.stopwatch.totals()
    }

    fn sync(&self, files: &[&dyn RawFile]) -> Vec<io::Result<()>> {
        let real: Option<Vec<&RealFile>> = files
            .iter()
            .map(|&file| (file as &dyn Any).downcast_ref())
            .collect();
        match real {
            Some(files) => self.stopwatch.time(|| self.sync_real(&files)),
            None => files
                .iter()
                .map(|_| Err(io::Error::other("asked to sync another disk's file")))
                .collect(),
        }
    }
}
