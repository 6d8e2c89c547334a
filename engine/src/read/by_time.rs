//! Finds records by their timestamps. The index says where to start, and checked reads do the rest.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::by_offset::{Visibility, read};
use super::search::Search;
use super::through;
use crate::error::{Error, Result};
use crate::format::batch::{Batches, StoredBatch};
use crate::ids::{Epoch, Offset};
use crate::log::Isolation;
use crate::log::segment::{Peak, TimeIndex};
use crate::volume::Partition;

/// A few index intervals, so that most searches take one read.
const READ_BYTES: usize = 32 << 10;

/// A record that was found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimedOffset {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp, in milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The leader epoch of its batch.
    pub epoch: Option<Epoch>,
}

impl TimedOffset {
    /// The newest record ranks highest, and among equals the first.
    fn rank(&self) -> (i64, Reverse<Offset>) {
        (self.timestamp, Reverse(self.offset))
    }
}

/// A search among the offsets that a consumer could read when it began.
pub(crate) struct TimeSearch<'a> {
    log: &'a Arc<Partition>,
    visible: Range<Offset>,
}

/// The visible offsets of one segment.
struct Stretch {
    offsets: Range<Offset>,
    /// That of the whole segment.
    peak: Option<Peak>,
    /// The last of the peak and the index entries that was asked for.
    anchor: Option<Peak>,
}

impl<'a> TimeSearch<'a> {
    pub fn new(log: &'a Arc<Partition>, isolation: Isolation) -> Result<Self> {
        let state = log.state();
        state.check_online()?;
        let bounds = state.bounds();
        Ok(Self {
            log,
            visible: bounds.start..bounds.readable_end(isolation),
        })
    }

    /// The first record whose timestamp is at least `millis`.
    pub fn first_from(&self, millis: i64) -> Result<Option<TimedOffset>> {
        let is_older = |peak: &Peak| peak.timestamp < millis;
        let mut from = self.visible.start;
        while let Some(stretch) = self.stretch(from, is_older)? {
            let Range { start, end } = stretch.offsets;
            from = end;
            if stretch.peak.as_ref().is_none_or(is_older) {
                continue;
            }
            let start = stretch.anchor.map_or(start, |older| older.end.max(start));
            for batch in self.batches(start..end) {
                let batch = batch?;
                if batch.header().newest_timestamp() < Some(millis) {
                    continue;
                }
                for record in self.records(&batch) {
                    if let Some(found) = Some(record?).filter(|found| found.timestamp >= millis) {
                        return Ok(Some(found));
                    }
                }
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp.
    pub fn newest(&self) -> Result<Option<TimedOffset>> {
        let (mut from, mut stretches) = (self.visible.start, Vec::new());
        while let Some(stretch) = self.stretch(from, |peak| peak.end <= self.visible.end)? {
            from = stretch.offsets.end;
            if let Some(peak) = stretch.peak {
                let best_rank = (peak.timestamp, Reverse(stretch.offsets.start));
                stretches.push((best_rank, stretch));
            }
        }
        // Usually the likeliest segment settles it, and no other is read.
        stretches.sort_by_key(|&(best_rank, _)| Reverse(best_rank));
        let mut newest: Option<TimedOffset> = None;
        for (best_rank, stretch) in stretches {
            if newest.is_some_and(|newest| newest.rank() >= best_rank) {
                break;
            }
            newest = newer(newest, self.newest_of(&stretch)?);
        }
        Ok(newest)
    }

    fn newest_of(&self, stretch: &Stretch) -> Result<Option<TimedOffset>> {
        let Range { start, end } = stretch.offsets;
        if let Some(anchor) = stretch.anchor.filter(|anchor| anchor.end > start) {
            let found = self.newest_in(Offset::new(anchor.end.get() - 1)..anchor.end)?;
            // Unless that record lies below the log's start, nothing before it is as new.
            if found.is_some_and(|found| found.timestamp == anchor.timestamp) {
                return match stretch.peak == stretch.anchor {
                    true => Ok(found),
                    false => Ok(newer(found, self.newest_in(anchor.end..end)?)),
                };
            }
        }
        self.newest_in(start..end)
    }

    /// Goes by the headers, and opens only the newest batch and one that the log starts within.
    fn newest_in(&self, offsets: Range<Offset>) -> Result<Option<TimedOffset>> {
        let open = |batch: &StoredBatch| {
            let mut records = self.records(batch);
            records.try_fold(None, |newest, record| {
                Ok::<_, Error>(newer(newest, Some(record?)))
            })
        };
        let timestamp = |batch: &StoredBatch| batch.header().newest_timestamp();
        let (mut of_partial, mut whole) = (None, None);
        for batch in self.batches(offsets) {
            let batch = batch?;
            if batch.header().base_offset() < self.visible.start {
                of_partial = open(&batch)?;
            } else if timestamp(&batch) > whole.as_ref().and_then(timestamp) {
                whole = Some(batch);
            }
        }
        let of_whole = whole.as_ref().map_or(Ok(None), open)?;
        Ok(newer(of_partial, of_whole))
    }

    /// What is visible of the segment that holds `from`, from there on. The entries that are
    /// `wanted` come before those that are not.
    fn stretch(&self, from: Offset, wanted: impl Fn(&Peak) -> bool) -> Result<Option<Stretch>> {
        loop {
            let state = self.log.state();
            state.check_online()?;
            let meta = state.meta();
            let from = from.max(meta.offsets.start);
            let segment = meta.segment_of(from);
            let offsets = from..meta.end_of(segment).min(self.visible.end);
            if offsets.is_empty() {
                return Ok(None);
            }
            let (base, peak, stored) = (segment.base, segment.peak, segment.time_index.stored());
            let known = (peak.filter(&wanted)).or_else(|| segment.time_index.seek_pending(&wanted));
            let search = Search::new(&state, from);
            drop(state);
            let seek = || {
                Ok(match search.files().time_index(stored)? {
                    Some(file) => TimeIndex::seek(&file, base, &wanted),
                    None => (search.rebuild_time_index(self.log)?).seek_pending(&wanted),
                })
            };
            let anchor = match known {
                Some(_) => Some(known),
                None => through(self.log, search.files(), seek)?,
            };
            if let Some(anchor) = anchor {
                return Ok(Some(Stretch {
                    offsets,
                    peak,
                    anchor,
                }));
            }
        }
    }

    /// The batches that end within `offsets`, or just at their end.
    fn batches(&self, mut offsets: Range<Offset>) -> impl Iterator<Item = Result<StoredBatch>> {
        let (mut batches, end) = (Batches::new(Bytes::new()), offsets.end);
        let batches = std::iter::from_fn(move || {
            loop {
                if let Some(batch) = batches.next() {
                    return Some(batch.map_err(Error::from));
                }
                if offsets.is_empty() {
                    return None;
                }
                match read(self.log, offsets.start, READ_BYTES, Visibility::Committed) {
                    Ok(records) if records.is_empty() => return None,
                    Ok(records) => {
                        (batches, offsets.start) = (records.batches(), records.next_offset())
                    }
                    // Retention, or a truncation, has overtaken the search.
                    Err(Error::OutOfRange { start, .. }) if start > offsets.start => {
                        offsets.start = start
                    }
                    Err(Error::OutOfRange { .. }) => return None,
                    Err(error) => return Some(Err(error)),
                }
            }
        });
        batches.take_while(
            move |batch| !matches!(batch, Ok(batch) if batch.header().end_offset() > end),
        )
    }

    /// The batch's visible records that have a timestamp.
    fn records(&self, batch: &StoredBatch) -> impl Iterator<Item = Result<TimedOffset>> + use<> {
        let (start, epoch) = (self.visible.start, batch.header().epoch());
        batch.records().filter_map(move |record| match record {
            Ok(record) if record.offset() < start => None,
            Ok(record) => Some(Ok(TimedOffset {
                offset: record.offset(),
                timestamp: record.timestamp().filter(|&timestamp| timestamp >= 0)?,
                epoch,
            })),
            Err(error) => Some(Err(error.into())),
        })
    }
}

fn newer(a: Option<TimedOffset>, b: Option<TimedOffset>) -> Option<TimedOffset> {
    a.into_iter().chain(b).max_by_key(TimedOffset::rank)
}
