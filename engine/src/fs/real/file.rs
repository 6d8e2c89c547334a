//! An open file or directory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::fs::{FallocateFlags, IFlags, Mode, OFlags, ioctl_getflags, ioctl_setflags};
use rustix::io::{Errno, retry_on_intr};

use super::ahead::{ReadAhead, WINDOW_BYTES};
use super::direct;
use super::mapping::RealMapping;
use crate::fs::{Access, BLOCK, DirLock, Mapping, RawFile};

pub(super) struct RealFile {
    file: File,
    path: PathBuf,
    is_dir: bool,
    is_direct: bool,
    ahead: ReadAhead,
}

impl RealFile {
    pub fn open(path: &Path, access: Access, ahead: ReadAhead) -> io::Result<Self> {
        let flags = match access {
            Access::Read | Access::Device => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Direct => OFlags::RDWR | OFlags::DIRECT,
            Access::Create => OFlags::RDWR | OFlags::CREATE,
            Access::Directory => OFlags::RDONLY | OFlags::DIRECTORY,
        };
        // Without `NONBLOCK`, a pipe that bears a segment's name would hang us here.
        let file = open(path, flags | OFlags::NONBLOCK)?;
        if access == Access::Direct {
            // io_uring would take the flag as a wish never to wait.
            rustix::fs::fcntl_setfl(&file, OFlags::DIRECT)?;
        }
        let is_dir = access == Access::Directory;
        if !is_dir {
            let kind = file.metadata()?.file_type();
            if kind.is_dir() {
                return Err(Errno::ISDIR.into());
            } else if !kind.is_file() {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "not a regular file",
                ));
            }
        }
        Ok(Self {
            is_direct: access == Access::Device && direct::bypass_cache(&file),
            file,
            path: path.to_owned(),
            is_dir,
            ahead,
        })
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.is_dir {
            self.file.sync_all()
        } else {
            self.file.sync_data()
        }
    }

    pub fn start_whole_writeback(&self) {
        self.start_writeback(0..i64::MAX as u64);
    }
}

/// Opens `path` so that no program started by our host inherits it.
pub(super) fn open(path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    let mode = Mode::from_raw_mode(0o666);
    retry_on_intr(|| rustix::fs::open(path, flags | OFlags::CLOEXEC, mode)).map(File::from)
}

impl AsFd for RealFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl RawFile for RealFile {
    fn descriptor(&self) -> Option<RawFd> {
        Some(self.file.as_raw_fd())
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn is_shared(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.nlink() > 1)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        if self.is_direct {
            return direct::read_at(&self.file, buffer, position);
        }
        let read = retry_on_intr(|| rustix::io::pread(self, &mut *buffer, position));
        if read == Err(Errno::IO) && buffer.len() <= BLOCK {
            // One bad sector fails every read of its folio, which may be as large as a
            // huge page. Without that folio, the next attempt reads this block on its own.
            let start = position - position % WINDOW_BYTES as u64;
            self.evict(start..start + WINDOW_BYTES as u64);
        }
        Ok(read?)
    }

    fn write_at(&self, buffers: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        Ok(retry_on_intr(|| {
            rustix::io::pwritev(self, buffers, position)
        })?)
    }

    fn wait(&self, span: Duration) {
        thread::sleep(span);
    }

    fn forbid_copy_on_write(&self) {
        // This is `chattr +C`, for btrfs. Others refuse it, and need nothing.
        let _ = ioctl_getflags(self).and_then(|flags| ioctl_setflags(self, flags | IFlags::NOCOW));
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (flags, len) = (FallocateFlags::KEEP_SIZE, range.end - range.start);
        match retry_on_intr(|| rustix::fs::fallocate(self, flags, range.start, len)) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        // Reserved space is given back only by a truncation that does not grow the file.
        if len > self.len()? {
            self.file.set_len(len)?;
        }
        self.file.set_len(len)
    }

    fn start_writeback(&self, range: Range<u64>) {
        // To the kernel, a length of 0 means the whole rest of the file.
        if let (Ok(start), Ok(end)) = (i64::try_from(range.start), i64::try_from(range.end))
            && start < end
        {
            // The waiting flags would consume an error that the sync must report.
            let flags = libc::SYNC_FILE_RANGE_WRITE;
            // SAFETY: the call takes no pointer, and `self` keeps the descriptor open.
            unsafe { libc::sync_file_range(self.file.as_raw_fd(), start, end - start, flags) };
        }
    }

    fn evict(&self, range: Range<u64>) {
        if let Some(len) = std::num::NonZeroU64::new(range.end.saturating_sub(range.start)) {
            // Only advice: the pages may as well stay.
            let _ = rustix::fs::fadvise(
                &self.file,
                range.start,
                Some(len),
                rustix::fs::Advice::DontNeed,
            );
        }
    }

    fn map(&self, capacity: u64, lock: Arc<dyn DirLock>) -> io::Result<Arc<dyn Mapping>> {
        let mapping =
            RealMapping::new((&self.file, &self.path), capacity, self.ahead.clone(), lock)?;
        Ok(Arc::new(mapping))
    }
}
