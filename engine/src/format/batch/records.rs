//! Reading a batch's records.

use std::iter::FusedIterator;
use std::ops::Range;
use std::{fmt, mem};

use bytes::Bytes;

use super::codec::Codec;
use super::error::{BatchError, RecordFlaw};
use super::header::{self, BatchHeader};
use super::inflate::Inflater;
use super::layout::{Fault, Input, Layout, Plain};
use super::single::{Record, RecordRef};
use crate::ids::Offset;

/// A batch's records, in offset order. It ends after its first error.
///
/// A compressed batch is decompressed as it is read, up to 256 MiB.
pub struct RecordIter {
    header: BatchHeader,
    source: Source,
    /// The batch, or if that is compressed, the record at hand.
    bytes: Bytes,
    index: u32,
    offset_delta_min: u32,
}

enum Source {
    /// Where the next record starts.
    Plain(usize),
    Compressed(Box<Inflater>),
    /// With an error that is still to be reported.
    Ended(Option<BatchError>),
}

impl RecordIter {
    pub(super) fn new(header: BatchHeader, batch: &Bytes) -> Self {
        Self {
            header,
            source: Source::new(&header, batch),
            bytes: batch.clone(),
            index: 0,
            offset_delta_min: 0,
        }
    }

    /// Like [`next`](Iterator::next), and quicker for a reader that keeps few of the records.
    #[inline]
    pub fn next_ref(&mut self) -> Option<Result<RecordRef<'_>, BatchError>> {
        if self.index == self.header.record_count() {
            return self.end(None).map(Err);
        }
        let (layout, place) = match self.advance() {
            Ok(found) => found,
            Err(fault) => return self.end(Some(fault)).map(Err),
        };
        let within = |span: Range<usize>| place.start + span.start..place.start + span.end;
        let delta = self.offset_delta_min - 1;
        Some(Ok(RecordRef {
            offset: Offset::new(self.header.base_offset().get() + u64::from(delta)),
            timestamp: header::timestamp(self.header.record_timestamp(layout.timestamp_delta)),
            bytes: &self.bytes,
            key: layout.key.range().map(within),
            value: layout.value.range().map(within),
            headers: place.start + layout.headers_start..place.end,
        }))
    }

    /// Checks the next record, and says where in `bytes` it is.
    #[inline(always)]
    fn advance(&mut self) -> Result<(Layout, Range<usize>), Fault> {
        let (layout, place) = match &mut self.source {
            Source::Plain(position) => {
                let (start, mut input) = (*position, Plain::new(&self.bytes[*position..]));
                let layout = Layout::read(&mut input)?;
                *position += input.position();
                (layout, start..*position)
            }
            Source::Compressed(inflater) => (
                inflate_next(inflater, &mut self.bytes)?,
                0..self.bytes.len(),
            ),
            Source::Ended(_) => return Err(RecordFlaw::Truncated.into()),
        };
        let delta = u32::try_from(layout.offset_delta)
            .ok()
            .filter(|delta| (self.offset_delta_min..self.header.offset_count()).contains(delta))
            .ok_or(RecordFlaw::OffsetDelta(layout.offset_delta))?;
        self.offset_delta_min = delta + 1;
        self.index += 1;
        Ok((layout, place))
    }

    /// Ends the iteration, with the error of the record at hand or of what follows the last.
    fn end(&mut self, fault: Option<Fault>) -> Option<BatchError> {
        match (mem::replace(&mut self.source, Source::Ended(None)), fault) {
            (Source::Ended(error), _) => error,
            (_, Some(fault)) => Some(fault.in_record(self.index, &self.header)),
            (Source::Plain(end), _) => Plain::new(&self.bytes[end..]).finish(&self.header).err(),
            (Source::Compressed(mut inflater), _) => inflater.finish(&self.header).err(),
        }
    }
}

/// Puts the next record in `bytes`. It is out of line, so that the plain path stays in registers.
#[inline(never)]
fn inflate_next(inflater: &mut Inflater, bytes: &mut Bytes) -> Result<Layout, Fault> {
    // Lets go of the last record first, so that only one is held at a time.
    *bytes = Bytes::new();
    let layout = Layout::read(inflater)?;
    *bytes = inflater.take();
    Ok(layout)
}

impl Iterator for RecordIter {
    type Item = Result<Record, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_ref()?.map(|record| record.to_record()))
    }
}

impl FusedIterator for RecordIter {}

impl fmt::Debug for RecordIter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordIter")
            .field("header", &self.header)
            .field("index", &self.index)
            .finish_non_exhaustive()
    }
}

impl Source {
    fn new(header: &BatchHeader, batch: &Bytes) -> Self {
        // An emptied batch has no payload, even if it still names a codec.
        if header.codec() == Codec::None || batch.len() == BatchHeader::LEN {
            return Self::Plain(BatchHeader::LEN);
        }
        match Inflater::new(header.codec(), batch.slice(BatchHeader::LEN..)) {
            Ok(inflater) => Self::Compressed(Box::new(inflater.keeping())),
            Err(fault) => Self::Ended(Some(fault.in_record(0, header))),
        }
    }
}
