//! Walks the batches of a segment file, through a mapping or by `pread`.

use std::ops::Range;

use bytes::Bytes;

use super::source::Source;
use crate::config::{BATCH_BYTES_MAX, SEGMENT_BYTES_MAX};
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::batch::BatchHeader;
use crate::fs::File;

/// The header that starts `bytes`, of a stored batch that must end within `room` bytes.
#[inline]
pub(crate) fn header_within(bytes: &[u8], room: u32) -> Result<BatchHeader, Flaw> {
    let header = BatchHeader::parse(bytes).map_err(Flaw::Batch)?;
    match header.size() {
        size if size > BATCH_BYTES_MAX as usize => Err(Flaw::Oversized { size }),
        size if size > room as usize => Err(Flaw::Missing),
        _ => Ok(header),
    }
}

/// A position in a segment file that moves a batch at a time. Bad bytes are `Error::Damaged`.
pub(crate) struct Scanner {
    source: Source,
    position: u32,
    limit: u32,
    read_ahead: u32,
    /// Reading ahead stops here: at the limit, or at damage that it has met.
    ahead_limit: u32,
    window: Bytes,
    window_start: u32,
}

impl Scanner {
    /// Scans `range`, fetching `read_ahead` bytes or more at a time.
    pub fn new(source: Source, range: Range<u32>, read_ahead: u32) -> Self {
        let (position, limit) = (range.start, range.end);
        Self {
            source,
            position,
            limit,
            read_ahead,
            ahead_limit: limit,
            window: Bytes::new(),
            window_start: 0,
        }
    }

    /// Scans a file of `len` bytes from `position` to its end.
    pub fn over(file: File, position: u32, len: u64) -> Self {
        let limit = len.min(SEGMENT_BYTES_MAX.into()) as u32;
        Self::new(Source::Copied(file), position..limit, 1 << 20)
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn position(&self) -> u32 {
        self.position
    }

    /// The header of the batch here, which lies wholly in range; `None` at the end.
    pub fn header(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.limit {
            return Ok(None);
        }
        let room = self.limit - self.position;
        let header = header_within(self.ahead(BatchHeader::LEN)?, room);
        header.map(Some).map_err(|flaw| self.damage(flaw))
    }

    /// Checks the CRC of the batch here.
    pub fn verify(&mut self, header: &BatchHeader) -> Result<()> {
        let verified = header.verify(self.ahead(header.size())?);
        verified.map_err(|error| self.damage(Flaw::Batch(error)))
    }

    pub fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size() as u32;
    }

    /// Up to `len` bytes from here; fewer only at the end of the range.
    pub fn ahead(&mut self, len: usize) -> Result<&[u8]> {
        let range = self.fetch(len, len)?;
        Ok(&self.window[range])
    }

    /// The same, or all that it already holds from here if that is more.
    pub fn held_or_ahead(&mut self, len: usize) -> Result<&[u8]> {
        let range = self.position..self.clamp(len);
        if range.is_empty() && !self.holds(&range) {
            return Ok(&[]);
        }
        let range = self.fetch(len, len)?;
        Ok(&self.window[range.start..])
    }

    /// Up to `len` bytes from here as an owned piece.
    pub fn piece(&mut self, len: usize) -> Result<Bytes> {
        self.piece_up_to(len, len)
    }

    /// A piece of `wanted` bytes, which may end at damage that lies past the `needed` ones.
    pub fn piece_up_to(&mut self, needed: usize, wanted: usize) -> Result<Bytes> {
        let range = self.fetch(needed, wanted)?;
        Ok(self.window.slice(range))
    }

    /// Returns the place of those bytes in the window.
    #[inline]
    fn fetch(&mut self, needed: usize, wanted: usize) -> Result<Range<usize>> {
        let needed_end = self.clamp(needed);
        loop {
            let end_of = |len| self.clamp(len).min(self.ahead_limit).max(needed_end);
            let range = self.position..end_of(wanted);
            if self.holds(&range) {
                return Ok(self.in_window(&range));
            }
            let fetch_end = end_of(wanted.max(self.read_ahead as usize));
            // The source may change, and must not be taken for that of an earlier window.
            self.window = Bytes::new();
            match self.source.fetch(self.position.into()..fetch_end.into()) {
                Ok(window) => (self.window, self.window_start) = (window, self.position),
                Err(Error::Damaged(damage)) if damage.position >= needed_end.into() => {
                    self.ahead_limit = damage.position as u32;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The error for a flaw in the batch here.
    pub fn damage(&self, flaw: Flaw) -> Error {
        Damage::new(self.source.path(), self.position, flaw).into()
    }

    fn clamp(&self, len: usize) -> u32 {
        self.position + len.min((self.limit - self.position) as usize) as u32
    }

    fn holds(&self, range: &Range<u32>) -> bool {
        self.window_start <= range.start && self.in_window(range).end <= self.window.len()
    }

    fn in_window(&self, range: &Range<u32>) -> Range<usize> {
        (range.start - self.window_start) as usize..(range.end - self.window_start) as usize
    }
}
