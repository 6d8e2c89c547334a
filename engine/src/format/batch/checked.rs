//! A producer's batch, and the checks that admit it.

use std::fmt;
use std::io::{self, Read};

use bytes::Bytes;

use super::builder::BatchBuilder;
use super::codec::Codec;
use super::error::{BatchError, RecordFlaw};
use super::header::{self, BatchHeader, NO_TIMESTAMP, at, attribute};
use super::inflate::Inflater;
use super::layout::{Input, Layout, Plain};
use super::records::RecordIter;

/// One valid record batch, ready to be appended. Cloning shares its bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Batch {
    header: BatchHeader,
    bytes: Bytes,
    /// The index of the first record that has no key.
    first_keyless: Option<u32>,
}

impl Batch {
    /// The greatest size of a batch, whatever a log's configuration: 64 MiB.
    pub const SIZE_MAX: usize = 64 << 20;

    /// Starts a batch.
    pub fn builder() -> BatchBuilder {
        BatchBuilder::new()
    }

    /// Checks a batch as a Kafka producer sends it, down to its last record.
    ///
    /// Compressed records are checked as a stream, and refused past 256 MiB. The bytes are kept
    /// as they are, unless their max timestamp is wrong: some clients leave it unset, so that is
    /// corrected in a copy.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(&bytes)?;
        check_size(header.size())?;
        header.verify(&bytes)?;
        if let extra @ 1.. = bytes.len() - header.size() {
            return Err(BatchError::TrailingBytes { extra });
        }
        check_header(&header)?;

        let (max_timestamp, first_keyless) = match header.codec() {
            Codec::None => check_records(&header, Plain::new(&bytes[BatchHeader::LEN..]))?,
            codec => match Inflater::new(codec, bytes.slice(BatchHeader::LEN..)) {
                Ok(inflater) => check_records(&header, inflater)?,
                Err(fault) => return Err(fault.in_record(0, &header)),
            },
        };
        if header.max_timestamp() == header::timestamp(max_timestamp) {
            return Ok(Self {
                header,
                bytes,
                first_keyless,
            });
        }
        let mut copy = bytes.to_vec();
        header::put(&mut copy, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        Ok(Self::seal(copy)?.noting_keyless(first_keyless))
    }

    /// The same records in another codec. It fails if they then take over [`Self::SIZE_MAX`].
    pub fn recompressed(self, codec: Codec) -> Result<Self, BatchError> {
        let former = self.header.codec();
        if former == codec {
            return Ok(self);
        }
        let failed = |error: io::Error| {
            let reason = error.to_string();
            BatchError::Compression { codec, reason }
        };
        let (mut records, mut bytes) = (Vec::new(), self.bytes[..BatchHeader::LEN].to_vec());
        // `parse` has bounded what this can inflate to.
        let decoder = former.decoder(self.bytes.slice(BatchHeader::LEN..));
        (decoder.and_then(|mut it| it.read_to_end(&mut records))).map_err(failed)?;
        codec.compress(&records, &mut bytes).map_err(failed)?;
        let attributes = u16::from_be_bytes([bytes[at::ATTRIBUTES], bytes[at::ATTRIBUTES + 1]]);
        let attributes = attributes & !attribute::CODEC | codec as u16;
        header::put(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        Ok(Self::seal(bytes)?.noting_keyless(self.first_keyless))
    }

    /// The header. Its base offset is 0: the log assigns offsets as it appends.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The whole batch, header included.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The records, with offsets from 0.
    pub fn records(&self) -> RecordIter {
        RecordIter::new(self.header, &self.bytes)
    }

    /// Sets the length and CRC of a batch whose records are known to be sound.
    pub(super) fn seal(bytes: Vec<u8>) -> Result<Self, BatchError> {
        let batch = Self::seal_trusted(bytes)?;
        check_header(&batch.header).map(|()| batch)
    }

    /// The same for a batch of our own making, which may be one that no producer may send.
    pub(super) fn seal_trusted(mut bytes: Vec<u8>) -> Result<Self, BatchError> {
        check_size(bytes.len())?;
        header::seal(&mut bytes);
        let header = BatchHeader::parse(&bytes)?;
        // Queues count a batch by its size, so it must not pin much more than that.
        if bytes.capacity() / 2 > bytes.len() {
            bytes.shrink_to_fit();
        }
        let bytes = bytes.into();
        Ok(Self {
            header,
            bytes,
            first_keyless: None,
        })
    }

    pub(super) fn noting_keyless(self, first_keyless: Option<u32>) -> Self {
        Self {
            first_keyless,
            ..self
        }
    }

    /// Refuses a batch that a compacted log cannot take.
    pub fn check_keys(&self) -> Result<(), BatchError> {
        let flaw = RecordFlaw::NoKey;
        (self.first_keyless).map_or(Ok(()), |index| Err(BatchError::BadRecord { index, flaw }))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.header).finish()
    }
}

fn check_size(size: usize) -> Result<(), BatchError> {
    let limit = Batch::SIZE_MAX;
    if size > limit {
        return Err(BatchError::TooLarge { size, limit });
    }
    Ok(())
}

/// Refuses what a log may hold but a producer may not send.
fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let base_offset = header.base_offset().get();
    let (records, offsets) = (header.record_count(), header.offset_count());
    if base_offset != 0 {
        return Err(BatchError::BaseOffsetSet { base_offset });
    }
    if records == 0 {
        return Err(BatchError::Empty);
    }
    if records != offsets {
        return Err(BatchError::CountMismatch { records, offsets });
    }
    if header.is_control() {
        return Err(BatchError::Control);
    }
    if header.is_log_append_time() {
        return Err(BatchError::LogAppendTime);
    }
    if header.delete_horizon().is_some() {
        return Err(BatchError::DeleteHorizon);
    }
    match (header.producer_id(), header.base_sequence()) {
        (Some(producer_id), None) => Err(BatchError::MissingSequence { producer_id }),
        (None, _) if header.is_transactional() => Err(BatchError::MissingProducer),
        _ => Ok(()),
    }
}

/// Passes over every record. Returns their greatest timestamp, and the first that has no key.
fn check_records(
    header: &BatchHeader,
    mut input: impl Input,
) -> Result<(i64, Option<u32>), BatchError> {
    let (mut max_timestamp, mut first_keyless) = (NO_TIMESTAMP, None);
    for index in 0..header.record_count() {
        let record = Layout::read(&mut input).map_err(|fault| fault.in_record(index, header))?;
        if record.offset_delta != index.cast_signed() {
            let flaw = RecordFlaw::OffsetDelta(record.offset_delta);
            return Err(BatchError::BadRecord { index, flaw });
        }
        max_timestamp = max_timestamp.max(header.record_timestamp(record.timestamp_delta));
        if record.key.range().is_none() {
            first_keyless.get_or_insert(index);
        }
    }
    input.finish(header)?;
    Ok((max_timestamp, first_keyless))
}
