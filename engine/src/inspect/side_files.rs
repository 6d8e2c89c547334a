//! Checks the files that no record depends on: indexes, Kafka's checkpoints, the spent journal.

use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

use super::note::{Note, NoteKind};
use crate::epochs::Epochs;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::batch::BatchHeader;
use crate::format::journal::JOURNAL_FILE;
use crate::fs::{Access, Disk, SECTOR, if_present};
use crate::ids::Offset;
use crate::kafka::checkpoints::{self, Checkpoint};
use crate::log::segment::{Segment, aborts_path, index_path, time_index_path};
use crate::volume::manifest::VolumeMeta;

/// Kafka's own default is 10 MiB.
const KAFKA_INDEX_BYTES_MAX: u64 = 256 << 20;
const KAFKA_INDEX_ENTRY_BYTES: usize = 8;
const JOURNAL_READ_SECTORS: u64 = 2048;

/// The note for a file that `check` finds bad or missing.
fn rebuildable(path: &Path, check: impl FnOnce() -> Result<()>) -> Result<Option<Note>> {
    let damage = match if_present(Error::damage_in(check()))? {
        Some(damage) => damage,
        None => Some(Damage::new(path, 0u64, Flaw::Missing)),
    };
    Ok(damage.map(|damage| Note::at(NoteKind::Rebuildable, &damage)))
}

/// Checks a segment's indexes against their checksums in the manifest.
pub(super) fn check_indexes(disk: &Disk, dir: &Path, segment: &Segment) -> Result<Vec<Note>> {
    let (offsets, times) = (segment.index.stored(), segment.time_index.stored());
    let (base, aborts) = (segment.base, segment.aborts.stored());
    let notes = [
        check_index(disk, &index_path(dir, base), offsets.len(), |file| {
            offsets.matches(file)
        })?,
        check_index(disk, &time_index_path(dir, base), times.len(), |file| {
            times.matches(file)
        })?,
        check_index(disk, &aborts_path(dir, base), aborts.len(), |file| {
            aborts.matches(file)
        })?,
    ];
    Ok(notes.into_iter().flatten().collect())
}

fn check_index(
    disk: &Disk,
    path: &Path,
    stored_len: u64,
    matches: impl FnOnce(&[u8]) -> bool,
) -> Result<Option<Note>> {
    if stored_len == 0 {
        return Ok(None);
    }
    rebuildable(path, || {
        let file = disk.open(path, Access::Read)?;
        let len = file.len()?;
        if len < stored_len {
            return Err(Damage::new(path, len, Flaw::Missing).into());
        }
        if !matches(&file.read(0..stored_len)?) {
            return Err(Damage::new(path, 0u64, Flaw::Checksum).into());
        }
        Ok(())
    })
}

/// An index that has no checksum, checked against the batches of its segment as they pass.
pub(super) struct KafkaIndex {
    path: PathBuf,
    base: Offset,
    /// The entries that no batch has matched yet.
    rest: Bytes,
    matched_bytes: u64,
    /// Where the batches so far end.
    passed: u32,
}

impl KafkaIndex {
    pub fn read(disk: &Disk, dir: &Path, base: Offset) -> Result<Option<Self>> {
        let path = index_path(dir, base);
        Ok(disk.read(&path, KAFKA_INDEX_BYTES_MAX)?.map(|bytes| Self {
            path,
            base,
            rest: bytes.into(),
            matched_bytes: 0,
            passed: 0,
        }))
    }

    /// The next entry's relative offset and position. Zeros are preallocated space.
    fn next_entry(&self) -> Option<(u32, u32)> {
        let mut entry = self.rest.get(..KAFKA_INDEX_ENTRY_BYTES)?;
        Some((entry.get_u32(), entry.get_u32())).filter(|&entry| entry != (0, 0))
    }

    /// A seek works if its entry points at a batch that does not start above the entry's offset.
    pub fn pass(&mut self, header: &BatchHeader, position: u32) {
        if let Some((offset, entry_position)) = self.next_entry()
            && entry_position == position
            && self.base.get() + u64::from(offset) >= header.base_offset().get()
        {
            self.rest.advance(KAFKA_INDEX_ENTRY_BYTES);
            self.matched_bytes += KAFKA_INDEX_ENTRY_BYTES as u64;
        }
        self.passed = position + header.size() as u32;
    }

    /// An entry past the last batch is no flaw: a running broker may have added it since.
    pub fn finish(self) -> Option<Note> {
        self.next_entry().filter(|&(_, at)| at < self.passed)?;
        let detail = "the entry does not match the segment";
        Some(Note {
            position: Some(self.matched_bytes),
            ..Note::new(NoteKind::Rebuildable, &self.path, detail)
        })
    }
}

fn malformed(path: &Path) -> Note {
    let detail = "the checkpoint is malformed, and is ignored";
    Note::new(NoteKind::Rebuildable, path, detail)
}

pub(super) fn check_offset_checkpoints(disk: &Disk, root: &Path) -> Result<Vec<Note>> {
    use checkpoints::{HIGH_WATERMARKS, LOG_STARTS, RECOVERY_POINTS};
    let mut notes = Vec::new();
    for path in [HIGH_WATERMARKS, LOG_STARTS, RECOVERY_POINTS].map(|name| root.join(name)) {
        if let Checkpoint::Malformed = checkpoints::read_offsets(disk, &path)? {
            notes.push(malformed(&path));
        }
    }
    Ok(notes)
}

/// `expected` is what the file must hold, if it is known to be up to date.
pub(super) fn check_epoch_checkpoint(
    disk: &Disk,
    dir: &Path,
    expected: Option<&Epochs>,
) -> Result<Option<Note>> {
    let path = dir.join(checkpoints::LEADER_EPOCHS);
    Ok(match checkpoints::read_epochs(disk, &path)? {
        Checkpoint::Malformed => Some(malformed(&path)),
        Checkpoint::Read(epochs) if expected.is_some_and(|expected| *expected != epochs) => {
            let detail = "the epochs differ from those in the manifest";
            Some(Note::new(NoteKind::Rebuildable, &path, detail))
        }
        Checkpoint::Read(_) | Checkpoint::Missing => None,
    })
}

/// Finds the first bad sector of the whole journal. A spent one is overwritten before it is
/// needed again, but tells of a failing disk.
pub(super) fn check_journal_sectors(
    disk: &Disk,
    root: &Path,
    engine: &VolumeMeta,
) -> Result<Option<Note>> {
    let path = root.join(JOURNAL_FILE);
    let ring = engine.ring();
    let position = |number: u64| number * SECTOR as u64;
    if ring.sectors() == 0 {
        return Ok(None);
    }
    rebuildable(&path, || {
        let file = disk.open(&path, Access::Read)?;
        for first in (0..ring.sectors()).step_by(JOURNAL_READ_SECTORS as usize) {
            let end = ring.sectors().min(first + JOURNAL_READ_SECTORS);
            let window = file.read(position(first)..position(end))?;
            for (number, sector) in (first..).zip(window.chunks_exact(SECTOR)) {
                if ring.unseal(sector, number).is_none() {
                    return Err(Damage::new(&path, position(number), Flaw::Checksum).into());
                }
            }
        }
        Ok(())
    })
}
