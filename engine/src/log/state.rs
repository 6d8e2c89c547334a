//! A running log's state in memory. Nothing here does I/O.

use std::collections::VecDeque;
use std::task::Waker;

use super::budget::{Origin, Usage};
use super::readers::Reader;
use super::shedding::Shedding;
use super::status::{Appended, Bounds, Health};
use super::tail::Tail;
use crate::config::{Clock, Durability, Settings};
use crate::epochs::Epochs;
use crate::error::{Damage, Error, Result};
use crate::ids::Offset;
use crate::producer::Producers;
use crate::segment::{Peak, Segment};
use crate::state::{Extent, LogRecord, Point, Progress};
use crate::ticket::Promise;

/// How much of one log's tail is kept for followers that have not copied it yet.
const FOLLOWER_CACHE_BYTES: usize = 8 << 20;

/// How a log's newest appends become durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Journal,
    Direct,
}

pub(crate) struct LogState {
    /// The log up to its end, durable or not.
    pub record: LogRecord,
    /// The end of what is in the segment files.
    pub written: Point,
    /// The end of what is synced in the segment files: the next mark.
    pub synced: Point,
    /// That of the segment that `synced` is in, up to there.
    pub synced_peak: Option<Peak>,
    pub durable_end: Offset,
    /// The start in the state file. The record's rises before that is written.
    pub durable_start: Offset,
    pub shedding: Shedding,
    pub holds_tombstones: bool,
    /// Nothing is removed by a later time than this shows.
    pub clock_limit: Option<Clock>,
    /// The log's end just before the latest batch that recovery could not check by the batch
    /// before it: one after a gap, or in a new epoch. Kafka's CRC does not cover those fields,
    /// so such a batch counts only once the journal or the state vouches for it.
    pub boundary: Option<Offset>,
    pub tail: Tail,
    pub producers: Producers,
    pub waiters: VecDeque<(Appended, Promise<Appended>)>,
    pub readers: Vec<Reader>,
    /// Whether a lane has this log. With one commit in flight, what is durable has no holes.
    pub committing: bool,
    /// Of the last batch.
    pub origin: Origin,
    /// Whether a write to the segments is waiting for a descriptor.
    pub write_postponed: bool,
    /// Whether a checkpoint has something to do here.
    pub changed: bool,
    /// The durable end when `changed` was last set.
    pub changed_from: Offset,
    /// The edits under way that exclude appends.
    pub cuts_pending: usize,
    /// How many times longer than at first a raise of the start now waits for reads.
    pub patience_with_readers: u32,
    /// The segment at which a salvage goes on checking.
    pub salvage_at: Option<Offset>,
    /// What the compactor has asked upkeep to record.
    pub compaction_progress: Option<Box<Progress>>,
    pub damage: Option<Damage>,
    pub offline: Option<Error>,
    /// Set when there is news for the watcher.
    pub has_news: bool,
    pub watcher: Option<Waker>,
    /// What Kafka's `leader-epoch-checkpoint` is known to hold.
    pub published_epochs: Option<Epochs>,
    /// What the budget has been told.
    pub usage: Usage,
}

impl LogState {
    /// A log that is synced up to its end.
    pub fn new(mut record: LogRecord) -> Self {
        let end = record.end();
        if !record.replicated {
            record.high_watermark = end.offset;
        }
        Self {
            producers: Producers::new(&record.producers),
            synced_peak: record.active.peak,
            durable_start: record.outline.start,
            shedding: Shedding::Nothing,
            holds_tombstones: false,
            clock_limit: None,
            record,
            written: end,
            synced: end,
            durable_end: end.offset,
            boundary: None,
            tail: Tail::new(end.offset),
            waiters: VecDeque::new(),
            readers: Vec::new(),
            committing: false,
            origin: Origin::Producer,
            write_postponed: false,
            changed: false,
            changed_from: end.offset,
            cuts_pending: 0,
            patience_with_readers: 1,
            salvage_at: None,
            compaction_progress: None,
            damage: None,
            offline: None,
            has_news: false,
            watcher: None,
            published_epochs: None,
            usage: Usage::default(),
        }
    }

    /// Starts again from a cut `record`, while no append is waiting.
    pub fn restart(&mut self, record: LogRecord) {
        *self = Self {
            readers: std::mem::take(&mut self.readers),
            shedding: self.shedding,
            holds_tombstones: self.holds_tombstones,
            clock_limit: self.clock_limit.take(),
            committing: self.committing,
            changed: true,
            cuts_pending: self.cuts_pending,
            has_news: true,
            watcher: self.watcher.take(),
            usage: self.usage,
            ..Self::new(record)
        };
    }

    /// The log up to the next mark.
    pub fn snapshot(&self) -> LogRecord {
        let mut record = self.record.clone();
        record.rewind(self.synced);
        record.active.peak = self.synced_peak;
        record
    }

    /// How much of `segment`, which has been begun, is in its file.
    pub fn written_extent(&self, segment: &Segment) -> Extent {
        match segment.base == self.written.segment {
            true => Extent {
                may_overhang: false,
                base: segment.base,
                len: self.written.position,
                end: self.written.offset,
            },
            false => self.record.extent_of(segment),
        }
    }

    pub fn bounds(&self) -> Bounds {
        let (start, high_watermark) = (self.record.outline.start, self.record.high_watermark);
        Bounds {
            start,
            last_stable: self.producers.last_stable(high_watermark).max(start),
            high_watermark,
            durable_end: self.durable_end,
            end: self.record.outline.end,
        }
    }

    pub fn health(&self) -> Health {
        Health {
            loss: self.record.loss,
            damage: self.damage.clone(),
            offline: self.offline.clone(),
        }
    }

    pub fn check_online(&self) -> Result<()> {
        self.offline.clone().map_or(Ok(()), Err)
    }

    /// Keeps the first reason, unless the log is now gone for good.
    pub fn go_offline(&mut self, reason: Error) {
        if let Error::Damaged(damage) = &reason {
            self.damage.get_or_insert_with(|| damage.clone());
        }
        if self.offline.is_none() || matches!(reason, Error::Deleted { .. } | Error::Closed) {
            self.offline = Some(reason);
            self.has_news = true;
        }
    }

    pub fn has_unvouched_boundary(&self) -> bool {
        self.boundary >= Some(self.durable_end)
    }

    /// Notes that all below `end` may be acknowledged.
    pub fn credit(&mut self, end: Offset) {
        if end > self.durable_end && self.offline.is_none() {
            self.durable_end = end;
            self.has_news = true;
            if !self.record.replicated {
                self.record.high_watermark = end;
            }
        }
    }

    /// The lane that should take the log now, if any.
    pub fn lane(&self, settings: &Settings, backlog: usize) -> Option<Lane> {
        if self.committing || self.offline.is_some() || self.durable_end == self.record.outline.end
        {
            return None;
        }
        match settings.durability {
            Durability::Fsync if settings.syncs_directly(self.usage.queued, backlog) => {
                Some(Lane::Direct)
            }
            Durability::Fsync => Some(Lane::Journal),
            Durability::PageCache => {
                (self.write_postponed || self.has_unvouched_boundary()).then_some(Lane::Direct)
            }
        }
    }

    /// Lets go of the batches that nobody needs in memory, and says what is left.
    pub fn trim_tail(&mut self, settings: &Settings, memory_is_short: bool) -> Usage {
        let mut done = self.written.offset.min(self.durable_end);
        if self.offline.is_some() {
            done = self.record.outline.end;
        } else if !memory_is_short && self.tail.bytes() <= FOLLOWER_CACHE_BYTES {
            done = done.min(self.record.high_watermark);
        }
        self.tail.release(done);
        let queued = self.tail.bytes_after(self.durable_end);
        Usage {
            queued,
            copied: if self.origin == Origin::Leader {
                queued
            } else {
                0
            },
            backlog: queued.min(settings.direct_sync_bytes),
            held: self.tail.bytes(),
        }
    }

    /// Takes the waiters whose answer is known.
    pub fn take_answers(&mut self) -> Vec<(Promise<Appended>, Result<Appended>)> {
        let durable_end = self.durable_end;
        let is_durable = |appended: &Appended| appended.end_offset <= durable_end;
        let known = match self.offline {
            Some(_) => self.waiters.len(),
            None => self
                .waiters
                .partition_point(|(appended, _)| is_durable(appended)),
        };
        let answer = |(appended, promise)| match &self.offline {
            Some(reason) if !is_durable(&appended) => (promise, Err(reason.clone().unconfirmed())),
            _ => (promise, Ok(appended)),
        };
        self.waiters.drain(..known).map(answer).collect()
    }
}
