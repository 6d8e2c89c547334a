//! Read-only mappings, and owned views of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::{io, slice};

use bytes::Bytes;
use memmap2::{MmapOptions, MmapRaw};

use super::ahead::MapAhead;
use crate::disk::seam::check_view;
use crate::disk::{DirLock, Mapping};

/// Raw, because the file's tail is still being written: a slice over all of it would be unsound.
pub(super) struct RealMapping {
    map: Arc<MmapRaw>,
    ahead: MapAhead,
    asked_ahead: AtomicUsize,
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
        let map = MmapOptions::new().len(len).map_raw_read_only(file)?.into();
        Ok(Self {
            map,
            ahead,
            asked_ahead: AtomicUsize::new(0),
            _lock: lock,
        })
    }
}

impl Mapping for RealMapping {
    fn view(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let range = check_view(range, self.map.len())?;
        self.ahead.note_read(&self.map, &self.asked_ahead, &range);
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
        // other engines out. A foreign writer or a media error (SIGBUS) is beyond us.
        unsafe { slice::from_raw_parts(base.add(self.range.start), self.range.len()) }
    }
}
