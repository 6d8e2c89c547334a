//! The shapes that compaction gives a batch: fewer records, none, or a mere span of offsets.

use std::ops::Range;

use super::builder::write_string;
use super::checked::Batch;
use super::error::BatchError;
use super::header::{BatchHeader, MAGIC, NO_TIMESTAMP, at, attribute, put};
use super::layout::RECORDS_SIZE_MAX;
use super::single::Record;
use super::stored::StoredBatch;
use super::varint;
use crate::ids::{Epoch, Offset};

impl BatchHeader {
    /// Whether the batch only stands for offsets that compaction has emptied: it has neither
    /// records nor a producer.
    pub fn is_filler(&self) -> bool {
        self.size() == Self::LEN && self.record_count() == 0 && self.producer_id().is_none()
    }
}

impl StoredBatch {
    /// The most offsets that one batch can take up, so that their count fits Kafka's `i32`.
    pub(crate) const SPAN_MAX: u64 = i32::MAX as u64;

    /// A [filler](BatchHeader::is_filler) for `offsets`, of which there is at least one.
    pub(crate) fn filler(offsets: Range<Offset>, epoch: Option<Epoch>) -> Result<Self, BatchError> {
        let last_offset_delta = (offsets.end.get() - offsets.start.get() - 1) as u32;
        // A field that is left at -1 stands for none.
        let mut bytes = vec![0xff; BatchHeader::LEN];
        let out = &mut bytes;
        put(out, at::BASE_OFFSET, offsets.start.get().to_be_bytes());
        if let Some(epoch) = epoch {
            put(out, at::EPOCH, epoch.get().to_be_bytes());
        }
        put(out, at::MAGIC, [MAGIC]);
        put(out, at::ATTRIBUTES, [0; 2]);
        put(out, at::LAST_OFFSET_DELTA, last_offset_delta.to_be_bytes());
        put(out, at::RECORD_COUNT, [0; 4]);
        Self::seal(bytes)
    }

    /// The part of a sound filler that lies within `offsets`, if that is some of it but not all.
    pub(crate) fn clipped(&self, offsets: Range<Offset>) -> Option<Self> {
        let header = self.header();
        let whole = header.base_offset()..header.end_offset();
        let part = whole.start.max(offsets.start)..whole.end.min(offsets.end);
        if !header.is_filler() || part.is_empty() || part == whole || self.verify().is_err() {
            return None;
        }
        Self::filler(part, header.epoch()).ok()
    }

    /// The header alone, which still tells of its producer's sequence and time.
    pub(crate) fn emptied(&self) -> Result<Self, BatchError> {
        let mut bytes = self.bytes()[..BatchHeader::LEN].to_vec();
        let kept = attributes(&bytes) & !(attribute::CODEC | attribute::DELETE_HORIZON);
        put(&mut bytes, at::ATTRIBUTES, kept.to_be_bytes());
        put(&mut bytes, at::BASE_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
        put(&mut bytes, at::RECORD_COUNT, [0; 4]);
        Self::seal(bytes)
    }

    /// The same batch in the same codec, with only the records that `keeps`, of which there is at
    /// least one. The caller has checked the old CRC, as the result gets a new one.
    pub(crate) fn retaining(
        &self,
        keeps: impl Fn(&Record) -> bool,
        delete_horizon: Option<i64>,
    ) -> Result<Self, BatchError> {
        let header = self.header();
        let (mut records, mut body, mut count) = (Vec::new(), Vec::new(), 0_u32);
        let (mut base_timestamp, mut max_timestamp) = (delete_horizon, NO_TIMESTAMP);
        for record in self.records() {
            let record = record?;
            if !keeps(&record) {
                continue;
            }
            let timestamp = record.timestamp().unwrap_or(NO_TIMESTAMP);
            let timestamp_delta = timestamp.wrapping_sub(*base_timestamp.get_or_insert(timestamp));
            let offset_delta = record.offset().get() - header.base_offset().get();
            write_body(&mut body, &record, timestamp_delta, offset_delta as i64);
            varint::write(&mut records, body.len() as i64);
            records.append(&mut body);
            (count, max_timestamp) = (count + 1, max_timestamp.max(timestamp));
            if records.len() > RECORDS_SIZE_MAX {
                let limit = RECORDS_SIZE_MAX;
                return Err(BatchError::RecordsTooLarge { limit });
            }
        }

        let (mut bytes, codec) = (self.bytes()[..BatchHeader::LEN].to_vec(), header.codec());
        codec.compress(&records, &mut bytes).map_err(|error| {
            let reason = error.to_string();
            BatchError::Compression { codec, reason }
        })?;
        if bytes.len() > Batch::SIZE_MAX {
            let (size, limit) = (bytes.len(), Batch::SIZE_MAX);
            return Err(BatchError::TooLarge { size, limit });
        }
        let attributes = match delete_horizon {
            Some(_) => attributes(&bytes) | attribute::DELETE_HORIZON,
            None => attributes(&bytes) & !attribute::DELETE_HORIZON,
        };
        let base_timestamp = base_timestamp.unwrap_or(NO_TIMESTAMP);
        put(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        put(&mut bytes, at::BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        put(&mut bytes, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        put(&mut bytes, at::RECORD_COUNT, count.to_be_bytes());
        Self::seal(bytes)
    }
}

fn attributes(batch: &[u8]) -> u16 {
    u16::from_be_bytes([batch[at::ATTRIBUTES], batch[at::ATTRIBUTES + 1]])
}

/// All of a record that comes after its length.
fn write_body(out: &mut Vec<u8>, record: &Record, timestamp_delta: i64, offset_delta: i64) {
    out.push(0); // Attributes, of which none is defined.
    varint::write(out, timestamp_delta);
    varint::write(out, offset_delta);
    write_string(out, record.key().map(AsRef::as_ref));
    write_string(out, record.value().map(AsRef::as_ref));
    varint::write(out, record.headers().count() as i64);
    for (key, value) in record.headers() {
        write_string(out, Some(&key));
        write_string(out, value.as_deref());
    }
}
