//! Reading a batch's records.

use std::iter::FusedIterator;
use std::ops::Range;
use std::{fmt, mem};

use bytes::Bytes;

use super::codec::Codec;
use super::error::{BatchError, RecordFlaw};
use super::header::{self, BatchHeader};
use super::inflate::Inflater;
use super::layout::{self, Fault, Input, Layout, Plain};
use crate::ids::Offset;

/// One record. It shares the bytes of its batch, unless that is compressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    offset: Offset,
    timestamp: Option<i64>,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Bytes,
}

impl Record {
    /// The record's place in its log.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Milliseconds since the Unix epoch. Timestamps need not rise with offsets.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&Bytes> {
        self.key.as_ref()
    }

    /// The value, unless it is null, which makes the record a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }

    /// Each header's key and value, in order.
    pub fn headers(&self) -> RecordHeaders {
        let rest = self.headers.clone();
        RecordHeaders { rest }
    }
}

/// A record's headers, as keys and values.
///
/// Keys are meant to be UTF-8, but are given as bytes: like Kafka, a log does not check.
#[derive(Clone, Debug)]
pub struct RecordHeaders {
    rest: Bytes,
}

impl Iterator for RecordHeaders {
    type Item = (Bytes, Option<Bytes>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = Plain::new(&self.rest);
        // The headers were checked with their record, so this fails only at their end.
        let (key, value) = layout::read_header(&mut input, &(0..self.rest.len())).ok()?;
        let header = self.rest.split_to(input.position());
        Some((header.slice(key), value.map(|span| header.slice(span))))
    }
}

impl FusedIterator for RecordHeaders {}

/// A batch's records, in offset order. It ends after its first error.
///
/// A compressed batch is decompressed as it is read, up to 256 MiB.
pub struct RecordIter {
    header: BatchHeader,
    source: Source,
    index: u32,
    offset_delta_min: u32,
}

enum Source {
    /// The batch, and where its next record starts.
    Plain(Bytes, usize),
    Compressed(Box<Inflater>),
    /// With an error that is still to be reported.
    Ended(Option<BatchError>),
}

impl RecordIter {
    pub(super) fn new(header: BatchHeader, batch: &Bytes) -> Self {
        Self {
            header,
            source: Source::new(&header, batch),
            index: 0,
            offset_delta_min: 0,
        }
    }

    #[inline]
    fn read(&mut self) -> Result<Record, Fault> {
        let inflated;
        let (layout, bytes, place) = match &mut self.source {
            Source::Plain(batch, position) => {
                let (start, mut input) = (*position, Plain::new(&batch[*position..]));
                let layout = Layout::read(&mut input)?;
                *position += input.position();
                (layout, &*batch, start..*position)
            }
            Source::Compressed(inflater) => {
                let layout = Layout::read(&mut **inflater)?;
                inflated = inflater.take();
                (layout, &inflated, 0..inflated.len())
            }
            Source::Ended(_) => return Err(RecordFlaw::Truncated.into()),
        };
        let delta = u32::try_from(layout.offset_delta)
            .ok()
            .filter(|delta| (self.offset_delta_min..self.header.offset_count()).contains(delta))
            .ok_or(RecordFlaw::OffsetDelta(layout.offset_delta))?;
        self.offset_delta_min = delta + 1;
        self.index += 1;
        // Each part that is not empty costs two atomic operations, so nothing else is sliced.
        let part = |span: Range<usize>| match span.is_empty() {
            true => Bytes::new(),
            false => bytes.slice(place.start + span.start..place.start + span.end),
        };
        Ok(Record {
            offset: Offset::new(self.header.base_offset().get() + u64::from(delta)),
            timestamp: header::timestamp(self.header.record_timestamp(layout.timestamp_delta)),
            key: layout.key.map(part),
            value: layout.value.map(part),
            headers: part(layout.headers_start..place.len()),
        })
    }

    /// Ends the iteration, with the error of the record at hand or of what follows the last.
    fn end(&mut self, fault: Option<Fault>) -> Option<BatchError> {
        match (mem::replace(&mut self.source, Source::Ended(None)), fault) {
            (Source::Ended(error), _) => error,
            (_, Some(fault)) => Some(fault.in_record(self.index, &self.header)),
            (Source::Plain(batch, end), _) => Plain::new(&batch[end..]).finish(&self.header).err(),
            (Source::Compressed(mut inflater), _) => inflater.finish(&self.header).err(),
        }
    }
}

impl Iterator for RecordIter {
    type Item = Result<Record, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index == self.header.record_count() {
            return self.end(None).map(Err);
        }
        match self.read() {
            Ok(record) => Some(Ok(record)),
            Err(fault) => self.end(Some(fault)).map(Err),
        }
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
            return Self::Plain(batch.clone(), BatchHeader::LEN);
        }
        match Inflater::new(header.codec(), batch.slice(BatchHeader::LEN..)) {
            Ok(inflater) => Self::Compressed(Box::new(inflater.keeping())),
            Err(fault) => Self::Ended(Some(fault.in_record(0, header))),
        }
    }
}
