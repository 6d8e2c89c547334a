//! The host's file system, through plain system calls and an io_uring.

mod ahead;
mod direct;
mod durable;
mod file;
mod list;
mod lock;
mod mapping;

mod quota;
mod ring;
mod stopwatch;

use std::any::Any;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use self::ahead::ReadAhead;
use self::durable::DurableFile;
use self::file::RealFile;
use self::lock::RealLock;

pub(super) use self::ring::Ring;
use self::stopwatch::Stopwatch;
use super::{Access, Backend, DirEntry, DirLock, DurableWriter, RawFile};

#[derive(Default)]
pub(super) struct RealDisk {
    stopwatch: Stopwatch,
    ahead: ReadAhead,
}

impl RealDisk {
    pub fn new_ring(&self) -> io::Result<Ring> {
        Ring::new(self.stopwatch.clone()).map_err(|cause| {
            io::Error::new(cause.kind(), format!("io_uring is unavailable: {cause}"))
        })
    }
}

fn sync_all(files: &[&RealFile]) -> Vec<io::Result<()>> {
    if files.len() > 1 {
        // Lets the device work on all of them while we wait for each in turn.
        files.iter().for_each(|file| file.start_whole_writeback());
    }
    files.iter().map(|file| file.sync()).collect()
}

impl Backend for RealDisk {
    fn allows_threads(&self) -> bool {
        true
    }

    fn lock(&self, dir: &Path) -> io::Result<Arc<dyn DirLock>> {
        Ok(Arc::new(RealLock::acquire(dir)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        let created = fs::DirBuilder::new().mode(0o700).create(path);
        if (created.as_ref()).is_err_and(|it| it.kind() == io::ErrorKind::AlreadyExists) {
            // Root can read everything anyway.
            let user = fs::metadata(path)?.uid();
            if user != 0 && user != rustix::process::geteuid().as_raw() {
                let reason = format!("user {user} owns it; give a new directory, or your own");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
            }
        }
        created
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        list::list(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn RawFile>> {
        Ok(Arc::new(RealFile::open(path, access, self.ahead.clone())?))
    }

    fn open_durable(&self, path: &Path) -> io::Result<Box<dyn DurableWriter>> {
        Ok(Box::new(DurableFile::open(path, self.stopwatch.clone())?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        // A link to a symbolic link would not keep the bytes.
        let (here, flags) = (rustix::fs::CWD, rustix::fs::AtFlags::SYMLINK_FOLLOW);
        Ok(rustix::fs::linkat(here, from, here, to, flags)?)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let found = rustix::fs::statvfs(dir)?;
        Ok(found.f_bavail.saturating_mul(found.f_frsize))
    }

    fn device_waits(&self) -> super::DeviceWaits {
        self.stopwatch.totals()
    }

    fn sync_file_system(&self, dir: &dyn RawFile) -> io::Result<()> {
        let dir: &RealFile = (dir as &dyn Any)
            .downcast_ref()
            .ok_or(io::ErrorKind::InvalidInput)?;
        rustix::fs::syncfs(dir)?;
        // Without a journal, ext4 writes its last metadata after it has flushed the device.
        dir.sync()
    }

    fn sync(&self, files: &[&dyn RawFile]) -> Vec<io::Result<()>> {
        let real: Option<Vec<&RealFile>> = files
            .iter()
            .map(|&file| (file as &dyn Any).downcast_ref())
            .collect();
        match real {
            Some(files) => self.stopwatch.time(|| sync_all(&files)),
            None => files
                .iter()
                .map(|_| Err(io::Error::other("asked to sync another disk's file")))
                .collect(),
        }
    }
}
