//! The batches that wait for their turn, and which of them a record joins.

use std::collections::VecDeque;
use std::time::Duration;

use strandline_engine::{BatchBuilder, NewRecord, Offset};

use super::receipt::{Completion, Receipt};
use crate::api::leader;
use crate::api::partition::Partition;
use crate::api::to_record::dated_batch;
use crate::error::{Cause, Result};

/// No record joins a batch that would then be larger, whatever the log allows.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// How much may wait for one partition. It counts what a record's ticket takes too.
const QUEUED_BYTES_MAX: usize = 64 << 20;
const TICKET_BYTES: usize = 128;
/// A record shares its batch's deadline, so none joins a batch that has waited for this long.
const JOINABLE_MILLIS: u64 = 1000;

#[derive(Default)]
pub struct Queue {
    batches: VecDeque<Queued>,
    bytes: usize,
}

struct Queued {
    batch: Unsent,
    /// `None` if no record may join it.
    limits: Option<Limits>,
}

/// A batch that its producer has yet to name.
pub struct Unsent {
    pub records: BatchBuilder,
    pub expected_end: Option<Offset>,
    pub deadline: Duration,
    pub completion: Completion,
}

impl Queue {
    /// Adds `record` to the last batch, or to a new one if that cannot take it. Gives its place there.
    pub fn push_record(
        &mut self,
        partition: &Partition,
        record: NewRecord,
        now: i64,
    ) -> Result<(Receipt, usize)> {
        self.check_room()?;
        let last = self.batches.back();
        if !last.is_some_and(|last| last.takes(&record, now)) {
            let (limits, records) = (Limits::of(partition, now)?, dated_batch(now));
            let limits = limits.takes(&record, &records).then_some(limits);
            self.push(partition, records, None, limits);
        }
        let last = self.batches.len() - 1;
        let batch = &mut self.batches[last].batch;
        let (index, before) = (batch.records.len(), weight(&batch.records));
        batch.records.set_timestamp(now);
        batch.records.push_record(record);
        self.bytes += weight(&batch.records) - before;
        Ok((batch.completion.receipt(index), index))
    }

    /// Adds a batch that is to begin at `end`.
    pub fn push_conditional(
        &mut self,
        partition: &Partition,
        records: BatchBuilder,
        end: Offset,
    ) -> Result<Receipt> {
        self.check_room()?;
        let batch = self.push(partition, records, Some(end), None);
        Ok(batch.completion.receipt(0))
    }

    pub fn pop(&mut self) -> Option<Unsent> {
        let batch = self.batches.pop_front()?.batch;
        self.bytes -= weight(&batch.records);
        Some(batch)
    }

    /// How many records the next batch has, if more can join it.
    pub fn joinable_len(&self) -> Option<usize> {
        match self.batches.front() {
            None => Some(0),
            Some(next) if self.batches.len() == 1 => next.limits.map(|_| next.batch.records.len()),
            Some(_) => None,
        }
    }

    fn check_room(&self) -> Result<()> {
        match self.bytes < QUEUED_BYTES_MAX {
            true => Ok(()),
            false => Err(Cause::Busy.into()),
        }
    }

    fn push(
        &mut self,
        partition: &Partition,
        records: BatchBuilder,
        expected_end: Option<Offset>,
        limits: Option<Limits>,
    ) -> &Unsent {
        self.bytes += weight(&records);
        let batch = Unsent {
            records,
            expected_end,
            deadline: leader::deadline(&partition.node),
            completion: Completion::default(),
        };
        &self.batches.push_back_mut(Queued { batch, limits }).batch
    }
}

fn weight(records: &BatchBuilder) -> usize {
    records.size() + records.len() * TICKET_BYTES
}

impl Queued {
    fn takes(&self, record: &NewRecord, now: i64) -> bool {
        self.limits.is_some_and(|limits| {
            now.abs_diff(limits.opened_at) < JOINABLE_MILLIS
                && limits.takes(record, &self.batch.records)
        })
    }
}

/// Which records a batch takes. One that the log might refuse goes alone, and so fails alone.
#[derive(Clone, Copy)]
struct Limits {
    bytes_max: usize,
    needs_keys: bool,
    checks_timestamps: bool,
    opened_at: i64,
}

impl Limits {
    fn of(partition: &Partition, now: i64) -> Result<Self> {
        let config = partition.record(&partition.slot().lock())?.config;
        let limit = config.get_max_batch_bytes().min(config.get_segment_bytes());
        Ok(Self {
            bytes_max: BATCH_BYTES_MAX.min(limit as usize),
            needs_keys: config.get_cleanup().compacts(),
            checks_timestamps: config
                .get_timestamp_before_max()
                .or(config.get_timestamp_after_max())
                .is_some(),
            opened_at: now,
        })
    }

    fn takes(self, record: &NewRecord, batch: &BatchBuilder) -> bool {
        (record.has_key() || !self.needs_keys)
            && !(record.has_timestamp() && self.checks_timestamps)
            && batch.size().saturating_add(record.size_max()) <= self.bytes_max
    }
}
