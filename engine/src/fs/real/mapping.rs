//! Read-only mappings, and owned views of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, ptr, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::mm::{self, MremapFlags};

use super::ahead::{MapAhead, Readers, WINDOW_BYTES, Windows};
use super::quota::Permit;
use crate::fs::seam::check_view;
use crate::fs::{DirLock, Mapping};

pub(super) struct RealMapping {
    pages: Arc<Pages>,
    written: AtomicUsize,
    readers: Readers,
    ahead: MapAhead,
    _lock: Arc<dyn DirLock>,
}

impl RealMapping {
    pub fn new(
        file: &File,
        capacity: u64,
        ahead: MapAhead,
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
                huge: OnceLock::new(),
                _permit: permit,
            }),
            written: AtomicUsize::new(0),
            readers: Readers::default(),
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

    fn fault_in(&self, range: Range<u64>) -> io::Result<()> {
        let range = check_view(range, self.pages.map.len())?;
        if range.is_empty() {
            return Ok(());
        }
        if let Some(ahead) = self.readers.note(&range) {
            let written = self.written.load(Relaxed);
            (self.ahead).request(&self.pages, ahead.start..ahead.end.min(written));
            // A reader that outran the threads would fill their windows with small folios.
            let first = range.start - range.start % WINDOW_BYTES;
            let starts = (first..range.end).step_by(WINDOW_BYTES);
            (starts.filter(|start| start + WINDOW_BYTES <= written))
                .for_each(|start| self.pages.fetch_whole(start));
        }
        self.pages.populate(range)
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
    /// Made for the first sequential reader, where the host allows it.
    huge: OnceLock<Option<HugeAlias>>,
    _permit: Permit<'static>,
}

impl Pages {
    /// Past the file's end, or on bad media, this fails where a touch would raise `SIGBUS`.
    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        (self.map).advise_range(Advice::PopulateRead, range.start, range.len())
    }

    /// Has the kernel read the window at `start` in one piece, unless its first page is cached.
    fn fetch_whole(&self, start: usize) {
        if let Some(alias) = self.huge.get_or_init(|| HugeAlias::of(&self.map).ok()) {
            // The populate that follows reports any failure.
            let _ = alias.advise(start..start + 1, mm::Advice::LinuxPopulateRead);
        }
    }
}

impl Windows for Pages {
    fn prepare(&self, window: Range<usize>) {
        // A direct write to the file's tail would throw a huge folio there out of the cache again.
        if window.len() == WINDOW_BYTES {
            self.fetch_whole(window.start);
        }
        let _ = self.populate(window);
    }
}

/// A second mapping of the same file, in which a fault reads exactly one huge page. The same
/// advice on the first mapping would make every small random read fetch 2 MiB too.
struct HugeAlias {
    address: usize,
    len: usize,
    _permit: Permit<'static>,
}

impl HugeAlias {
    fn of(map: &MmapRaw) -> io::Result<Self> {
        let len = map.len();
        let permit = Permit::for_process(len as u64)?;
        // SAFETY: with an old size of 0, the call leaves the shared mapping `map` as it is, and maps
        // its pages again at an address that was free.
        let address = unsafe { mm::mremap(map.as_mut_ptr().cast(), 0, len, MremapFlags::MAYMOVE) }?;
        let alias = Self {
            address: address.expose_provenance(),
            len,
            _permit: permit,
        };
        alias.advise(0..len, mm::Advice::LinuxHugepage)?;
        // Otherwise the kernel reads further ahead by itself, and in smaller folios.
        alias.advise(0..len, mm::Advice::Random)?;
        Ok(alias)
    }

    fn advise(&self, range: Range<usize>, advice: mm::Advice) -> io::Result<()> {
        let range = check_view(range.start as u64..range.end as u64, self.len)?;
        let start = ptr::with_exposed_provenance_mut(self.address + range.start);
        // SAFETY: the range lies in our own mapping, into which no reference ever points.
        Ok(unsafe { mm::madvise(start, range.len(), advice) }?)
    }
}

impl Drop for HugeAlias {
    fn drop(&mut self) {
        // SAFETY: the mapping is our own, and no reference points into it.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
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
    use std::os::unix::fs::FileExt;
    use std::thread;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::fs::Backend;
    use crate::fs::real::RealDisk;

    const READ_BYTES: u64 = 256 << 10;

    fn is_cached(mapping: &RealMapping, position: usize) -> bool {
        let (page, mut state) = (mapping.pages.map.as_mut_ptr().wrapping_add(position), 0);
        // SAFETY: the call fills in one byte for the one page, and touches nothing else.
        assert_eq!(unsafe { libc::mincore(page.cast(), 1, &mut state) }, 0);
        state & 1 == 1
    }

    #[test]
    fn a_sequential_reader_has_pages_fetched_ahead_and_an_error_where_the_file_is_cut() {
        let dir = tempfile::tempdir().unwrap();
        let (file, len) = (tempfile::tempfile_in(&dir).unwrap(), 32 << 20);
        // The rest is a hole, which is not in the cache until it is read.
        file.write_all_at(b"last", len - 4).unwrap();
        let lock = RealDisk::default().lock(dir.path()).unwrap();
        let mapping = RealMapping::new(&file, 2 * len, MapAhead::default(), lock).unwrap();
        // As if someone had cut the file short.
        mapping.note_written(2 * len);
        let read = |range: Range<u64>| {
            let mut starts = range.step_by(READ_BYTES as usize);
            starts.try_for_each(|start| mapping.fault_in(start..start + READ_BYTES))
        };

        read(0..8 << 20).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_cached(&mapping, 22 << 20) {
            assert!(Instant::now() < deadline, "nothing was fetched ahead");
            thread::yield_now();
        }
        read(8 << 20..len).unwrap();
        assert!(read(len..2 * len).is_err());
        assert_eq!(Arc::new(mapping).view(len - 4..len).unwrap(), "last");
    }
}
