//! A read-only view of one log's files as they would be once the journal had been replayed.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::format::journal::Entry;
use crate::fs::{Access, Backend, DirEntry, DirLock, Disk, Mapping, RawFile, View, refuse_change};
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

/// A disk that shows the files as they are, and refuses every change.
pub(crate) fn read_only(disk: &Disk) -> Disk {
    replaying(disk, Path::new(""), &[])
}

/// The same, with `entries` laid over the segments in `dir`.
pub(super) fn replaying(disk: &Disk, dir: &Path, entries: &[Entry]) -> Disk {
    let mut patches = BTreeMap::new();
    for own in entries.chunk_by(|a, b| a.place.segment == b.place.segment) {
        let patch = |entry: &Entry| Patch {
            position: entry.place.position.into(),
            bytes: entry.bytes.clone(),
        };
        let path = log_path(dir, own[0].place.segment);
        patches.insert(path, own.iter().map(patch).collect());
    }
    let below = disk.backend();
    Overlay { below, patches }.into_disk()
}

struct Overlay {
    below: Arc<dyn Backend>,
    /// The patches of each segment file, in order.
    patches: BTreeMap<PathBuf, Arc<[Patch]>>,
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
    patches: Arc<[Patch]>,
}

impl RawFile for PatchedFile {
    fn len(&self) -> io::Result<u64> {
        let len = self.below.as_ref().map_or(Ok(0), |file| file.len())?;
        Ok(patched_len(len, &self.patches))
    }

    /// Reads one patch, or the file up to the next. The bytes under a patch are never read, as
    /// the replay may mend a block there that is unreadable now.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let passed = (self.patches).partition_point(|patch| patch.end() <= position);
        let next = self.patches.get(passed);
        if let Some(patch) = next.filter(|patch| patch.position <= position) {
            return (&patch.bytes[(position - patch.position) as usize..]).read(buffer);
        }
        let room = next.map_or(u64::MAX, |patch| patch.position - position);
        let len = room.min(buffer.len() as u64) as usize;
        let read = match &self.below {
            Some(file) => file.read_at(&mut buffer[..len], position)?,
            None => 0,
        };
        if read == 0 && next.is_some() {
            // A write past the end of a file leaves zeros before it.
            buffer[..len].fill(0);
            return Ok(len);
        }
        Ok(read)
    }

    fn write_at(&self, _: &[IoSlice<'_>], _: u64) -> io::Result<usize> {
        refuse_change()
    }

    fn wait(&self, span: Duration) {
        self.below.iter().for_each(|file| file.wait(span));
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
