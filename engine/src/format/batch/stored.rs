//! Batches as a log holds them: end to end, with their offsets assigned.

use std::fmt;
use std::iter::FusedIterator;

use bytes::Bytes;

use super::error::BatchError;
use super::header::{self, BatchHeader, truncated};
use super::records::RecordIter;

/// Splits bytes into batches by their headers, copying nothing and checking no CRC.
///
/// It ends after its first error, since the next batch cannot then be found.
#[derive(Clone)]
pub struct Batches {
    rest: Bytes,
}

impl Batches {
    /// Iterates over `bytes`, which start at a batch.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes }
    }

    fn split(&mut self) -> Result<StoredBatch, BatchError> {
        let header = BatchHeader::parse(&self.rest)?;
        if header.size() > self.rest.len() {
            return Err(truncated(header.size(), &self.rest));
        }
        let bytes = self.rest.split_to(header.size());
        Ok(StoredBatch { header, bytes })
    }
}

impl Iterator for Batches {
    type Item = Result<StoredBatch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.split().inspect_err(|_| self.rest.clear()))
    }
}

impl FusedIterator for Batches {}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches")
            .field("bytes_left", &self.rest.len())
            .finish()
    }
}

/// One batch of a log. Compaction may have left it with gaps, or with no records at all.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredBatch {
    header: BatchHeader,
    bytes: Bytes,
}

impl StoredBatch {
    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The whole batch, header included.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Checks the CRC.
    pub fn verify(&self) -> Result<(), BatchError> {
        self.header.verify(&self.bytes)
    }

    /// The records. Those of a [control](BatchHeader::is_control) batch are markers, not data.
    pub fn records(&self) -> RecordIter {
        RecordIter::new(self.header, &self.bytes)
    }

    /// Sets the length and CRC of a batch whose records are known to be sound.
    pub(super) fn seal(mut bytes: Vec<u8>) -> Result<Self, BatchError> {
        header::seal(&mut bytes);
        let (header, bytes) = (BatchHeader::parse(&bytes)?, bytes.into());
        Ok(Self { header, bytes })
    }
}

impl fmt::Debug for StoredBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredBatch").field(&self.header).finish()
    }
}
