//! A running log's producers, from the settled table up to the log's end.

use std::collections::VecDeque;
use std::sync::Arc;

use super::aborted::Abort;
use super::committed::CommittedProducers;
use super::error::ProducerError;
use super::event::Event;
use super::history::{History, ProducerStatus, Written};
use super::snapshot::Snapshot;
use super::table::{Ending, Table};
use super::waypoints::Waypoints;
use crate::ids::Offset;

/// Checkpoints settle what is committed, but nothing else bounds what is not.
const UNCOMMITTED_MAX: usize = 1 << 20;

pub(crate) struct Producers {
    /// The settled table, plus `unsettled`.
    table: Arc<Table>,
    unsettled: VecDeque<Event>,
    /// The transactions that `unsettled` ends.
    endings: VecDeque<Ending>,
    waypoints: Waypoints,
    /// Where reading the log has to go on, after an opening or a cut.
    unread: Option<Offset>,
}

impl Producers {
    pub fn new(settled: &CommittedProducers) -> Self {
        Self {
            table: Arc::clone(&settled.table),
            unsettled: VecDeque::new(),
            endings: VecDeque::new(),
            waypoints: Waypoints::default(),
            unread: settled.resume_at,
        }
    }

    pub fn unread(&self) -> Option<Offset> {
        self.unread
    }

    /// Takes in the events read from the log. `unread` is where the rest starts, if there is any.
    pub fn catch_up(
        &mut self,
        settled: &mut CommittedProducers,
        events: &[Event],
        unread: Option<Offset>,
    ) {
        events.iter().for_each(|&event| self.push(settled, event));
        self.unread = unread;
        settled.resume_at = self.first_unsettled();
    }

    /// Judges a batch on its way in. If it is a retry, returns where it went the first time.
    /// `is_partial` says that batches have been removed from the log, or went with one that it replaces.
    pub fn check(
        &self,
        event: &Event,
        is_partial: bool,
        high_watermark: Offset,
    ) -> Result<Option<Written>, ProducerError> {
        let first_try = self.table.check(event, is_partial)?;
        let limit = UNCOMMITTED_MAX;
        let oldest_allowed = self.unsettled.len().checked_sub(limit);
        if first_try.is_none()
            && oldest_allowed.is_some_and(|index| self.unsettled[index].base >= high_watermark)
        {
            return Err(ProducerError::TooManyUncommitted { limit });
        }
        Ok(first_try)
    }

    /// Takes in a batch that has been placed at the log's end.
    pub fn push(&mut self, settled: &mut CommittedProducers, event: Event) {
        settled.resume_at.get_or_insert(event.base);
        let ending = Arc::make_mut(&mut self.table).apply(&event);
        self.endings.extend(ending);
        self.unsettled.push_back(event);
        self.waypoints.pass(&self.table);
    }

    /// Whether [`settle`](Self::settle) has anything to do.
    #[inline]
    pub fn can_settle(&self, end: Offset) -> bool {
        (self.unsettled.front()).is_some_and(|event| event.end() <= end)
    }

    /// Moves the batches below `end` to the settled table. Returns the aborts among them.
    pub fn settle(&mut self, settled: &mut CommittedProducers, end: Offset) -> Vec<Abort> {
        if let Some(table) = self.waypoints.take_up_to(end) {
            let covered = (self.unsettled).partition_point(|event| event.end() <= table.end());
            self.unsettled.drain(..covered);
            settled.table = table.into();
        }
        let table = Arc::make_mut(&mut settled.table);
        while let Some(event) = self.unsettled.pop_front_if(|event| event.end() <= end) {
            table.apply(&event);
        }
        let ended = self.endings.drain(..self.endings_before(table.end()));
        let aborts = ended.filter_map(|ending| ending.abort).collect();
        // Ten thousand idle logs must not each keep the capacity of their busiest moment.
        if self.unsettled.is_empty() {
            self.unsettled.shrink_to(8);
            self.endings.shrink_to(0);
        }
        settled.resume_at = self.first_unsettled();
        aborts
    }

    fn first_unsettled(&self) -> Option<Offset> {
        let first = self.unsettled.front();
        first.map(|event| event.base).or(self.unread)
    }

    /// Where the oldest transaction starts that has no marker below `high_watermark`, or else that.
    #[inline]
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let committed = self.endings_before(high_watermark);
        // Whatever is open at the high watermark stays so until the next marker.
        let oldest_open = match self.endings.get(committed) {
            Some(next) => Some(next.oldest_open),
            None => self.table.oldest_open(),
        };
        let limits = oldest_open.into_iter().chain(self.unread);
        limits.fold(high_watermark, Offset::min)
    }

    /// The aborts that are not settled yet, from the marker at `from` on.
    pub fn unsettled_aborts(&self, from: Offset) -> impl Iterator<Item = Abort> {
        let later = self.endings.range(self.endings_before(from)..);
        later.filter_map(|ending| ending.abort)
    }

    fn endings_before(&self, offset: Offset) -> usize {
        (self.endings).partition_point(|ending| ending.marker_offset < offset)
    }

    /// Forgets the producers last seen at or before `deadline`, unless they have a transaction
    /// open or a batch that is not settled. Returns whether there were any.
    pub fn expire(&mut self, settled: &mut CommittedProducers, now: i64, deadline: i64) -> bool {
        let has_expired = |&(id, history): &(i64, &History)| {
            history.silent_since(now) <= deadline
                && history.transaction_start.is_none()
                && (self.table.get(id)).is_none_or(|latest| latest.end == history.end)
        };
        let expired = settled.table.iter().filter(has_expired);
        let expired: Vec<_> = expired.map(|(id, _)| id).collect();
        if expired.is_empty() {
            return false;
        }
        for table in [&mut settled.table, &mut self.table] {
            Arc::make_mut(table).forget(expired.iter().copied());
        }
        // They hold these producers still, and one may have a transaction open there.
        self.waypoints = Waypoints::default();
        true
    }

    /// What a log that begins at `offset` could not learn from its own batches.
    ///
    /// It starts from the settled table. In the latest, a producer's uncommitted batches may have
    /// pushed out all earlier ones, and a replica that never gets those would not know its sequence.
    pub fn snapshot(&self, settled: &CommittedProducers, offset: Offset) -> Snapshot {
        let mut table = Arc::clone(&settled.table);
        for event in (self.unsettled.iter()).take_while(|event| event.end() <= offset) {
            Arc::make_mut(&mut table).apply(event);
        }
        Snapshot { offset, table }
    }

    /// Starts from another replica's `snapshot`, unless some producer is known already. Returns
    /// whether it did. The log is empty, and at the snapshot's offset.
    pub fn inherit(&mut self, settled: &mut CommittedProducers, snapshot: Snapshot) -> bool {
        let knows_none = self.table.is_empty();
        if knows_none {
            settled.table = snapshot.table;
            *self = Self::new(settled);
        }
        knows_none
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn status(&self, producer_id: i64) -> Option<ProducerStatus> {
        Some(self.table.get(producer_id)?.status(producer_id))
    }

    /// In order of their ids.
    pub fn statuses(&self) -> Vec<ProducerStatus> {
        let producers = self.table.iter();
        producers.map(|(id, history)| history.status(id)).collect()
    }
}
