//! What a read returns.

use bytes::Bytes;

use super::status::Bounds;
use crate::ids::Offset;
use crate::producer::AbortedTransaction;
use crate::record::{BatchError, BatchHeader, Batches, Record};

/// Whole batches from one read. The bytes never change, whatever becomes of the log.
#[derive(Clone, Debug)]
pub struct Records {
    pub(super) bytes: Bytes,
    pub(super) from: Offset,
    pub(super) next_offset: Offset,
    pub(super) bounds: Bounds,
    pub(super) aborted: Vec<AbortedTransaction>,
}

impl Records {
    /// A read from `from` that found nothing, or had no room for what it found.
    pub fn empty(from: Offset, bounds: Bounds) -> Self {
        Self {
            bytes: Bytes::new(),
            from,
            next_offset: from,
            bounds,
            aborted: Vec::new(),
        }
    }

    /// The batches as they are stored, and as a Kafka fetch carries them. The first may begin
    /// before the offset that was asked for.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same bytes, without a copy.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// Each batch in turn, with markers and aborted batches among them.
    pub fn batches(&self) -> Batches {
        Batches::new(self.bytes.clone())
    }

    /// The aborted transactions that overlap these batches, in the order of their markers. Only a
    /// [`ReadCommitted`](crate::Isolation::ReadCommitted) read looks for them.
    pub fn aborted(&self) -> &[AbortedTransaction] {
        &self.aborted
    }

    /// The records that a consumer sees: those from the offset that was asked for, without
    /// markers, and without those of [`aborted`](Self::aborted) transactions.
    pub fn data(&self) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
        let (from, mut aborted) = (self.from, self.aborted.clone());
        aborted.sort_unstable_by_key(|aborted| (aborted.producer_id, aborted.marker_offset));
        let is_data = move |header: &BatchHeader| {
            let place = (header.producer_id(), header.base_offset());
            let next = aborted.partition_point(|aborted| {
                (Some(aborted.producer_id), aborted.marker_offset) < place
            });
            !header.is_control() && !aborted.get(next).is_some_and(|next| next.holds(header))
        };
        let records = self.batches().flat_map(move |batch| {
            let data = batch.iter().find(|batch| is_data(batch.header()));
            let records = data.map(|batch| batch.records());
            records.into_iter().flatten().chain(batch.err().map(Err))
        });
        records.filter(move |record| !record.as_ref().is_ok_and(|record| record.offset() < from))
    }

    /// Whether there was nothing to read yet.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Where the next read should start.
    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    /// The log's offsets at the moment of the read.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }
}
