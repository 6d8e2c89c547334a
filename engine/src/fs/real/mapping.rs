//! Read-only mappings, and owned views of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::{io, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw};

use super::ahead::MapAhead;
use super::quota::Permit;
use crate::fs::seam::check_view;
use crate::fs::{DirLock, Mapping};

/// Raw, because the file's tail is still being written: a slice over all of it would be unsound.
pub(super) struct RealMapping {
    map: Arc<MmapRaw>,
    ahead: MapAhead,
    asked_ahead: AtomicUsize,
    _permit: Permit<'static>,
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
            map: map.into(),
            _permit: permit,
            ahead,
            asked_ahead: AtomicUsize::new(0),
            _lock: lock,
        })
    }
}

impl Mapping for RealMapping {
    fn fault_in(&self, range: Range<u64>) -> io::Result<()> {
        let range = check_view(range, self.map.len())?;
        if range.is_empty() {
            return Ok(());
        }
        self.ahead.note_read(&self.map, &self.asked_ahead, &range);
        (self.map).advise_range(Advice::PopulateRead, range.start, range.len())
    }

    fn view(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let range = check_view(range, self.map.len())?;
        Ok(Bytes::from_owner(View {
            mapping: self,
            range,
        }))
    }
}

struct View {
    mapping: Arc<RealMapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        let base = self.mapping.map.as_ptr();
        // SAFETY: the bytes must be mapped, and must neither change nor vanish. `view` checked the
        // range against the mapping, which we keep alive. The engine leaves viewed bytes alone, as
        // `Mapping::view` demands, but for the scrub, which may write a batch over itself: the bytes
        // that it has just read from these pages, so no value changes. The directory lock keeps
        // other engines out, and the pages have been faulted in. A foreign writer is beyond us, as is
        // a page that is evicted after that and then cannot be read (SIGBUS).
        unsafe { slice::from_raw_parts(base.add(self.range.start), self.range.len()) }
    }
}
