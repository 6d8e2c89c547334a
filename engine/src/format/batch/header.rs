//! The 61 bytes that lead every batch.

use std::fmt;

use super::codec::Codec;
use super::error::BatchError;
use crate::ids::{Epoch, Offset};

/// Where each field starts. All are big-endian.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    /// The length counts the bytes from here on.
    pub const EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    /// The CRC covers the bytes from here on.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes field.
pub(super) mod attribute {
    pub const CODEC: u16 = 0b111;
    pub const LOG_APPEND_TIME: u16 = 1 << 3;
    pub const TRANSACTIONAL: u16 = 1 << 4;
    pub const CONTROL: u16 = 1 << 5;
    pub const DELETE_HORIZON: u16 = 1 << 6;
}

pub(super) const MAGIC: u8 = 2;
pub(super) const NO_TIMESTAMP: i64 = -1;

/// A batch's header. Timestamps are milliseconds since the Unix epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    // Decoded on demand: most callers want two or three fields.
    bytes: [u8; Self::LEN],
    codec: Codec,
}

impl BatchHeader {
    /// The size of a header, and so of the smallest batch.
    pub const LEN: usize = 61;
    /// The leading bytes hold all that a leader may rewrite, the last being the max timestamp.
    pub(crate) const STAMP_LEN: usize = at::PRODUCER_ID;

    /// Reads the header at the start of `bytes`, and checks that each field is in range.
    ///
    /// The rest of the batch need not be there; [`verify`](Self::verify) checks that.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Magic comes first, since a whole message in an older format can be shorter than a header.
        if let Some(&magic) = bytes.get(at::MAGIC)
            && magic != MAGIC
        {
            return Err(BatchError::BadMagic { magic });
        }
        let Some(&bytes) = bytes.first_chunk() else {
            return Err(truncated(Self::LEN, bytes));
        };
        let id = bytes_at::<2>(&bytes, at::ATTRIBUTES)[1] & attribute::CODEC as u8;
        let Some(codec) = Codec::from_id(id) else {
            return Err(BatchError::UnknownCodec { id });
        };
        let header = Self { bytes, codec };

        let length_min = (Self::LEN - at::EPOCH) as i64;
        let last_offset_delta = header.i32(at::LAST_OFFSET_DELTA);
        let base_offset = header.i64(at::BASE_OFFSET);
        at_least(length_min, "length", header.i32(at::LENGTH))?;
        at_least(-1, "leader epoch", header.i32(at::EPOCH))?;
        at_least(0, "record count", header.i32(at::RECORD_COUNT))?;
        at_least(0, "last offset delta", last_offset_delta)?;
        at_least(0, "base offset", base_offset)?;
        if header.end_offset() > Offset::MAX {
            let (field, value) = ("base offset", base_offset);
            return Err(BatchError::BadField { field, value });
        }
        Ok(header)
    }

    /// Checks that `batch`, which starts with this header, is all there and matches its CRC.
    /// Bytes after the batch are ignored.
    ///
    /// The CRC does not cover the base offset, the length, the leader epoch or the magic.
    pub fn verify(&self, batch: &[u8]) -> Result<(), BatchError> {
        let Some(covered) = batch.get(at::ATTRIBUTES..self.size()) else {
            return Err(truncated(self.size(), batch));
        };
        let (stated, computed) = (self.crc(), checksum(covered));
        if stated != computed {
            return Err(BatchError::BadCrc { stated, computed });
        }
        Ok(())
    }

    /// The first offset that the batch takes up. Compaction may have removed its record.
    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset::new(self.i64(at::BASE_OFFSET).cast_unsigned())
    }

    /// The offset after the last that the batch takes up.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        Offset::new(self.base_offset().get() + u64::from(self.offset_count()))
    }

    /// How many offsets the batch takes up: at least one, however many records remain.
    #[inline]
    pub fn offset_count(&self) -> u32 {
        self.i32(at::LAST_OFFSET_DELTA).cast_unsigned() + 1
    }

    /// How many records the batch holds.
    #[inline]
    pub fn record_count(&self) -> u32 {
        self.i32(at::RECORD_COUNT).cast_unsigned()
    }

    /// The size of the whole batch in bytes, header included.
    #[inline]
    pub fn size(&self) -> usize {
        at::EPOCH + self.i32(at::LENGTH).cast_unsigned() as usize
    }

    /// The epoch of the leader that appended the batch.
    #[inline]
    pub fn epoch(&self) -> Option<Epoch> {
        u32::try_from(self.i32(at::EPOCH)).ok().map(Epoch::new)
    }

    /// The CRC-32C that the batch states.
    #[inline]
    pub fn crc(&self) -> u32 {
        self.i32(at::CRC).cast_unsigned()
    }

    /// How the records are compressed.
    #[inline]
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// The greatest of the records' timestamps.
    #[inline]
    pub fn max_timestamp(&self) -> Option<i64> {
        timestamp(self.i64(at::MAX_TIMESTAMP))
    }

    /// When compaction may drop the batch's tombstones, if it has set a time.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.has(attribute::DELETE_HORIZON)
            .then(|| self.i64(at::BASE_TIMESTAMP))
    }

    /// The id of an idempotent or transactional producer.
    pub fn producer_id(&self) -> Option<i64> {
        Some(self.i64(at::PRODUCER_ID)).filter(|&id| id >= 0)
    }

    /// The producer's epoch.
    pub fn producer_epoch(&self) -> Option<i16> {
        let epoch = i16::from_be_bytes(bytes_at(&self.bytes, at::PRODUCER_EPOCH));
        Some(epoch).filter(|&epoch| epoch >= 0)
    }

    /// The producer's sequence number for the base offset.
    pub fn base_sequence(&self) -> Option<i32> {
        Some(self.i32(at::BASE_SEQUENCE)).filter(|&sequence| sequence >= 0)
    }

    /// Whether every record bears the time of the append instead of the producer's.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.has(attribute::LOG_APPEND_TIME)
    }

    /// Whether the batch is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.has(attribute::TRANSACTIONAL)
    }

    /// Whether the batch holds markers, such as a transaction's end, instead of a producer's data.
    pub fn is_control(&self) -> bool {
        self.has(attribute::CONTROL)
    }

    /// The greatest timestamp that a search can find: none is negative, or in an emptied batch.
    #[inline]
    pub(crate) fn newest_timestamp(&self) -> Option<i64> {
        let timestamp = self.i64(at::MAX_TIMESTAMP);
        (timestamp >= 0 && self.record_count() > 0).then_some(timestamp)
    }

    /// The header that gives every record of `batch` the timestamp `millis`.
    pub(crate) fn with_append_time(mut self, millis: i64, batch: &[u8]) -> Self {
        let attributes = u16::from_be_bytes(bytes_at(&self.bytes, at::ATTRIBUTES));
        let attributes = attributes | attribute::LOG_APPEND_TIME;
        put(&mut self.bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        put(&mut self.bytes, at::MAX_TIMESTAMP, millis.to_be_bytes());
        let crc = crc32c::crc32c(&self.bytes[at::ATTRIBUTES..]);
        let crc = crc32c::crc32c_append(crc, &batch[Self::LEN..]);
        put(&mut self.bytes, at::CRC, crc.to_be_bytes());
        self
    }

    /// The leading bytes, with the offset and epoch that a leader gives. Those lie outside the CRC.
    pub(crate) fn stamp(&self, base: Offset, epoch: Epoch) -> [u8; Self::STAMP_LEN] {
        let mut lead = bytes_at(&self.bytes, 0);
        put(&mut lead, at::BASE_OFFSET, base.get().to_be_bytes());
        put(&mut lead, at::EPOCH, epoch.get().to_be_bytes());
        lead
    }

    /// The timestamp of the record that stores `delta`.
    #[inline]
    pub(super) fn record_timestamp(&self, delta: i64) -> i64 {
        if self.is_log_append_time() {
            self.i64(at::MAX_TIMESTAMP)
        } else {
            // Wraps as it does in Kafka's clients, so that all readers agree.
            self.i64(at::BASE_TIMESTAMP).wrapping_add(delta)
        }
    }

    #[inline]
    fn has(&self, attribute: u16) -> bool {
        u16::from_be_bytes(bytes_at(&self.bytes, at::ATTRIBUTES)) & attribute != 0
    }

    #[inline]
    fn i32(&self, at: usize) -> i32 {
        i32::from_be_bytes(bytes_at(&self.bytes, at))
    }

    #[inline]
    fn i64(&self, at: usize) -> i64 {
        i64::from_be_bytes(bytes_at(&self.bytes, at))
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset()..self.end_offset()))
            .field("epoch", &self.epoch())
            .field("size", &self.size())
            .field("record_count", &self.record_count())
            .field("codec", &self.codec)
            .field("crc", &self.crc())
            .finish_non_exhaustive()
    }
}

/// Overwrites the field of `batch` that starts `at`.
pub(super) fn put<const N: usize>(batch: &mut [u8], at: usize, field: [u8; N]) {
    batch[at..at + N].copy_from_slice(&field);
}

/// CRC-32C. Where the processor has wide carry-less multiplication, this crate is twice as fast as
/// `crc32c`, which can carry on from an earlier sum and so serves everywhere else.
fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Sets the length and CRC of `batch` to match its contents.
pub(super) fn seal(batch: &mut [u8]) {
    let length = (batch.len() - at::EPOCH) as u32;
    let crc = checksum(&batch[at::ATTRIBUTES..]);
    put(batch, at::LENGTH, length.to_be_bytes());
    put(batch, at::CRC, crc.to_be_bytes());
}

/// A stored timestamp, unless it stands for none.
#[inline]
pub(super) fn timestamp(stored: i64) -> Option<i64> {
    (stored != NO_TIMESTAMP).then_some(stored)
}

#[inline]
pub(super) fn at_least(
    least: i64,
    field: &'static str,
    value: impl Into<i64>,
) -> Result<(), BatchError> {
    let value = value.into();
    if value < least {
        return Err(BatchError::BadField { field, value });
    }
    Ok(())
}

pub(super) fn truncated(needed: usize, bytes: &[u8]) -> BatchError {
    let available = bytes.len();
    BatchError::Truncated { needed, available }
}

#[inline]
fn bytes_at<const N: usize>(header: &[u8; BatchHeader::LEN], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&header[at..at + N]);
    field
}
