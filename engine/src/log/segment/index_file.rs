//! The file of an offset index or a time index.
//!
//! It is disposable: the state holds the length and checksum of the entries written, and a file
//! that does not match them is rebuilt from the segment.

use std::path::Path;

use crate::error::Result;
use crate::fs::{Access, Disk, File};

/// What vouches for the entries in an index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoredIndex {
    pub(super) len: u32,
    pub(super) crc: u32,
}

impl StoredIndex {
    pub fn len(self) -> u64 {
        self.len.into()
    }

    pub fn matches(self, file: &[u8]) -> bool {
        self == Self::default().followed_by(file)
    }

    fn followed_by(self, bytes: &[u8]) -> Self {
        Self {
            len: self.len.saturating_add(bytes.len() as u32),
            crc: crc32c::crc32c_append(self.crc, bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexFile {
    pub stored: StoredIndex,
    /// Whether the file is known to exist and to end with the stored entries. Only Kafka needs
    /// that: it takes whatever the file holds for entries.
    pub is_exact: bool,
}

impl IndexFile {
    /// A file as the state describes it.
    pub fn recorded(len: u32, crc: u32) -> Self {
        Self {
            stored: StoredIndex { len, crc },
            is_exact: false,
        }
    }

    /// A file that starts with `entries`, and may go on.
    pub fn starting_with(entries: &[u8]) -> Self {
        Self {
            stored: StoredIndex::default().followed_by(entries),
            is_exact: false,
        }
    }

    /// Notes how long the file was found to be, if it is there.
    pub fn note_len(&mut self, len: Option<u64>) {
        self.is_exact = len == Some(self.stored.len());
    }

    /// Adds `entries` to the file, which is returned if it needs a sync.
    pub fn append(&mut self, disk: &Disk, path: &Path, entries: &[u8]) -> Result<Option<File>> {
        if self.is_exact && entries.is_empty() {
            return Ok(None);
        }
        let (was_exact, len) = (std::mem::take(&mut self.is_exact), self.stored.len());
        let file = match len {
            // Any file there is not ours to believe, and may still be mapped.
            0 if !was_exact => disk.create_anew(path)?,
            _ => disk.open(path, Access::Create)?,
        };
        if len > 0 && !was_exact {
            file.set_len(len)?;
        }
        if !entries.is_empty() {
            file.write(entries, len)?;
        }
        (self.stored, self.is_exact) = (self.stored.followed_by(entries), true);
        Ok((self.stored.len() > 0).then_some(file))
    }
}
