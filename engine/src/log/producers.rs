//! Keeps a log's producers in step with its batches.

use std::ops::Range;
use std::sync::Arc;

use super::core::LogCore;
use super::shared::Shared;
use super::state::LogState;
use super::status::Appended;
use crate::error::Result;
use crate::ids::Offset;
use crate::producer::{Event, Snapshot};
use crate::record::Batches;
use crate::ticket::Promise;

impl LogState {
    /// Judges a producer's batch. If it is a retry, returns the answer to the first try.
    pub(super) fn check_producer(&self, event: &Event) -> Result<Option<Appended>> {
        let (outline, high_watermark) = (&self.record.outline, self.record.high_watermark);
        let is_partial = outline.is_partial()
            || self.record.compacted.clean_to > Offset::ZERO
            || self.record.config.replaces_deleted;
        let first_try = (self.producers).check(event, is_partial, high_watermark)?;
        Ok(first_try.map(|first| Appended {
            base_offset: first.base,
            end_offset: first.end(),
            log_start: outline.start,
            append_time: first.append_time,
            is_duplicate: true,
        }))
    }

    /// Has a retry wait with its first try, ahead of the appends made since.
    pub(super) fn wait_again(&mut self, retry: Appended, promise: Promise<Appended>) {
        let is_earlier = |(other, _): &(Appended, _)| other.end_offset <= retry.end_offset;
        let place = self.waiters.partition_point(is_earlier);
        self.waiters.insert(place, (retry, promise));
    }

    /// Brings the record's producers up to what is both committed and synced.
    #[inline]
    pub(super) fn settle_producers(&mut self) {
        let record = &mut self.record;
        let end = record.high_watermark.min(self.synced.offset);
        if !self.producers.can_settle(end) {
            return;
        }
        for abort in self.producers.settle(&mut record.producers, end) {
            let base = record.segment_of(abort.marker_offset()).base;
            if let Some(segment) = record.segment_mut(base) {
                segment.aborts.push(abort);
            }
        }
    }

    /// Returns whether the log was empty and ignorant, and so took the snapshot.
    pub fn inherit_producers(&mut self, snapshot: Snapshot) -> bool {
        let (record, offset) = (&mut self.record, snapshot.offset());
        (record.outline.start, record.outline.end) == (offset, offset)
            && self.offline.is_none()
            && self.producers.inherit(&mut record.producers, snapshot)
    }

    /// Forgets the producers that have been silent for too long at the time `now`.
    pub fn expire_producers(&mut self, now: i64) {
        let deadline =
            (self.removal_time(now)).saturating_sub(self.record.config.producer_expiry_ms);
        self.changed |= (self.producers).expire(&mut self.record.producers, now, deadline);
    }
}

impl LogCore {
    /// Reads the batches that the settled producers lack, after an opening or a cut. No append is
    /// under way. If it fails, the caller takes the log offline, as it could not tell a retry.
    pub fn catch_up_producers(self: &Arc<Self>, shared: &Shared) -> Result<()> {
        let state = self.state();
        let Some(from) = state.producers.unread().filter(|_| state.offline.is_none()) else {
            return Ok(());
        };
        let range = from.max(state.record.first_base())..state.record.outline.end;
        drop(state);

        let take = |events: &[Event], unread| {
            self.change(shared, |state| {
                (state.producers).catch_up(&mut state.record.producers, events, unread);
                state.changed = true;
            });
        };
        let _files_stay = self.files_stay.read();
        self.read_events(shared, range, |events, next| take(events, Some(next)))?;
        take(&[], None);
        Ok(())
    }

    /// Hands `take` the events of the synced batches in `range`, some at a time, with the offset
    /// that follows them. The caller keeps the files from changing.
    pub(super) fn read_events(
        self: &Arc<Self>,
        shared: &Shared,
        range: Range<Offset>,
        mut take: impl FnMut(&[Event], Offset),
    ) -> Result<()> {
        let (mut from, now) = (range.start, shared.unix_millis());
        // Whole batches, as only the CRC vouches for a header's producer.
        while let Some((bytes, next)) = self.read_synced(shared, from..range.end)? {
            let mut events = Vec::new();
            for batch in Batches::new(bytes) {
                events.extend(Event::stored(&batch?, || now));
            }
            take(&events, next);
            from = next;
        }
        Ok(())
    }
}
