//! Formats the journal, and writes it a round at a time.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::journal::Place;
use crate::format::journal::{
    BLOCK_SECTORS, HEADER_BYTES, JOURNAL_FILE, PAYLOAD_BYTES, ROUND_SECTORS_MAX, Ring, Stamp,
};
use crate::fs::{AlignedBuffer, Disk, DurableFile, SECTOR};

/// Writes every sector once, so that no round has to allocate or to sync metadata.
pub(crate) fn format(disk: &Disk, root: &Path, ring: Ring) -> Result<()> {
    disk.replace(&root.join(JOURNAL_FILE), |file| {
        file.forbid_copy_on_write();
        file.reserve(0..ring.bytes())?;
        let mut buffer = vec![0; ring.sectors().min(ROUND_SECTORS_MAX) as usize * SECTOR];
        for first in (0..ring.sectors()).step_by(ROUND_SECTORS_MAX as usize) {
            let count = (ring.sectors() - first).min(ROUND_SECTORS_MAX) as usize;
            let sectors = &mut buffer[..count * SECTOR];
            for (number, sector) in (first..).zip(sectors.chunks_exact_mut(SECTOR)) {
                ring.seal(
                    sector,
                    Stamp {
                        number,
                        index_in_round: 0,
                        round_sectors: 0,
                    },
                );
            }
            let position = ring.position(first);
            file.write(sectors, position)?;
            file.start_writeback(position..position + sectors.len() as u64);
        }
        // Each direct write would otherwise first have to drop the pages under it.
        disk.sync(file)?;
        file.evict(0..ring.bytes());
        Ok(())
    })?;
    disk.sync_dir(root)
}

/// Gathers a round in memory, then makes it durable.
pub(crate) struct Writer {
    file: DurableFile,
    ring: Ring,
    /// The number of the sector at which the next round starts.
    head: u64,
    buffer: AlignedBuffer,
    /// The payload bytes gathered.
    filled: usize,
}

impl Writer {
    pub fn open(disk: &Disk, root: &Path, ring: Ring, head: u64) -> Result<Self> {
        let path = root.join(JOURNAL_FILE);
        let buffer = AlignedBuffer::new(ring.sectors().min(ROUND_SECTORS_MAX) as usize * SECTOR)
            .map_err(|cause| Error::io("allocate a buffer for", &path, cause))?;
        Ok(Self {
            file: disk.open_durable(&path)?,
            ring,
            head,
            buffer,
            filled: 0,
        })
    }

    pub fn ring(&self) -> Ring {
        self.ring
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn is_direct(&self) -> bool {
        self.file.is_direct()
    }

    /// How many more bytes this round can take while the sectors from `tail` on are live.
    pub fn room(&self, tail: u64) -> usize {
        let free = self.ring.sectors() - (self.head - tail);
        free.min(ROUND_SECTORS_MAX) as usize * PAYLOAD_BYTES - self.filled
    }

    pub fn add_entry(&mut self, place: Place, batches: &[u8]) {
        self.put(&place.encode(batches.len()));
        self.put(batches);
    }

    fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let space = self.rest_of_sector();
            let (now, later) = bytes.split_at(bytes.len().min(space.len()));
            space[..now.len()].copy_from_slice(now);
            self.filled += now.len();
            bytes = later;
        }
    }

    /// Makes the round durable, and returns its size. After an error the journal must not be written again.
    pub fn write_round(&mut self) -> Result<usize> {
        let count = (self.filled.div_ceil(PAYLOAD_BYTES) as u64).next_multiple_of(BLOCK_SECTORS);
        while self.filled < count as usize * PAYLOAD_BYTES {
            let padding = self.rest_of_sector();
            padding.fill(0);
            self.filled += padding.len();
        }
        for (index, sector) in (0..count).zip(self.buffer.chunks_exact_mut(SECTOR)) {
            let (index_in_round, round_sectors) = (index as u16, count as u16);
            let number = self.head + index;
            self.ring.seal(
                sector,
                Stamp {
                    number,
                    index_in_round,
                    round_sectors,
                },
            );
        }
        for piece in self.ring.pieces(self.head..self.head + count) {
            let [from, to] = [piece.start, piece.end].map(|n| (n - self.head) as usize * SECTOR);
            self.file
                .write(&self.buffer[from..to], self.ring.position(piece.start))?;
        }
        self.head += count;
        self.filled = 0;
        Ok(count as usize * SECTOR)
    }

    fn rest_of_sector(&mut self) -> &mut [u8] {
        let start = self.filled / PAYLOAD_BYTES * SECTOR;
        &mut self.buffer[start + HEADER_BYTES + self.filled % PAYLOAD_BYTES..start + SECTOR]
    }
}
