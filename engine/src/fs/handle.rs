//! The disk as the engine uses it: short transfers are retried, and errors name their file.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::expendable::Expendable;
use super::seam::{
    Access, BLOCK, Backend, DirEntry, DirLock, DurableWriter, Mapping, RawFile, SYNC_WIDTH,
};
use crate::error::{Damage, Error, Flaw, Result};

/// The kernel's limit on the buffers of one write.
const BUFFERS_MAX: usize = 1024;
const COPY_BYTES: u64 = 1 << 20;
/// The waits between the reads of a block, before it counts as unreadable. They outlast a device
/// that fails every read for a moment, as when it is reset.
const READ_WAITS: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_secs(1),
];
const BAD_FILES_MAX: usize = 1024;

/// The files in which a block has stayed unreadable through all the waits. Their reads wait no
/// more, or each reader of each bad block would hold its thread for that long.
type BadFiles = Mutex<BTreeSet<Arc<Path>>>;

#[derive(Clone)]
pub(crate) struct Disk {
    backend: Arc<dyn Backend>,
    expendable: Arc<Expendable>,
    bad_files: Arc<BadFiles>,
}

#[derive(Clone)]
pub(crate) struct File {
    raw: Arc<dyn RawFile>,
    path: Arc<Path>,
    expendable: Arc<Expendable>,
    bad_files: Arc<BadFiles>,
}

/// A file whose writes are durable when they return.
pub(crate) struct DurableFile {
    raw: Box<dyn DurableWriter>,
    path: PathBuf,
}

/// Takes "not found" for an answer.
pub(crate) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_io(ErrorKind::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

/// For a file that the state vouches for, whose absence is damage.
pub(crate) fn must_exist<T>(path: &Path, opened: Result<T>) -> Result<T> {
    if_present(opened)?.ok_or_else(|| Damage::new(path, 0u64, Flaw::Missing).into())
}

/// Where a file is written before it is renamed to `path`.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

fn context<T>(action: &'static str, path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::io(action, path, cause))
}

/// The page cache reports bad media as `EIO`. A direct read passes on the device's own reason.
fn is_media_error(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EIO | libc::ENODATA | libc::EILSEQ)
    )
}

/// Splits `range` at the boundaries of blocks.
fn blocks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let first = range.start - range.start % BLOCK as u64;
    (first..range.end)
        .step_by(BLOCK)
        .map(move |start| start.max(range.start)..range.end.min(start + BLOCK as u64))
}

/// Repeats `transfer`, which is told how much is done, until `len` bytes have moved.
fn transfer_all(
    len: usize,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut done = 0;
    while done < len {
        match transfer(done) {
            Ok(0) => break,
            Ok(moved) => done += moved,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}

fn write_all(len: usize, write: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    if transfer_all(len, write)? < len {
        return Err(ErrorKind::WriteZero.into());
    }
    Ok(())
}

impl Disk {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let expendable = Expendable::new(Arc::clone(&backend)).into();
        Self {
            backend,
            expendable,
            bad_files: Arc::default(),
        }
    }

    /// The files that any operation removes before it fails for lack of space.
    pub fn expendable(&self) -> &Expendable {
        &self.expendable
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.backend)
    }

    pub fn lock(&self, dir: &Path) -> Result<Arc<dyn DirLock>> {
        self.backend.lock(dir).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::InUse {
                dir: dir.to_owned(),
            },
            _ => Error::io("lock", dir, cause),
        })
    }

    /// Creates `dir`, and any missing parents, unless it exists.
    pub fn ensure_dir(&self, dir: &Path) -> Result<()> {
        self.ensure_dir_by(dir, || self.backend.create_dir(dir))
    }

    /// The same, with `dir` itself closed to other users. One that another user owns is refused.
    pub fn ensure_private_dir(&self, dir: &Path) -> Result<()> {
        self.ensure_dir_by(dir, || self.backend.create_private_dir(dir))
    }

    fn ensure_dir_by(&self, dir: &Path, create: impl Fn() -> io::Result<()>) -> Result<()> {
        let create = || self.expendable.make_way_for(&create);
        let mut created = create();
        if let (Err(cause), Some(parent)) = (&created, dir.parent())
            && cause.kind() == ErrorKind::NotFound
        {
            self.ensure_dir(parent)?;
            created = create();
        }
        match created {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => context("create", dir, result),
        }
    }

    pub fn list(&self, dir: &Path) -> Result<Vec<DirEntry>> {
        context("list", dir, self.backend.list(dir))
    }

    pub fn open(&self, path: &Path, access: Access) -> Result<File> {
        let opened = self
            .expendable
            .make_way_for(|| self.backend.open(path, access));
        Ok(File {
            raw: context("open", path, opened)?,
            expendable: Arc::clone(&self.expendable),
            bad_files: Arc::clone(&self.bad_files),
            path: path.into(),
        })
    }

    /// Opens an empty file that shares nothing with any earlier one of that name.
    pub fn create_anew(&self, path: &Path) -> Result<File> {
        self.remove_file(path)?;
        self.open(path, Access::Create)
    }

    pub fn open_durable(&self, path: &Path) -> Result<DurableFile> {
        let raw = context("open", path, self.backend.open_durable(path))?;
        Ok(DurableFile {
            raw,
            path: path.to_owned(),
        })
    }

    /// A whole file, if it exists and has at most `limit` bytes.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = if_present(self.open(path, Access::Read))? else {
            return Ok(None);
        };
        let len = file.len()?;
        (len <= limit).then(|| file.read(0..len)).transpose()
    }

    /// Puts the file that `fill` writes at `path`, whole or not at all. The name is durable
    /// once the directory is synced.
    pub fn replace(&self, path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let draft = draft_of(path);
        let file = self.create_anew(&draft)?;
        let result = fill(&file)
            .and_then(|()| self.sync(&file))
            .and_then(|()| self.rename(&draft, path));
        if result.is_err() {
            // Only to give the space back; the first error is the one to report.
            let _ = self.remove_file(&draft);
        }
        result
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let renamed = self
            .expendable
            .make_way_for(|| self.backend.rename(from, to));
        context("rename", from, renamed)
    }

    pub fn link(&self, from: &Path, to: &Path) -> Result<()> {
        context("link", from, self.backend.link(from, to))
    }

    /// Succeeds if there is no such file.
    pub fn remove_file(&self, path: &Path) -> Result<()> {
        if_present(context("remove", path, self.backend.remove_file(path))).map(drop)
    }

    /// Succeeds if there is no such directory.
    pub fn remove_dir(&self, path: &Path) -> Result<()> {
        if_present(context("remove", path, self.backend.remove_dir(path))).map(drop)
    }

    pub fn device_waits(&self) -> super::DeviceWaits {
        self.backend.device_waits()
    }

    /// How long a simulated disk holds up the next step of a task, if it does.
    pub fn hold_up(&self) -> Option<Duration> {
        self.backend.hold_up()
    }

    pub fn sync(&self, file: &File) -> Result<()> {
        self.sync_each([Ok(file.clone())]).into_iter().collect()
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.sync(&self.open(dir, Access::Directory)?)
    }

    /// Only for files that can be made again, as a failure may go unreported. Open `dir` before they
    /// are written, or another sync may take the report.
    pub fn sync_file_system(&self, dir: &File) -> Result<()> {
        let synced = self.backend.sync_file_system(&**dir.raw());
        context("sync the file system of", dir.path(), synced)
    }

    /// Makes the path to `dir` durable, in case any of it is new.
    pub fn sync_ancestors(&self, dir: &Path) -> Result<()> {
        for parent in dir.ancestors().skip(1) {
            let parent = if parent.as_os_str().is_empty() {
                Path::new(".")
            } else {
                parent
            };
            match self.sync_dir(parent) {
                // Nothing of ours can be new in a directory that we cannot read or sync.
                Err(error) if error.is_io(ErrorKind::PermissionDenied) => {}
                Err(error) if error.is_io(ErrorKind::InvalidInput) => {}
                synced => synced?,
            }
        }
        Ok(())
    }

    /// Syncs many files at once and gives a result for each. They are drawn from `files` a few
    /// at a time, so an iterator that opens them needs few descriptors.
    pub fn sync_each(&self, files: impl IntoIterator<Item = Result<File>>) -> Vec<Result<()>> {
        let mut files = files.into_iter().peekable();
        let mut results = Vec::new();
        while files.peek().is_some() {
            let wave: Vec<_> = files.by_ref().take(SYNC_WIDTH).collect();
            let raw: Vec<_> = wave.iter().flatten().map(|file| &*file.raw).collect();
            let mut synced = self.backend.sync(&raw).into_iter();
            results.extend(wave.into_iter().map(|file| {
                let path = file?.path;
                let unanswered = || Err(ErrorKind::UnexpectedEof.into());
                context("sync", &path, synced.next().unwrap_or_else(unanswered))
            }));
        }
        results
    }
}

impl File {
    pub(super) fn raw(&self) -> &Arc<dyn RawFile> {
        &self.raw
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> Result<u64> {
        context("measure", &self.path, self.raw.len())
    }

    /// Whether it has more than one name.
    pub fn is_shared(&self) -> Result<bool> {
        context("count the links of", &self.path, self.raw.is_shared())
    }

    /// Exactly the bytes of `range`. A file that ends before it does is damaged, and so is one
    /// with a block that the device fails to read for over a second.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match self.read_once(&mut bytes, range.start) {
            Err(Error::Io { cause, .. }) if is_media_error(&cause) => {
                for block in blocks(range.clone()) {
                    let [from, to] = [block.start, block.end].map(|at| (at - range.start) as usize);
                    self.read_block(&mut bytes[from..to], block.start)?;
                }
            }
            read => read?,
        }
        Ok(bytes)
    }

    /// Like [`read`](Self::read), with zeros in the place of each unreadable block.
    pub fn read_or_zeros(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.rescue(range, &mut None)
    }

    /// Also notes the first unreadable block in `first`, unless that holds one.
    fn rescue(&self, range: Range<u64>, first: &mut Option<Damage>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let from = range.start + bytes.len() as u64;
            match self.read(from..range.end) {
                Ok(rest) if bytes.is_empty() => return Ok(rest),
                Ok(rest) => return Ok([bytes, rest].concat()),
                Err(Error::Damaged(bad)) if bad.is_unreadable() => {
                    bytes.extend(self.rescue(from..bad.position, first)?);
                    let end = (bad.position + 1).next_multiple_of(BLOCK as u64);
                    bytes.resize((end.min(range.end) - range.start) as usize, 0);
                    first.get_or_insert(bad);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn read_once(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        let read = transfer_all(buffer.len(), |done| {
            self.raw
                .read_at(&mut buffer[done..], position + done as u64)
        });
        match context("read", &self.path, read)? {
            len if len == buffer.len() => Ok(()),
            len => Err(Damage::new(&self.path, position + len as u64, Flaw::Missing).into()),
        }
    }

    fn read_block(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        let is_known_bad = self.bad_files.lock().contains(&self.path);
        let mut waits = (READ_WAITS.into_iter()).filter(|wait| wait.is_zero() || !is_known_bad);
        loop {
            match self.read_once(buffer, position) {
                Err(Error::Io { cause, .. }) if is_media_error(&cause) => {}
                read => return read,
            }
            match waits.next() {
                Some(wait) => self.raw.wait(wait),
                None => break,
            }
        }
        let mut bad_files = self.bad_files.lock();
        if bad_files.len() == BAD_FILES_MAX {
            bad_files.pop_first();
        }
        bad_files.insert(Arc::clone(&self.path));
        Err(Damage::new(&self.path, position, Flaw::Unreadable).into())
    }

    pub fn write(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.write_vectored(&mut [IoSlice::new(bytes)], position)
    }

    pub fn write_vectored(&self, mut buffers: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        let len = buffers.iter().map(|buffer| buffer.len()).sum();
        let written = write_all(len, |done| {
            let count = buffers.len().min(BUFFERS_MAX);
            let write = || self.raw.write_at(&buffers[..count], position + done as u64);
            let moved = self.expendable.make_way_for(write)?;
            IoSlice::advance_slices(&mut buffers, moved);
            Ok(moved)
        });
        if written.as_ref().is_err_and(is_media_error) {
            // To write part of a block, the kernel must first read the rest of it.
            for edge in [position, position + len as u64 - 1] {
                let start = edge - edge % BLOCK as u64;
                match self.read_block(&mut [0], start) {
                    Err(error) if error.is_unreadable() => return Err(error),
                    _ => {}
                }
            }
        }
        context("write", &self.path, written)
    }

    /// Writes `range` of `source` at `position`.
    pub fn copy_from(&self, source: &File, range: Range<u64>, position: u64) -> Result<()> {
        self.copy(|piece| source.read(piece), range, position)
    }

    /// The same for a damaged `source`, with zeros where it is unreadable. Returns the first such place.
    pub fn rescue_from(
        &self,
        source: &File,
        range: Range<u64>,
        position: u64,
    ) -> Result<Option<Damage>> {
        let mut first = None;
        self.copy(|piece| source.rescue(piece, &mut first), range, position)?;
        Ok(first)
    }

    fn copy(
        &self,
        mut read: impl FnMut(Range<u64>) -> Result<Vec<u8>>,
        range: Range<u64>,
        position: u64,
    ) -> Result<()> {
        for from in range.clone().step_by(COPY_BYTES as usize) {
            let bytes = read(from..range.end.min(from + COPY_BYTES))?;
            self.write(&bytes, position + (from - range.start))?;
        }
        Ok(())
    }

    pub fn reserve(&self, range: Range<u64>) -> Result<()> {
        let reserved = self
            .expendable
            .make_way_for(|| self.raw.reserve(range.clone()));
        context("reserve space in", &self.path, reserved)
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        context("shorten", &self.path, self.raw.set_len(len))
    }

    /// Ends a segment at `len`, if only the padding of a direct write or reserved space lies past
    /// that. Any other length is damage, which must stay as it is to be found.
    pub fn trim_padding(&self, len: u64) -> Result<()> {
        match [len, len.next_multiple_of(BLOCK as u64)].contains(&self.len()?) {
            true => self.set_len(len),
            false => Ok(()),
        }
    }

    /// For an empty file that is to be overwritten in place, even when the disk is full.
    pub fn forbid_copy_on_write(&self) {
        self.raw.forbid_copy_on_write();
    }

    pub fn start_writeback(&self, range: Range<u64>) {
        self.raw.start_writeback(range);
    }

    pub fn evict(&self, range: Range<u64>) {
        self.raw.evict(range);
    }

    pub fn map(&self, capacity: u64, lock: Arc<dyn DirLock>) -> Result<Arc<dyn Mapping>> {
        context("map", &self.path, self.raw.map(capacity, lock))
    }
}

impl DurableFile {
    pub fn write(&mut self, blocks: &[u8], position: u64) -> Result<()> {
        let written = write_all(blocks.len(), |done| {
            self.raw.write_at(&blocks[done..], position + done as u64)
        });
        context("write", &self.path, written)
    }

    pub fn is_direct(&self) -> bool {
        self.raw.is_direct()
    }
}
