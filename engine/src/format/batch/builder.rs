//! Writing a batch, record by record.

use std::fmt;

use super::checked::Batch;
use super::codec::Codec;
use super::error::BatchError;
use super::header::{BatchHeader, MAGIC, NO_TIMESTAMP, at, at_least, attribute, put};
use super::layout::RECORDS_SIZE_MAX;
use super::varint;

/// Every field of a new header holds -1, which stands for none, until it is set.
const BLANK_HEADER: [u8; BatchHeader::LEN] = [0xff; BatchHeader::LEN];

/// A record with a timestamp or headers of its own, for [`BatchBuilder::push_record`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct NewRecord<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    timestamp: Option<i64>,
    headers: &'a [(&'a str, Option<&'a [u8]>)],
}

impl<'a> NewRecord<'a> {
    /// A record with no headers. `None` is null, which is not the same as empty.
    #[inline]
    pub fn new(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self {
            key,
            value,
            timestamp: None,
            headers: &[],
        }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. Default: the builder's.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Sets the headers. Their order is kept, and keys may repeat.
    pub fn headers(mut self, headers: &'a [(&'a str, Option<&'a [u8]>)]) -> Self {
        self.headers = headers;
        self
    }

    /// Whether it has a key, which a compacted log requires.
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Whether it has a timestamp of its own.
    pub fn has_timestamp(&self) -> bool {
        self.timestamp.is_some()
    }

    /// Its size in a batch, without the length that goes first.
    #[inline]
    fn length(&self, timestamp_delta: i64, offset_delta: i64) -> usize {
        let mut length = 1 + varint::len(timestamp_delta) + varint::len(offset_delta);
        length += string_size(self.key) + string_size(self.value);
        length += varint::len(self.headers.len() as i64);
        for &(key, value) in self.headers {
            length = length.saturating_add(string_size(Some(key.as_bytes())) + string_size(value));
        }
        length
    }

    /// The most bytes that it can add to a batch.
    pub fn size_max(&self) -> usize {
        let length = self.length(i64::MAX, i32::MAX.into());
        length.saturating_add(varint::len(length as i64))
    }
}

/// Builds a [`Batch`], copying each record once, straight to its place.
///
/// ```
/// use strandline_engine::{Batch, Codec, NewRecord};
///
/// let mut builder = Batch::builder().codec(Codec::Lz4).timestamp(1_700_000_000_000);
/// builder.push(Some(b"order-1"), Some(b"placed"));
/// builder.push_record(NewRecord::new(Some(b"order-0"), None).headers(&[("why", Some(b"stale"))]));
/// let batch = builder.build()?;
/// assert_eq!(batch.header().record_count(), 2);
/// # Ok::<(), strandline_engine::BatchError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct BatchBuilder {
    /// Room for the header, then the records. Empty until the first record.
    bytes: Vec<u8>,
    /// Counts the records that were too large to keep as well.
    records_size: usize,
    len: usize,
    timestamp: i64,
    base_timestamp: i64,
    max_timestamp: i64,
    first_keyless: Option<u32>,
    codec: Codec,
    producer: Option<(i64, i16, i32)>,
    transactional: bool,
}

impl BatchBuilder {
    pub(super) fn new() -> Self {
        Self {
            bytes: Vec::new(),
            records_size: 0,
            len: 0,
            timestamp: NO_TIMESTAMP,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            first_keyless: None,
            codec: Codec::None,
            producer: None,
            transactional: false,
        }
    }

    /// Makes room for a [`size`](Self::size) of `bytes`, so that filling never reallocates.
    pub fn capacity(mut self, bytes: usize) -> Self {
        let more = bytes.min(Batch::SIZE_MAX).saturating_sub(self.bytes.len());
        self.bytes.reserve_exact(more);
        self
    }

    /// Sets how the records are compressed. Default: not at all.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    /// Sets the timestamp of the records added from now on, in milliseconds since the Unix epoch.
    /// Default: none, for the builder reads no clock.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = millis;
        self
    }

    /// As [`timestamp`](Self::timestamp), in a loop.
    pub fn set_timestamp(&mut self, millis: i64) {
        self.timestamp = millis;
    }

    /// Names an idempotent producer, and its sequence number for the first record.
    /// None of the three may be negative.
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.producer = Some((id, epoch, base_sequence));
        self
    }

    /// Makes the batch part of its [`producer`](Self::producer)'s transaction. Default: false.
    pub fn transactional(mut self, transactional: bool) -> Self {
        self.transactional = transactional;
        self
    }

    /// Adds a record, in a chain of calls. `None` is null, which is not the same as empty.
    pub fn record(mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        self.push(key, value);
        self
    }

    /// Adds a record, in a loop. `None` is null, which is not the same as empty.
    #[inline]
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_record(NewRecord::new(key, value));
    }

    /// Adds a record that has its own timestamp or headers.
    pub fn push_record(&mut self, record: NewRecord<'_>) {
        let timestamp = record.timestamp.unwrap_or(self.timestamp);
        if self.len == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        if record.key.is_none() {
            self.first_keyless.get_or_insert(self.len as u32);
        }
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let offset_delta = self.len as i64;
        let header_count = record.headers.len() as i64;

        let length = record.length(timestamp_delta, offset_delta);
        let size = length.saturating_add(varint::len(length as i64));
        self.records_size = self.records_size.saturating_add(size);
        self.len += 1;
        if self.records_size > RECORDS_SIZE_MAX {
            return; // `build` will fail, so there is no use in growing.
        }

        let out = &mut self.bytes;
        if out.is_empty() {
            out.reserve_exact(BatchHeader::LEN + size);
            out.extend_from_slice(&BLANK_HEADER);
        }
        out.reserve(size);
        varint::write(out, length as i64);
        out.push(0); // Attributes, of which none is defined.
        varint::write(out, timestamp_delta);
        varint::write(out, offset_delta);
        write_string(out, record.key);
        write_string(out, record.value);
        varint::write(out, header_count);
        for &(key, value) in record.headers {
            write_string(out, Some(key.as_bytes()));
            write_string(out, value);
        }
    }

    /// How many records have been added.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no record has been added.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the batch so far in bytes: header included, before compression.
    pub fn size(&self) -> usize {
        self.records_size.saturating_add(BatchHeader::LEN)
    }

    /// Finishes the batch. Fails if it is empty or too large, or if its producer is invalid.
    pub fn build(self) -> Result<Batch, BatchError> {
        if self.is_empty() {
            return Err(BatchError::Empty);
        }
        if self.records_size > RECORDS_SIZE_MAX {
            let limit = RECORDS_SIZE_MAX;
            return Err(BatchError::RecordsTooLarge { limit });
        }
        let mut batch = match self.codec {
            Codec::None => self.bytes,
            codec => compress(codec, &self.bytes[BatchHeader::LEN..])?,
        };

        let mut attributes = self.codec as u16;
        if self.transactional {
            attributes |= attribute::TRANSACTIONAL;
        }
        let count = self.len as u32;
        let out = &mut batch;
        put(out, at::BASE_OFFSET, 0_i64.to_be_bytes());
        put(out, at::MAGIC, [MAGIC]);
        put(out, at::ATTRIBUTES, attributes.to_be_bytes());
        put(out, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        put(out, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(out, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(out, at::RECORD_COUNT, count.to_be_bytes());
        if let Some((id, epoch, base_sequence)) = self.producer {
            at_least(0, "producer id", id)?;
            at_least(0, "producer epoch", epoch)?;
            put(out, at::PRODUCER_ID, id.to_be_bytes());
            put(out, at::PRODUCER_EPOCH, epoch.to_be_bytes());
            put(out, at::BASE_SEQUENCE, base_sequence.to_be_bytes());
        }
        Ok(Batch::seal(batch)?.noting_keyless(self.first_keyless))
    }
}

impl fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder")
            .field("len", &self.len)
            .field("size", &self.size())
            .field("codec", &self.codec)
            .finish_non_exhaustive()
    }
}

/// A blank header, then `records` compressed.
fn compress(codec: Codec, records: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut batch = BLANK_HEADER.to_vec();
    codec.compress(records, &mut batch).map_err(|error| {
        let reason = error.to_string();
        BatchError::Compression { codec, reason }
    })?;
    Ok(batch)
}

#[inline]
fn stated_len(string: Option<&[u8]>) -> i64 {
    string.map_or(-1, |bytes| bytes.len() as i64)
}

#[inline]
fn string_size(string: Option<&[u8]>) -> usize {
    varint::len(stated_len(string)) + string.map_or(0, <[u8]>::len)
}

#[inline]
pub(super) fn write_string(out: &mut Vec<u8>, string: Option<&[u8]>) {
    varint::write(out, stated_len(string));
    if let Some(bytes) = string {
        out.extend_from_slice(bytes);
    }
}
