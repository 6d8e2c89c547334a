//! One record, owned or borrowed.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;

use bytes::Bytes;

use super::layout::{self, Input, Plain};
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

/// A record that borrows from its [`RecordIter`](super::RecordIter), and so costs no count of references.
#[derive(Clone)]
pub struct RecordRef<'a> {
    pub(super) offset: Offset,
    pub(super) timestamp: Option<i64>,
    /// What the spans are in.
    pub(super) bytes: &'a Bytes,
    pub(super) key: Option<Range<usize>>,
    pub(super) value: Option<Range<usize>>,
    pub(super) headers: Range<usize>,
}

impl<'a> RecordRef<'a> {
    /// The record's place in its log.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key.clone().map(|span| &self.bytes[span])
    }

    /// The value, unless it is null.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value.clone().map(|span| &self.bytes[span])
    }

    /// The whole record, with its headers, to keep. Nothing is copied.
    #[inline]
    pub fn to_record(&self) -> Record {
        // Each part that is not empty costs two atomic operations, so nothing else is sliced.
        let part = |span: Range<usize>| match span.is_empty() {
            true => Bytes::new(),
            false => self.bytes.slice(span),
        };
        Record {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.clone().map(part),
            value: self.value.clone().map(part),
            headers: part(self.headers.clone()),
        }
    }
}

impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_record().fmt(f)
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
        Some((
            header.slice(key),
            value.range().map(|span| header.slice(span)),
        ))
    }
}

impl FusedIterator for RecordHeaders {}
