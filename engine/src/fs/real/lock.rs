//! Keeping other engines, and Kafka, out of a data directory.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::file::open;
use crate::fs::{DirLock, KAFKA_LOCK};

/// By the numbers that `statfs` gives.
const NETWORK_FILE_SYSTEMS: [(u32, &str); 3] =
    [(0x6969, "NFS"), (0xff53_4d42, "SMB"), (0xfe53_4d42, "SMB")];

pub(super) struct RealLock(Mutex<Option<Held>>);

struct Held {
    /// Locking the directory itself creates no file, so it works on a full or read-only disk.
    dir: File,
    kafka: Option<(File, PathBuf)>,
}

impl RealLock {
    pub fn acquire(dir: &Path) -> io::Result<Self> {
        let mut held = Held {
            dir: open(dir, OFlags::RDONLY | OFlags::DIRECTORY)?,
            kafka: None,
        };
        refuse_shared(rustix::fs::fstatfs(&held.dir)?.f_type as u32)?;
        held.dir.try_lock()?;
        let path = dir.join(KAFKA_LOCK);
        match open(&path, OFlags::RDONLY | OFlags::NONBLOCK) {
            // A shared lock is enough to clash with Kafka's, and needs no right to write.
            Ok(file) => set_record_lock(&held.kafka.insert((file, path)).0, libc::F_RDLCK)?,
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(Self(Mutex::new(Some(held))))
    }
}

impl DirLock for RealLock {
    fn release(&self) {
        let held = self.0.lock().take();
        // As Kafka does on a clean stop, so that a lock file found later is a new one.
        if let Some((_, path)) = held.as_ref().and_then(|held| held.kafka.as_ref()) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Held {
    // Closing is not enough: a child that our host is just starting shares the descriptors.
    fn drop(&mut self) {
        if let Some((kafka, _)) = &self.kafka {
            let _ = set_record_lock(kafka, libc::F_UNLCK);
        }
        let _ = self.dir.unlock();
    }
}

/// There, a lock on a directory binds only this host, so two hosts could write the same logs.
fn refuse_shared(file_system: u32) -> io::Result<()> {
    match NETWORK_FILE_SYSTEMS
        .iter()
        .find(|(magic, _)| *magic == file_system)
    {
        None => Ok(()),
        Some((_, name)) => Err(io::Error::new(
            ErrorKind::Unsupported,
            format!(
                "it is on {name}, where no lock keeps another host out; use a local disk or a block device"
            ),
        )),
    }
}

/// Locks the whole file on behalf of this descriptor, not of the process: closing some other
/// descriptor of the same file then leaves the lock in place.
fn set_record_lock(file: &File, kind: libc::c_int) -> io::Result<()> {
    // SAFETY: `flock` holds only integers. Zeros mean "from the start, without end".
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    // SAFETY: `file` keeps the descriptor open, and `lock` outlives the call.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => Err(ErrorKind::WouldBlock.into()),
        _ => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{FlockOperation::NonBlockingLockExclusive, fcntl_lock};

    use super::*;

    #[test]
    fn nfs_is_refused_by_name() {
        let refusal = refuse_shared(libc::NFS_SUPER_MAGIC as u32).unwrap_err();
        assert!(refusal.to_string().starts_with("it is on NFS"));
        refuse_shared(libc::EXT4_SUPER_MAGIC as u32).unwrap();
    }

    #[test]
    fn kafka_and_the_engine_exclude_each_other() {
        let dir = tempfile::tempdir().unwrap();
        let kafka = File::create(dir.path().join(KAFKA_LOCK)).unwrap();

        let ours = RealLock::acquire(dir.path()).unwrap();
        assert_eq!(
            fcntl_lock(&kafka, NonBlockingLockExclusive),
            Err(Errno::AGAIN)
        );
        drop(ours);

        fcntl_lock(&kafka, NonBlockingLockExclusive).unwrap();
        let refusal = RealLock::acquire(dir.path()).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::WouldBlock);

        drop(kafka);
        RealLock::acquire(dir.path()).unwrap();
    }
}
