//! The control batch that ends a transaction.

use bytes::{Buf, BufMut};

use super::checked::Batch;
use super::header::{BatchHeader, NO_TIMESTAMP, at, attribute, put};
use super::records::RecordIter;
use super::stored::StoredBatch;

const VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// A coordinator's verdict on a producer's open transaction, for [`Batch::marker`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Marker {
    commits: bool,
    producer_id: i64,
    producer_epoch: i16,
    coordinator_epoch: i32,
    timestamp: i64,
}

impl Marker {
    /// Commits the transaction. A newer `producer_epoch` also fences the older ones.
    pub fn commit(producer_id: i64, producer_epoch: i16, coordinator_epoch: i32) -> Self {
        Self {
            commits: true,
            producer_id,
            producer_epoch,
            coordinator_epoch,
            timestamp: NO_TIMESTAMP,
        }
    }

    /// Aborts the transaction. A newer `producer_epoch` also fences the older ones.
    pub fn abort(producer_id: i64, producer_epoch: i16, coordinator_epoch: i32) -> Self {
        Self {
            commits: false,
            ..Self::commit(producer_id, producer_epoch, coordinator_epoch)
        }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. Default: none.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = millis;
        self
    }

    /// Whether it commits; otherwise it aborts.
    pub fn is_commit(&self) -> bool {
        self.commits
    }

    /// The epoch of the coordinator that wrote it.
    pub fn coordinator_epoch(&self) -> i32 {
        self.coordinator_epoch
    }

    /// Later versions of the key and the value only add fields.
    pub(crate) fn read(header: &BatchHeader, mut records: RecordIter) -> Option<Self> {
        let record = header.is_control().then(|| records.next())??.ok()?;
        let commits = match record.key()?.get(2..4)?.get_i16() {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        Some(Self {
            commits,
            producer_id: header.producer_id()?,
            producer_epoch: header.producer_epoch()?,
            coordinator_epoch: record.value()?.get(2..6)?.get_i32(),
            timestamp: record.timestamp().unwrap_or(NO_TIMESTAMP),
        })
    }
}

impl Batch {
    /// The batch that ends a transaction. It is appended like any other, and takes one offset.
    /// A log refuses it if the producer's id or epoch is negative.
    pub fn marker(marker: Marker) -> Self {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        key.put_i16(VERSION);
        key.put_i16(if marker.commits { COMMIT } else { ABORT });
        value.put_i16(VERSION);
        value.put_i32(marker.coordinator_epoch);
        let plain = Self::builder().timestamp(marker.timestamp);
        let plain = plain.record(Some(&key), Some(&value)).build();

        let mut bytes = plain.expect("one small record fits").bytes().to_vec();
        let attributes = attribute::TRANSACTIONAL | attribute::CONTROL;
        let out = &mut bytes;
        put(out, at::ATTRIBUTES, attributes.to_be_bytes());
        put(out, at::PRODUCER_ID, marker.producer_id.to_be_bytes());
        put(out, at::PRODUCER_EPOCH, marker.producer_epoch.to_be_bytes());
        Self::seal_trusted(bytes).expect("its header was sound before")
    }
}

impl StoredBatch {
    /// The marker that this batch holds, if any. Compaction may leave a control batch empty.
    pub fn marker(&self) -> Option<Marker> {
        Marker::read(self.header(), self.records())
    }
}
