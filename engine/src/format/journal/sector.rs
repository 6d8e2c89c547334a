//! The journal's sectors. Each names its place in the sequence and in its round, under a
//! checksum salted with the disk id and its position, so that rot cannot pass for a torn write.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::fs::{BLOCK, SECTOR};
use crate::ids::DiskId;

pub(crate) const JOURNAL_FILE: &str = "strandline.journal";
pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const PAYLOAD_BYTES: usize = SECTOR - HEADER_BYTES;
pub(crate) const BLOCK_SECTORS: u64 = (BLOCK / SECTOR) as u64;
/// 4 MiB: larger rounds gain no bandwidth, and everyone in a round waits for all of it.
pub(crate) const ROUND_SECTORS_MAX: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The lap times the number of sectors in the file, plus the position in it.
    pub number: u64,
    pub index_in_round: u16,
    pub round_sectors: u16,
}

/// The identity and size of a journal file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    salt: u32,
    sectors: u64,
}

impl Ring {
    pub fn new(disk_id: DiskId, sectors: u64) -> Self {
        Self {
            salt: crc32c::crc32c(&disk_id.get().to_be_bytes()),
            sectors,
        }
    }

    /// The largest ring of whole blocks within `bytes`.
    pub fn within(disk_id: DiskId, bytes: u64) -> Self {
        Self::new(disk_id, bytes / BLOCK as u64 * BLOCK_SECTORS)
    }

    pub fn sectors(self) -> u64 {
        self.sectors
    }

    pub fn bytes(self) -> u64 {
        self.sectors * SECTOR as u64
    }

    /// The start of a lap that comes after the sector `number`, and is not the formatted one.
    pub fn lap_after(self, number: u64) -> u64 {
        (number / self.sectors + 1) * self.sectors
    }

    pub fn position(self, number: u64) -> u64 {
        number % self.sectors * SECTOR as u64
    }

    /// Splits a run of sectors where it wraps around the end of the file.
    pub fn pieces(self, run: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let wrap = run.end.min(self.lap_after(run.start));
        [run.start..wrap, wrap..run.end]
            .into_iter()
            .filter(|piece| !piece.is_empty())
    }

    pub fn seal(self, sector: &mut [u8], stamp: Stamp) {
        // Only the slower crate takes a salt. XORed into the first four bytes, it has the same effect.
        let salt = u64::from(self.salt_of(stamp.number).swap_bytes()) << 32;
        let mut fields = &mut sector[4..HEADER_BYTES];
        fields.put_u64(stamp.number ^ salt);
        fields.put_u16(stamp.index_in_round);
        fields.put_u16(stamp.round_sectors);
        let crc = crc_fast::crc32_iscsi(&sector[4..]);
        let mut fields = sector;
        fields.put_u32(crc);
        fields.put_u64(stamp.number);
    }

    /// The stamp of the sector read from the place of sector `number`, if it is intact.
    pub fn unseal(self, sector: &[u8], number: u64) -> Option<Stamp> {
        let mut fields = sector;
        (fields.get_u32() == self.checksum(sector, number)).then(|| Stamp {
            number: fields.get_u64(),
            index_in_round: fields.get_u16(),
            round_sectors: fields.get_u16(),
        })
    }

    /// The number of a sector that is intact, wherever it was read from.
    pub fn identify(self, sector: &[u8]) -> Option<u64> {
        let number = (&sector[4..]).get_u64();
        self.unseal(sector, number).map(|_| number)
    }

    fn checksum(self, sector: &[u8], number: u64) -> u32 {
        crc32c::crc32c_append(self.salt_of(number), &sector[4..])
    }

    fn salt_of(self, number: u64) -> u32 {
        self.salt ^ (number % self.sectors) as u32
    }
}
