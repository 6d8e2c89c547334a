//! What one batch means for its producer.

use super::error::ProducerError;
use crate::format::batch::{Batch, BatchHeader, Marker, StoredBatch};
use crate::ids::Offset;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
    pub(super) base: Offset,
    pub(super) offset_count: u32,
    /// When this node saw the batch. A producer's own timestamps may be anything.
    pub(super) seen_at: i64,
    pub(super) timestamp: Option<i64>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Data {
        /// Kafka's group coordinator writes transactions without one.
        sequence: Option<i32>,
        is_transactional: bool,
        append_time: Option<i64>,
    },
    Marker {
        aborts: bool,
        /// Unknown once compaction has emptied the marker.
        coordinator_epoch: Option<i32>,
    },
}

impl Event {
    /// The event of a batch that a leader would place at `base`, if it has a producer.
    #[inline]
    pub fn offered(
        batch: &Batch,
        base: Offset,
        now: impl FnOnce() -> i64,
    ) -> Result<Option<Self>, ProducerError> {
        let header = batch.header();
        match (header.producer_id(), header.producer_epoch()) {
            (None, _) if !header.is_control() => Ok(None),
            (Some(_), Some(_)) => {
                let marker = || Marker::read(header, batch.records());
                Ok(Self::new(header, base, marker, now))
            }
            _ => Err(ProducerError::Negative),
        }
    }

    /// The event of a batch that has its place, if it has a producer.
    #[inline]
    pub fn stored(batch: &StoredBatch, now: impl FnOnce() -> i64) -> Option<Self> {
        let header = batch.header();
        Self::new(header, header.base_offset(), || batch.marker(), now)
    }

    #[inline]
    fn new(
        header: &BatchHeader,
        base: Offset,
        marker: impl FnOnce() -> Option<Marker>,
        now: impl FnOnce() -> i64,
    ) -> Option<Self> {
        let producer_id = header.producer_id()?;
        let kind = if !header.is_control() {
            Kind::Data {
                sequence: header.base_sequence(),
                is_transactional: header.is_transactional(),
                append_time: (header.max_timestamp()).filter(|_| header.is_log_append_time()),
            }
        } else if header.record_count() == 0 {
            // Compaction empties a marker only when no record of its transaction is left.
            Kind::Marker {
                aborts: false,
                coordinator_epoch: None,
            }
        } else {
            let marker = marker()?;
            Kind::Marker {
                aborts: !marker.is_commit(),
                coordinator_epoch: Some(marker.coordinator_epoch()),
            }
        };
        Some(Self {
            producer_id,
            epoch: header.producer_epoch().unwrap_or(-1),
            base,
            offset_count: header.offset_count(),
            seen_at: now(),
            timestamp: header.max_timestamp(),
            kind,
        })
    }

    /// The event of the same batch once the log has dated it.
    pub fn with_append_time(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        if let Kind::Data { append_time, .. } = &mut self.kind {
            *append_time = Some(millis);
        }
        self
    }

    pub(super) fn end(&self) -> Offset {
        Offset::new(self.base.get() + u64::from(self.offset_count))
    }
}
