//! The engine's logs as the protocol sees them.

use std::ops::Range;

use bytes::Bytes;
use strandline_engine::{
    BatchHeader, Epoch, Epochs, Error, Log, LogConfig, LogId, Offset, Records, ReplicaLog,
};

use crate::protocol::{Chunk, Condition, Extent, LogView};

impl LogView for ReplicaLog {
    fn id(&self) -> Option<LogId> {
        self.is_replicated().then(|| Log::id(self))
    }

    fn config(&self) -> LogConfig {
        Log::config(self)
    }

    fn extent(&self) -> Extent {
        let bounds = self.bounds();
        Extent {
            start: bounds.start,
            high_watermark: bounds.high_watermark,
            durable_end: bounds.durable_end,
            end: bounds.end,
        }
    }

    fn durable_start(&self) -> Offset {
        Self::durable_start(self)
    }

    fn condition(&self) -> Condition {
        let health = self.health();
        Condition {
            loss: health.loss,
            damaged: health.damage.is_some(),
            offline: health.offline.is_some(),
            closed: matches!(health.offline, Some(Error::Closed)),
        }
    }

    fn damaged_offsets(&self) -> Option<Range<Offset>> {
        Self::damaged_offsets(self)
    }

    fn last_epoch(&self) -> Option<Epoch> {
        Log::last_epoch(self)
    }

    fn lineage(&self) -> Epochs {
        Log::lineage(self)
    }

    fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)> {
        Log::end_of_epoch(self, epoch)
    }

    fn knows_producers(&self) -> bool {
        Self::knows_producers(self)
    }

    fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        Self::producer_snapshot(self, offset)
    }

    fn is_warm(&self, from: Offset) -> bool {
        Log::is_warm(self, from)
    }

    fn read_cached(&self, from: Offset, max_bytes: usize) -> Option<Chunk> {
        chunk(self.view_cached(from, max_bytes)?, from)
    }

    fn read(&self, from: Offset, max_bytes: usize) -> Option<Chunk> {
        let records = self.read_to_end(from, max_bytes).inspect_err(
            |error| tracing::debug!(log = %self.name(), %error, "cannot read for a follower"),
        );
        chunk(records.ok()?, from)
    }
}

fn chunk(records: Records, from: Offset) -> Option<Chunk> {
    let first = BatchHeader::parse(records.bytes()).ok()?;
    Some(Chunk {
        base: match first.is_filler() {
            true => first.base_offset().max(from),
            false => first.base_offset(),
        },
        end: records.next_offset(),
        batches: records.into_bytes(),
    })
}
