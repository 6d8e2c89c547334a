//! What a back end must do. Back ends only translate: retries and error context live above.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

/// The unit that the disk overwrites whole or not at all.
pub(crate) const SECTOR: usize = 512;
/// The alignment, in memory and in the file, of every direct write.
pub(crate) const BLOCK: usize = 4096;
/// Files synced at once, and so held open at once.
pub(super) const SYNC_WIDTH: usize = 32;

/// A file system. Names become durable only when their directory is synced.
pub(crate) trait Backend: Send + Sync {
    /// Keeps other engines, and Kafka, out of `dir`. Fails with `WouldBlock` if one is there.
    fn lock(&self, dir: &Path) -> io::Result<Arc<dyn DirLock>>;
    /// Creates one level. Fails with `AlreadyExists` if the name is taken.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The same, for its owner alone. If the name is another user's, it fails with `PermissionDenied`.
    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        self.create_dir(path)
    }
    /// The entries of `dir`, sorted by name.
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn RawFile>>;
    /// Opens an existing file for writes that are durable when they return.
    fn open_durable(&self, path: &Path) -> io::Result<Box<dyn DurableWriter>>;
    /// Renames within one directory, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives the file at `from` the new name `to` as well. Fails where the file system cannot.
    fn link(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Syncs all of `files`, at once where it can, and gives one result for each.
    /// A file's sync covers its bytes and length; a directory's covers its names.
    fn sync(&self, files: &[&dyn RawFile]) -> Vec<io::Result<()>>;
    /// Syncs every file and directory in the file system of `dir`. It reports only failures since `dir`
    /// was opened, names no file, and before Linux 5.8 reports none. So it is only for files that can be made again.
    fn sync_file_system(&self, dir: &dyn RawFile) -> io::Result<()>;
    /// Whether recovery may use several threads. A simulation needs its calls in one order.
    fn allows_threads(&self) -> bool {
        false
    }
    /// The bytes that can still be written to the file system of `dir`.
    fn free_bytes(&self, _dir: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// How often, and how long in all, syncs and durable writes have waited for a real device.
    fn device_waits(&self) -> super::DeviceWaits {
        super::DeviceWaits::default()
    }
    /// How long a simulated disk holds up the next step of a task, if it does.
    fn hold_up(&self) -> Option<Duration> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Read,
    /// Like `Read`, but from the device and not the page cache, where the file system allows it.
    Device,
    /// Read and write an existing file.
    Write,
    /// Like `Write`, for whole, aligned blocks that bypass the page cache. Opening or writing fails
    /// with `InvalidInput` where the file system refuses that.
    Direct,
    /// Like `Write`, creating the file if it is missing. Never truncates.
    Create,
    /// A directory, only to be synced.
    Directory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DirEntry {
    pub name: OsString,
    /// Whether it is, or links to, a directory.
    pub is_dir: bool,
    /// A file's length; 0 for anything else.
    pub len: u64,
}

/// The file on which a running Kafka broker holds an exclusive record lock.
pub(crate) const KAFKA_LOCK: &str = ".lock";

/// Held until it is released or dropped.
pub(crate) trait DirLock: Send + Sync {
    fn release(&self);
}

/// An open file. Reads and writes may be short.
pub(crate) trait RawFile: Any + Send + Sync {
    fn len(&self) -> io::Result<u64>;

    /// Whether it has more than one name.
    fn is_shared(&self) -> io::Result<bool> {
        Ok(false)
    }
    /// The descriptor of a real file, for io_uring.
    fn descriptor(&self) -> Option<RawFd> {
        None
    }
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    fn write_at(&self, buffers: &[IoSlice<'_>], position: u64) -> io::Result<usize>;
    /// Gives the device time before a read is tried again.
    fn wait(&self, span: Duration);
    /// Asks that overwrites of this empty file need no new space. Most file systems never do.
    fn forbid_copy_on_write(&self) {}
    /// Reserves space without changing the length. Succeeds where that is not supported.
    fn reserve(&self, range: Range<u64>) -> io::Result<()>;
    /// Sets the length, and gives back any space reserved past it.
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Starts writing `range` to the device. Promises nothing, and leaves errors to the sync.
    fn start_writeback(&self, range: Range<u64>);
    /// Lets the page cache drop `range`, which has been synced.
    fn evict(&self, _range: Range<u64>) {}
    /// Maps the first `capacity` bytes read-only; the file may still be shorter than that.
    /// The mapping and its views keep `lock` alive, and need no descriptor.
    /// Fails where the process has too many mappings, or the kernel cannot fault them in.
    fn map(&self, capacity: u64, lock: Arc<dyn DirLock>) -> io::Result<Arc<dyn Mapping>>;
}

pub(crate) enum Fetched {
    /// The pages are faulted in.
    Mapped,
    /// The bytes were read ahead, past the page cache.
    Buffered(Bytes),
}

pub(crate) trait Mapping: Send + Sync {
    /// Says how much of the file is written. Only that is fetched ahead of a sequential reader.
    fn note_written(&self, _len: u64) {}
    /// Brings `range` into memory. Fails where touching its pages would raise `SIGBUS`. It may open
    /// the file again, so the path must still name it.
    fn fetch(&self, range: Range<u64>) -> io::Result<Fetched>;
    /// An owned view. The caller has faulted `range` in, and neither changes nor cuts
    /// those bytes while the view lives. The simulated disk checks this. They may be written
    /// again with the values that they have, as the scrub does to mend the device's copy.
    fn view(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes>;
}

/// Overwrites allocated blocks, past the page cache where it can.
pub(crate) trait DurableWriter: Send {
    /// Writes whole, aligned blocks. What it reports as written is durable; it may be short.
    fn write_at(&mut self, blocks: &[u8], position: u64) -> io::Result<usize>;
    /// Whether writes bypass the page cache (`O_DIRECT`).
    fn is_direct(&self) -> bool;
}

/// Refuses a direct write that is not whole blocks, even where the host would take it.
pub(super) fn check_aligned(blocks: &[u8], position: u64) -> io::Result<()> {
    if blocks.as_ptr().addr().is_multiple_of(BLOCK)
        && blocks.len().is_multiple_of(BLOCK)
        && position.is_multiple_of(BLOCK as u64)
    {
        return Ok(());
    }
    let len = blocks.len();
    Err(io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("a direct write of {len} bytes at {position} is not whole, aligned blocks"),
    ))
}

/// Refuses a view that its [`Mapping`] does not cover.
pub(super) fn check_view(range: Range<u64>, capacity: usize) -> io::Result<Range<usize>> {
    if range.start <= range.end && range.end <= capacity as u64 {
        return Ok(range.start as usize..range.end as usize);
    }
    Err(io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("bytes {range:?} are outside a mapping of {capacity}"),
    ))
}
