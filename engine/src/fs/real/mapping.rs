//! Read-only mappings, and owned views of them.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw};
use parking_lot::Mutex;
use rustix::fs::OFlags;

use super::ahead::{Loaded, ReadAhead, WINDOW_BYTES, WindowBuffer, Windows};
use super::file::open;
use super::quota::Permit;
use crate::fs::seam::check_view;
use crate::fs::{DirLock, Fetched, Mapping};

/// Pages that were faulted in ahead of a reader count as faulted in for this long.
const FRESH_FOR: Duration = Duration::from_millis(50);

pub(super) struct RealMapping {
    pages: Arc<Pages>,
    written: AtomicUsize,
    ahead: ReadAhead,
    _lock: Arc<dyn DirLock>,
}

impl RealMapping {
    pub fn new(
        (file, path): (&File, &Path),
        capacity: u64,
        ahead: ReadAhead,
        lock: Arc<dyn DirLock>,
    ) -> io::Result<Self> {
        let len = usize::try_from(capacity).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let permit = Permit::for_process(capacity)?;
        let map = MmapOptions::new().len(len).map_raw_read_only(file)?;
        // A kernel before 5.14 refuses this advice even for no bytes.
        map.advise_range(Advice::PopulateRead, 0, 0)
            .map_err(|cause| {
                let lack = format!("MADV_POPULATE_READ is refused: {cause}");
                io::Error::new(io::ErrorKind::Unsupported, lack)
            })?;
        Ok(Self {
            pages: Arc::new(Pages {
                map,
                path: path.to_owned(),
                once_read: Mutex::default(),
                _permit: permit,
            }),
            written: AtomicUsize::new(0),
            ahead,
            _lock: lock,
        })
    }
}

impl Mapping for RealMapping {
    fn note_written(&self, len: u64) {
        let len = len.min(self.pages.map.len() as u64);
        self.written.store(len as usize, Relaxed);
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Fetched> {
        let mut range = check_view(range, self.pages.map.len())?;
        if range.is_empty() {
            return Ok(Fetched::Mapped);
        }
        match (self.ahead).read(&self.pages, self.written.load(Relaxed), &range) {
            Some(Loaded::Buffered(bytes)) => return Ok(Fetched::Buffered(bytes)),
            // The last page still tells whether the file has been cut short since.
            Some(Loaded::Mapped(time)) if time.elapsed() < FRESH_FOR => range.start = range.end - 1,
            _ => {}
        }
        self.pages.populate(range).map(|()| Fetched::Mapped)
    }

    fn view(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let range = check_view(range, self.pages.map.len())?;
        Ok(Bytes::from_owner(View {
            mapping: self,
            range,
        }))
    }
}

/// What the threads that read ahead share. It does not keep the directory locked.
struct Pages {
    /// Raw, because the file's tail is still being written: a slice over all of it would be unsound.
    map: MmapRaw,
    path: PathBuf,
    /// The windows that have been read past the page cache. One that is wanted again has several
    /// readers, so it goes into the cache.
    once_read: Mutex<BTreeSet<usize>>,
    _permit: Permit<'static>,
}

impl Pages {
    /// Past the file's end, or on bad media, this fails where a touch would raise `SIGBUS`.
    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        (self.map).advise_range(Advice::PopulateRead, range.start, range.len())
    }

    /// `position` is the start of a page.
    fn is_cached(&self, position: usize) -> bool {
        let (page, mut state) = (self.map.as_mut_ptr().wrapping_add(position), 0);
        // SAFETY: the call fills in one byte for the one page, and touches nothing else.
        unsafe { libc::mincore(page.cast(), 1, &mut state) != 0 || state & 1 == 1 }
    }

    fn read_directly(&self, window: &Range<usize>) -> Option<Bytes> {
        // Its first pages may have come in with the end of the window before.
        let is_cold =
            window.len() == WINDOW_BYTES && !self.is_cached(window.start + WINDOW_BYTES / 2);
        if !is_cold || !self.once_read.lock().insert(window.start) {
            return None;
        }
        let mut buffer = WindowBuffer::take()?;
        let file = open(
            &self.path,
            OFlags::RDONLY | OFlags::DIRECT | OFlags::NONBLOCK,
        )
        .ok()?;
        (file.read_exact_at(buffer.as_mut(), window.start as u64)).ok()?;
        Some(Bytes::from_owner(buffer))
    }
}

impl Windows for Pages {
    fn load(&self, window: Range<usize>) -> Option<Loaded> {
        match self.read_directly(&window) {
            Some(bytes) => Some(Loaded::Buffered(bytes)),
            None => (self.populate(window).ok()).map(|()| Loaded::Mapped(Instant::now())),
        }
    }
}

struct View {
    mapping: Arc<RealMapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        let base = self.mapping.pages.map.as_ptr();
        // SAFETY: the bytes must be mapped, and must neither change nor vanish. `view` checked the
        // range against the mapping, which we keep alive. The engine leaves viewed bytes alone, as
        // `Mapping::view` demands, but for the scrub, which may write a batch over itself: the bytes
        // that it has just read from these pages, so no value changes. The directory lock keeps
        // other engines out, and the pages have been faulted in. A foreign writer is beyond us, as is
        // a page that is evicted after that and then cannot be read (SIGBUS).
        unsafe { slice::from_raw_parts(base.add(self.range.start), self.range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::fs::real::RealDisk;
    use crate::fs::{Access, Backend};

    const READ_BYTES: usize = 300_000;

    #[test]
    fn a_cold_file_is_cached_by_its_second_pass_and_gives_an_error_where_it_is_cut() {
        // Beside the program, since a temporary folder may be in memory, where nothing is cold.
        let dir = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let (path, mut content) = (dir.path().join("file"), vec![0; 6 * WINDOW_BYTES + 77]);
        fastrand::Rng::with_seed(0).fill(&mut content);
        fs::write(&path, &content).unwrap();
        let (disk, len) = (RealDisk::default(), content.len());
        let file = disk.open(&path, Access::Write).unwrap();
        assert!(disk.sync(&[&*file]).iter().all(Result::is_ok));
        file.evict(0..len as u64);
        let (opened, lock) = (File::open(&path).unwrap(), disk.lock(dir.path()).unwrap());
        let mapping =
            RealMapping::new((&opened, &path), 2 * len as u64, ReadAhead::default(), lock);
        let mapping = Arc::new(mapping.unwrap());
        let is_cold = !mapping.pages.is_cached(WINDOW_BYTES / 2);
        mapping.note_written(len as u64);
        // Returns whether the bytes came past the page cache.
        let read = |start: usize| -> io::Result<bool> {
            let end = len.min(start + READ_BYTES);
            let (bytes, is_buffered) = match mapping.fetch(start as u64..end as u64)? {
                Fetched::Mapped => (Arc::clone(&mapping).view(start as u64..end as u64)?, false),
                Fetched::Buffered(bytes) => (bytes, true),
            };
            assert!(bytes == content[start..end]);
            Ok(is_buffered)
        };
        let starts = || (0..len).step_by(READ_BYTES);
        let pass = || starts().filter(|&start| read(start).unwrap()).count();
        assert_eq!(pass() > 0, is_cold);
        assert_eq!(pass(), 0);

        // The cut comes just after the pages were faulted in ahead.
        starts().take(10).for_each(|start| _ = read(start).unwrap());
        file.set_len(10 * READ_BYTES as u64 + 9).unwrap();
        assert!(read(10 * READ_BYTES).is_err());
    }
}
