//! Reads the live part of the journal, and tells a torn last round from corruption.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use crate::error::{Damage, Error, Flaw, Result};
use crate::format::journal::Entry;
use crate::format::journal::{
    BLOCK_SECTORS, HEADER_BYTES, JOURNAL_FILE, ROUND_SECTORS_MAX, Ring, Stamp,
};
use crate::fs::{Access, Disk, File, SECTOR, must_exist};

/// How far past an incomplete round to look for a later one.
const LOOK_AHEAD_SECTORS: u64 = 4 * ROUND_SECTORS_MAX;
const READ_SECTORS: u64 = 2048;

/// The whole rounds of a journal. They take no more memory than the journal has bytes.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// The entries of each generation, in order.
    pub entries: BTreeMap<u64, Vec<Entry>>,
    pub rounds: u64,
    /// Whether a last round was only partly written, and so never acknowledged.
    pub torn: bool,
    /// Set if acknowledged rounds may lie beyond those read.
    pub damage: Option<Damage>,
}

/// Reads from the sector `tail` on: up to `head` if that is known, or else as far as there are
/// whole rounds.
pub(crate) fn read(
    disk: &Disk,
    root: &Path,
    ring: Ring,
    tail: u64,
    head: Option<u64>,
) -> Result<Contents> {
    let path = root.join(JOURNAL_FILE);
    let mut contents = Contents::default();
    let outcome = must_exist(&path, disk.open(&path, Access::Read)).and_then(|file| {
        let end = head.unwrap_or(tail + ring.sectors());
        let mut reader = Reader {
            file,
            ring,
            end,
            window: Vec::new(),
            held: 0..0,
        };
        reader.read_rounds(tail, head.is_some(), &mut contents)
    });
    contents.damage = Error::damage_in(outcome)?;
    Ok(contents)
}

/// What lies in the place of a sector.
enum Sector<'a> {
    /// The sector itself.
    New(Stamp, &'a [u8]),
    /// An intact sector of an earlier lap: this one was never written.
    Old,
    /// An intact sector of this number, which was written to the wrong place.
    Stray(u64),
    Bad,
}

struct Reader {
    file: File,
    ring: Ring,
    end: u64,
    window: Vec<u8>,
    held: Range<u64>,
}

impl Reader {
    fn read_rounds(&mut self, tail: u64, all_whole: bool, contents: &mut Contents) -> Result<()> {
        let mut start = tail;
        while start < self.end {
            let Some((payload, next)) = self.round(start)? else {
                if all_whole {
                    return Err(self.damage(start, Flaw::LostWrite));
                }
                contents.torn = self.check_nothing_follows(start)?;
                break;
            };
            let entries = Entry::decode_all(payload.into());
            for entry in entries.ok_or_else(|| self.damage(start, Flaw::Checksum))? {
                contents
                    .entries
                    .entry(entry.place.generation)
                    .or_default()
                    .push(entry);
            }
            contents.rounds += 1;
            start = next;
        }
        Ok(())
    }

    /// The payload of the round at `start`, and where the next begins; `None` if it was never
    /// wholly written. One old sector proves that, whatever the others hold.
    fn round(&mut self, start: u64) -> Result<Option<(Vec<u8>, u64)>> {
        let (mut payload, mut first_bad) = (Vec::new(), None);
        let (mut number, mut end) = (start, start + BLOCK_SECTORS);
        while number < end.min(self.end) {
            match self.sector(number)? {
                Sector::Old => return Ok(None),
                Sector::New(stamp, bytes) if u64::from(stamp.index_in_round) == number - start => {
                    end = end.max(start + u64::from(stamp.round_sectors));
                    payload.extend_from_slice(bytes);
                }
                _ => first_bad = first_bad.or(Some(number)),
            }
            number += 1;
        }
        match first_bad {
            Some(bad) => Err(self.damage(bad, Flaw::Checksum)),
            None => Ok(Some((payload, end))),
        }
    }

    /// One round is in flight at a time, so any part of a later one shows that the round at
    /// `start` had completed. So does a stray sector of that round. Returns whether part of that round is there.
    fn check_nothing_follows(&mut self, start: u64) -> Result<bool> {
        let mut begun = false;
        for number in start..self.end.min(start + LOOK_AHEAD_SECTORS) {
            match self.sector(number)? {
                Sector::New(stamp, _) if u64::from(stamp.index_in_round) == number - start => {
                    begun = true;
                }
                Sector::Stray(meant) if meant < start => {}
                Sector::New(..) | Sector::Stray(_) => {
                    return Err(self.damage(start, Flaw::LostWrite));
                }
                Sector::Old | Sector::Bad => {}
            }
        }
        Ok(begun)
    }

    fn sector(&mut self, number: u64) -> Result<Sector<'_>> {
        if !self.held.contains(&number) {
            let end = (number + READ_SECTORS)
                .min(self.end)
                .min(self.ring.lap_after(number));
            let position = self.ring.position(number);
            // Zeros have no valid checksum, so an unreadable sector is a bad one.
            self.window = self
                .file
                .read_or_zeros(position..position + (end - number) * SECTOR as u64)?;
            self.held = number..end;
        }
        let sector = &self.window[(number - self.held.start) as usize * SECTOR..][..SECTOR];
        Ok(match self.ring.unseal(sector, number) {
            Some(stamp) if stamp.number == number => Sector::New(stamp, &sector[HEADER_BYTES..]),
            Some(stamp) if stamp.number < number => Sector::Old,
            Some(_) => Sector::Bad,
            None => (self.ring.identify(sector)).map_or(Sector::Bad, Sector::Stray),
        })
    }

    fn damage(&self, number: u64, flaw: Flaw) -> Error {
        Damage::new(self.file.path(), self.ring.position(number), flaw).into()
    }
}
