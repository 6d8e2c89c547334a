//! Decides what becomes of each batch. Nothing here does I/O or reads a clock.

use std::collections::{BTreeMap, BTreeSet};

use super::offset_map::OffsetMap;
use crate::dating::latest_date;
use crate::format::batch::{BatchError, BatchHeader, Record, StoredBatch};
use crate::ids::Offset;
use crate::log::producer::{Abort, ProducerStatus};

/// What a log knows of its producers.
pub(super) struct Producers {
    /// Those that were live when the pass began, as of what no cut takes back.
    live: BTreeMap<i64, ProducerStatus>,
    /// The aborted transactions that overlap the segment in hand, by producer and marker.
    aborted: BTreeMap<(i64, Offset), Abort>,
}

impl Producers {
    pub fn new(live: impl Iterator<Item = ProducerStatus>) -> Self {
        Self {
            live: live.map(|status| (status.producer_id, status)).collect(),
            aborted: BTreeMap::new(),
        }
    }

    pub fn set_aborted(&mut self, aborted: impl Iterator<Item = Abort>) {
        let keyed = aborted.map(|own| ((own.transaction.producer_id, own.marker_offset()), own));
        self.aborted = keyed.collect();
    }

    fn has_aborted(&self, header: &BatchHeader) -> bool {
        let next = |id| self.aborted.range((id, header.base_offset())..).next();
        let next = header.producer_id().and_then(next);
        next.is_some_and(|(_, abort)| abort.transaction.holds(header))
    }

    /// Whether a new replica needs this batch to learn its producer's sequence or epoch.
    fn needs(&self, header: &BatchHeader) -> bool {
        let live = header.producer_id().and_then(|id| self.live.get(&id));
        live.is_some_and(|live| {
            let offsets = header.base_offset()..header.end_offset();
            offsets.contains(&live.last_offset) || live.last_batch == Some(offsets)
        })
    }
}

pub(super) enum Verdict {
    Keep,
    Replace(StoredBatch),
    Drop,
}

/// What the batches judged so far mean for the later ones, and for the log.
#[derive(Clone, Default)]
pub(super) struct Tally {
    /// The producers whose current transaction has kept a batch.
    unmarked: BTreeSet<i64>,
    /// When all that was kept only for its delete horizon can go.
    pub last_horizon: Option<i64>,
}

/// Is shown the dirty batches by [`learn`](Self::learn), and then all batches from the log's
/// first by [`judge`](Self::judge), each time in order.
pub(super) struct RecordFilter {
    /// The latest delete horizon that has passed; `None` while tombstones are held.
    pub horizon_passed: Option<i64>,
    /// The time of day by the engine's own clock.
    pub now: i64,
    pub tombstone_retention_ms: i64,
    pub log_start: Offset,
    pub producers: Producers,
    pub keys: OffsetMap,
    /// `keys` has every committed record from the first dirty offset up to here.
    pub learnt_to: Offset,
}

impl RecordFilter {
    /// Notes the keys of a batch. Returns false once the map is full.
    pub fn learn(&mut self, batch: &StoredBatch) -> Result<bool, BatchError> {
        let header = batch.header();
        if !header.is_control() && !self.producers.has_aborted(header) {
            for record in batch.records() {
                let record = record?;
                if let Some(key) = record.key()
                    && record.offset() >= self.learnt_to
                    && !self.keys.put(key, record.offset())
                {
                    self.learnt_to = record.offset();
                    return Ok(false);
                }
            }
        }
        self.learnt_to = self.learnt_to.max(header.end_offset());
        Ok(true)
    }

    /// The abort that the next batch marks, if an emptied batch of that transaction was kept.
    /// Unless it stays in the index, Kafka's cleaner drops the marker and keeps that batch.
    pub fn lasting_abort(&self, header: &BatchHeader, tally: &Tally) -> Option<Abort> {
        let id = header
            .producer_id()
            .filter(|id| tally.unmarked.contains(id))?;
        self.producers
            .aborted
            .get(&(id, header.base_offset()))
            .copied()
    }

    pub fn judge(&self, batch: &StoredBatch, tally: &mut Tally) -> Result<Verdict, BatchError> {
        let header = batch.header();
        if header.is_filler() || header.end_offset() <= self.log_start {
            return Ok(Verdict::Drop);
        }
        if header.is_control() {
            return self.judge_marker(batch, tally);
        }
        let verdict = match self.judge_data(batch, tally)? {
            Verdict::Drop if !self.producers.needs(header) => return Ok(Verdict::Drop),
            Verdict::Drop if header.record_count() == 0 => Verdict::Keep,
            Verdict::Drop => Verdict::Replace(batch.emptied()?),
            verdict => verdict,
        };
        // Even an empty batch opens a transaction, for whoever reads the log afresh.
        (tally.unmarked).extend(header.producer_id().filter(|_| header.is_transactional()));
        Ok(verdict)
    }

    fn judge_data(&self, batch: &StoredBatch, tally: &mut Tally) -> Result<Verdict, BatchError> {
        let header = batch.header();
        if self.producers.has_aborted(header) {
            return Ok(Verdict::Drop);
        }
        let has_expired = self.has_expired(header);
        let is_tombstone = |record: &Record| record.key().is_some() && record.value().is_none();
        let keeps = |record: &Record| {
            let newest = record.key().and_then(|key| self.keys.newest(key));
            newest <= Some(record.offset()) && !(has_expired && is_tombstone(record))
        };
        let (mut kept, mut has_tombstone) = (0, false);
        for record in batch.records() {
            let record = record?;
            if keeps(&record) {
                (kept, has_tombstone) = (kept + 1, has_tombstone || is_tombstone(&record));
            }
        }
        let horizon = self.horizon_of(header).filter(|_| has_tombstone);
        tally.last_horizon = tally.last_horizon.max(self.expiry(header, horizon));
        if kept == 0 {
            return Ok(Verdict::Drop);
        }
        if kept < header.record_count() {
            return batch.retaining(keeps, horizon).map(Verdict::Replace);
        }
        with_horizon(batch, horizon)
    }

    fn judge_marker(&self, batch: &StoredBatch, tally: &mut Tally) -> Result<Verdict, BatchError> {
        let header = batch.header();
        // A control batch without a producer ends no transaction, and is not ours to judge.
        let Some(id) = header.producer_id() else {
            return Ok(Verdict::Keep);
        };
        if tally.unmarked.remove(&id) || self.producers.needs(header) {
            return Ok(Verdict::Keep);
        }
        if header.record_count() > 0 && !self.has_expired(header) {
            let horizon = self.horizon_of(header);
            tally.last_horizon = tally.last_horizon.max(self.expiry(header, horizon));
            return with_horizon(batch, horizon);
        }
        Ok(Verdict::Drop)
    }

    /// A horizon may have come from the leader, so it counts only once all that the batch
    /// supersedes is gone from this copy too.
    fn has_expired(&self, header: &BatchHeader) -> bool {
        let horizon = self.expiry(header, header.delete_horizon());
        horizon.is_some() && horizon <= self.horizon_passed && header.end_offset() <= self.learnt_to
    }

    fn horizon_of(&self, header: &BatchHeader) -> Option<i64> {
        let is_learnt = header.end_offset() <= self.learnt_to;
        let fresh = self.now.saturating_add(self.tombstone_retention_ms);
        (header.delete_horizon()).or(is_learnt.then_some(fresh))
    }

    /// When a batch's `horizon` takes effect. One that was set by a clock that was behind may lie
    /// before the batch's own timestamps, and then counts from those.
    fn expiry(&self, header: &BatchHeader, horizon: Option<i64>) -> Option<i64> {
        let set_at = horizon?.saturating_sub(self.tombstone_retention_ms);
        let date = latest_date(header.max_timestamp(), set_at, self.now);
        Some(date.saturating_add(self.tombstone_retention_ms))
    }
}

/// For a batch that loses no record.
fn with_horizon(batch: &StoredBatch, horizon: Option<i64>) -> Result<Verdict, BatchError> {
    if horizon.is_none() || horizon == batch.header().delete_horizon() {
        return Ok(Verdict::Keep);
    }
    batch.retaining(|_| true, horizon).map(Verdict::Replace)
}
