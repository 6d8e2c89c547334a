//! A read-only view of one log's files as they would be once the journal had been replayed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::error::Result;
use crate::format::batch::Batches;
use crate::format::journal::Entry;
use crate::fs::{
    Access, Backend, DirEntry, DirLock, Disk, Mapping, RawFile, View, if_present, refuse_change,
};
use crate::log::meta::LogPosition;
use crate::log::segment::log_path;

/// Whole batches that belong at a position in a segment.
#[derive(Clone)]
struct Patch {
    position: u64,
    bytes: Bytes,
}

impl Patch {
    fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }
}

/// Lays patches over what it reads.
pub(super) struct Overlay {
    below: Arc<dyn Backend>,
    /// The patches of each segment file, in order.
    patches: BTreeMap<PathBuf, Vec<Patch>>,
}

impl Overlay {
    /// Shows the files as they are.
    pub fn bare(below: Arc<dyn Backend>) -> Self {
        let patches = BTreeMap::new();
        Self { below, patches }
    }

    /// Shows the log in `dir` with what `entries` hold past its mark.
    pub fn replaying(
        below: Arc<dyn Backend>,
        dir: &Path,
        mark: LogPosition,
        entries: &[Entry],
    ) -> Self {
        let mut overlay = Self::bare(below);
        let past = |entry: &Entry| entry.past(mark.segment, mark.position);
        for Entry { place, bytes } in entries.iter().filter_map(past) {
            let patches = overlay.patches.entry(log_path(dir, place.segment));
            patches.or_default().push(Patch {
                position: place.position.into(),
                bytes,
            });
        }
        overlay
    }

    /// How many records the patches hold that the files on `disk` do not.
    pub fn records_lacking(&self, disk: &Disk) -> Result<u64> {
        let mut lacking = 0;
        for (path, patches) in &self.patches {
            let file = if_present(disk.open(path, Access::Read))?;
            let len = file.as_ref().map_or(Ok(0), |file| file.len())?;
            for patch in patches {
                let stored = match &file {
                    Some(file) if patch.position < len => {
                        file.read_or_zeros(patch.position..patch.end().min(len))?
                    }
                    _ => Vec::new(),
                };
                let mut rest = &stored[..];
                for batch in Batches::new(patch.bytes.clone()).flatten() {
                    if !rest.starts_with(batch.bytes()) {
                        lacking += u64::from(batch.header().record_count());
                    }
                    rest = rest.get(batch.bytes().len()..).unwrap_or_default();
                }
            }
        }
        Ok(lacking)
    }
}

fn patched_len(len: u64, patches: &[Patch]) -> u64 {
    patches.last().map_or(len, |last| last.end().max(len))
}

impl View for Overlay {
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = match self.below.list(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.patches.is_empty() => {
                Vec::new()
            }
            listed => listed?,
        };
        for (path, patches) in &self.patches {
            let Some(name) = path.file_name().filter(|_| path.parent() == Some(dir)) else {
                continue;
            };
            match entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name)) {
                Ok(found) => entries[found].len = patched_len(entries[found].len, patches),
                Err(place) => {
                    let (name, is_dir, len) = (name.to_owned(), false, patched_len(0, patches));
                    entries.insert(place, DirEntry { name, is_dir, len });
                }
            }
        }
        Ok(entries)
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn RawFile>> {
        let patches = self.patches.get(path).cloned().unwrap_or_default();
        let below = match self.below.open(path, Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound && !patches.is_empty() => None,
            opened => Some(opened?),
        };
        Ok(Arc::new(PatchedFile { below, patches }))
    }
}

struct PatchedFile {
    below: Option<Arc<dyn RawFile>>,
    patches: Vec<Patch>,
}

impl RawFile for PatchedFile {
    fn len(&self) -> io::Result<u64> {
        let len = self.below.as_ref().map_or(Ok(0), |file| file.len())?;
        Ok(patched_len(len, &self.patches))
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut len = match &self.below {
            Some(file) => file.read_at(buffer, position)?,
            None => 0,
        };
        if len == 0 {
            // A write past the end of a file leaves zeros before it.
            let rest = patched_len(0, &self.patches).saturating_sub(position);
            len = rest.min(buffer.len() as u64) as usize;
            buffer[..len].fill(0);
        }
        let end = position + len as u64;
        let first = (self.patches).partition_point(|patch| patch.end() <= position);
        let reached = self.patches[first..].iter();
        for patch in reached.take_while(|patch| patch.position < end) {
            let (from, to) = (patch.position.max(position), patch.end().min(end));
            let seen_from = |origin: u64| (from - origin) as usize..(to - origin) as usize;
            if from < to {
                buffer[seen_from(position)]
                    .copy_from_slice(&patch.bytes[seen_from(patch.position)]);
            }
        }
        Ok(len)
    }

    fn write_at(&self, _: &[IoSlice<'_>], _: u64) -> io::Result<usize> {
        refuse_change()
    }

    fn reserve(&self, _: Range<u64>) -> io::Result<()> {
        refuse_change()
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        refuse_change()
    }

    fn start_writeback(&self, _: Range<u64>) {}

    fn map(&self, _: u64, _: Arc<dyn DirLock>) -> io::Result<Arc<dyn Mapping>> {
        refuse_change()
    }
}
