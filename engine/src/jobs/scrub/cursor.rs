//! The scrub's place in its pass, kept for the next run.
//!
//! It is one sector, overwritten in place and never synced. To lose it costs only a second reading.

use std::path::Path;

use bytes::BufMut;

use crate::error::Result;
use crate::fs::{Access, Disk, SECTOR};
use crate::ids::{Offset, PartitionName};

const CURSOR_FILE: &str = "strandline.scrub";

/// The logs before `log` have had their turn, and so have its segments below `from`.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Cursor {
    pub log: PartitionName,
    pub from: Offset,
}

impl Cursor {
    /// `None` if the file is missing, bad or unreadable.
    pub fn load(disk: &Disk, root: &Path) -> Option<Self> {
        let sector = disk.read(&root.join(CURSOR_FILE), SECTOR as u64).ok()??;
        let (covered, crc) = sector.split_last_chunk()?;
        let (from, name) = covered.split_first_chunk()?;
        let cursor = Self {
            log: str::from_utf8(name)
                .ok()?
                .trim_end_matches('\0')
                .parse()
                .ok()?,
            from: Offset::new(u64::from_be_bytes(*from)),
        };
        (crc32c::crc32c(covered) == u32::from_be_bytes(*crc)).then_some(cursor)
    }

    pub fn save(&self, disk: &Disk, root: &Path) -> Result<()> {
        let mut sector = self.from.get().to_be_bytes().to_vec();
        sector.put_slice(self.log.to_string().as_bytes());
        sector.resize(SECTOR - 4, 0);
        sector.put_u32(crc32c::crc32c(&sector));
        let file = disk.open(&root.join(CURSOR_FILE), Access::Create)?;
        file.write(&sector, 0)
    }

    pub fn remove(disk: &Disk, root: &Path) -> Result<()> {
        disk.remove_file(&root.join(CURSOR_FILE))
    }
}
