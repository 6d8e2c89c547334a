//! What a read returns.

use std::ops::Range;

use bytes::Bytes;

use crate::format::batch::{BatchError, BatchHeader, Batches, Record, StoredBatch};
use crate::ids::Offset;
use crate::log::Bounds;
use crate::log::producer::AbortedTransaction;

/// The least that is read at a time while stepping over empty batches.
const SKIP_BYTES: usize = 64 << 10;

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
    /// markers, and without those of [`aborted`](Self::aborted) transactions. Only a
    /// [`ReadCommitted`](crate::Isolation::ReadCommitted) read knows of those.
    pub fn data(&self) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
        let from = self.from;
        let records = self.data_batches().flat_map(|batch| {
            let records = batch.as_ref().ok().map(StoredBatch::records);
            records.into_iter().flatten().chain(batch.err().map(Err))
        });
        records.filter(move |record| !record.as_ref().is_ok_and(|record| record.offset() < from))
    }

    /// The batches that hold those records. The first may hold earlier ones too.
    pub fn data_batches(&self) -> impl Iterator<Item = Result<StoredBatch, BatchError>> + use<> {
        let mut aborted = self.aborted.clone();
        aborted.sort_unstable_by_key(|aborted| (aborted.producer_id, aborted.marker_offset));
        let is_data = move |header: &BatchHeader| {
            let place = (header.producer_id(), header.base_offset());
            let next = aborted.partition_point(|aborted| {
                (Some(aborted.producer_id), aborted.marker_offset) < place
            });
            !header.is_control() && !aborted.get(next).is_some_and(|next| next.holds(header))
        };
        self.batches()
            .filter(move |batch| batch.as_ref().map_or(true, |it| is_data(it.header())))
    }

    /// Whether there was nothing to read yet.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Where the next read should start.
    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    /// If the read passed over offsets and returned nothing, an empty batch that ends at
    /// [`next_offset`](Self::next_offset). A Kafka consumer needs that to move its position there.
    pub fn filler(&self) -> Option<StoredBatch> {
        let end = self.next_offset;
        let last = (self.is_empty() && end > self.from).then(|| Offset::new(end.get() - 1))?;
        StoredBatch::filler(last..end, None).ok()
    }

    /// The log's offsets at the moment of the read.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// Reads from `from` until it has a record, and keeps only batches with records: as many as
    /// fit `max_bytes`, and at least one. `read` takes an offset and a limit.
    pub(crate) fn skipping_empty<E>(
        from: Offset,
        max_bytes: usize,
        read: impl Fn(Offset, usize) -> Result<Self, E>,
    ) -> Result<Self, E> {
        let mut records = read(from, max_bytes)?;
        while !records.is_empty() {
            records.drop_empty_batches(max_bytes);
            if !records.is_empty() {
                break;
            }
            records = read(records.next_offset, max_bytes.max(SKIP_BYTES))?;
        }
        Ok(Self { from, ..records })
    }

    /// Whether the read began inside the first batch, where compaction has left no record after.
    fn is_passed(&self, header: &BatchHeader) -> bool {
        let offsets = header.end_offset().get() - header.base_offset().get();
        let is_before = |record: Result<Record, _>| record.is_ok_and(|it| it.offset() < self.from);
        header.base_offset() < self.from
            && u64::from(header.record_count()) < offsets
            && (self.batches().flatten().take(1)).all(|first| first.records().all(is_before))
    }

    fn drop_empty_batches(&mut self, max_bytes: usize) {
        let (mut runs, mut position, mut kept_bytes) = (Vec::<Range<usize>>::new(), 0, 0);
        while let Ok(header) = BatchHeader::parse(&self.bytes[position..]) {
            let batch = position..position + header.size();
            position = batch.end;
            if header.record_count() == 0 || self.is_passed(&header) {
                continue;
            }
            if kept_bytes > 0 && kept_bytes + batch.len() > max_bytes {
                self.next_offset = header.base_offset();
                break;
            }
            kept_bytes += batch.len();
            match runs.last_mut() {
                Some(run) if run.end == batch.start => run.end = batch.end,
                _ => runs.push(batch),
            }
        }
        self.bytes = match &runs[..] {
            [whole] if whole.len() == self.bytes.len() => return,
            // A slice would keep more memory alive than its reader accounts for.
            _ => Vec::from_iter(runs.into_iter().map(|run| &self.bytes[run]))
                .concat()
                .into(),
        };
    }
}
