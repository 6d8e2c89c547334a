//! Reading a batch's records.

use std::fmt;
use std::iter::FusedIterator;

use bytes::{Buf, Bytes};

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
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Milliseconds since the Unix epoch. Timestamps need not rise with offsets.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The key, unless it is null.
    pub fn key(&self) -> Option<&Bytes> {
        self.key.as_ref()
    }

    /// The value, unless it is null, which makes the record a tombstone.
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
    /// `None` once the end or an error has been reached.
    source: Option<Result<Source, Fault>>,
    index: u32,
    offset_delta_min: u32,
}

enum Source {
    Plain(Bytes),
    Compressed(Inflater),
}

impl RecordIter {
    pub(super) fn new(header: BatchHeader, batch: &Bytes) -> Self {
        Self {
            header,
            source: Some(Source::new(header.codec(), batch.slice(BatchHeader::LEN..))),
            index: 0,
            offset_delta_min: 0,
        }
    }

    fn read(&mut self, source: &mut Source) -> Result<Record, Fault> {
        let (layout, mut bytes) = source.read()?;
        let delta = u32::try_from(layout.offset_delta)
            .ok()
            .filter(|delta| (self.offset_delta_min..self.header.offset_count()).contains(delta))
            .ok_or(RecordFlaw::OffsetDelta(layout.offset_delta))?;
        self.offset_delta_min = delta + 1;
        self.index += 1;
        Ok(Record {
            offset: Offset::new(self.header.base_offset().get() + u64::from(delta)),
            timestamp: header::timestamp(self.header.record_timestamp(layout.timestamp_delta)),
            key: layout.key.map(|span| bytes.slice(span)),
            value: layout.value.map(|span| bytes.slice(span)),
            headers: {
                bytes.advance(layout.headers_start);
                bytes
            },
        })
    }
}

impl Iterator for RecordIter {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut source = match self.source.take()? {
            Ok(source) => source,
            Err(fault) => return Some(Err(fault.in_record(0, &self.header))),
        };
        if self.index == self.header.record_count() {
            return source.finish(&self.header).err().map(Err);
        }
        let record = self.read(&mut source);
        self.source = record.is_ok().then_some(Ok(source));
        Some(record.map_err(|fault| fault.in_record(self.index, &self.header)))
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
    fn new(codec: Codec, records: Bytes) -> Result<Self, Fault> {
        // An emptied batch has no payload, even if it still names a codec.
        if codec == Codec::None || records.is_empty() {
            return Ok(Self::Plain(records));
        }
        Ok(Self::Compressed(Inflater::new(codec, records)?.keeping()))
    }

    /// The next record's layout and bytes.
    fn read(&mut self) -> Result<(Layout, Bytes), Fault> {
        match self {
            Self::Plain(rest) => {
                let mut input = Plain::new(rest);
                let layout = Layout::read(&mut input)?;
                let len = input.position();
                Ok((layout, rest.split_to(len)))
            }
            Self::Compressed(inflater) => Ok((Layout::read(inflater)?, inflater.take())),
        }
    }

    fn finish(self, header: &BatchHeader) -> Result<(), BatchError> {
        match self {
            Self::Plain(rest) => Plain::new(&rest).finish(header),
            Self::Compressed(mut inflater) => inflater.finish(header),
        }
    }
}
