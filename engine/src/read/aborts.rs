//! Finds a log's aborted transactions, and reads its producers from its batches.

use std::ops::Range;
use std::sync::Arc;

use super::by_offset::read_synced;
use super::through;
use crate::error::Result;
use crate::format::batch::Batches;
use crate::ids::Offset;
use crate::log::LogState;
use crate::log::meta::LogMeta;
use crate::log::producer::{Abort, Event, Producers};
use crate::log::segment::{Segment, StoredAborts, aborts_path};
use crate::volume::Partition;

/// The aborted transactions that overlap `range`, in the order of their markers. The range ends by
/// the last stable offset.
pub(crate) fn aborts_in(log: &Arc<Partition>, range: Range<Offset>) -> Result<Vec<Abort>> {
    'search: loop {
        let state = log.state();
        state.check_online()?;
        let mut found = Vec::new();
        for segment in segments_from(state.meta(), range.start) {
            let pending = segment.aborts.seek_pending(range.start);
            found.extend(Abort::overlapping(pending, &range));
        }
        let unsettled = state.producers().unsettled_aborts(range.start);
        found.extend(Abort::overlapping(unsettled, &range));
        let indexes = indexes(state.meta(), &range);
        let indexes = indexes.map(|(base, stored)| (state.segment_files(base), stored));
        let indexes: Vec<_> = indexes.collect();
        drop(state);

        for (files, stored) in indexes {
            match through(log, &files, || files.aborts(stored))? {
                Some(Some(file)) => {
                    let later = StoredAborts::seek(&file, range.start);
                    found.extend(Abort::overlapping(later, &range));
                }
                Some(None) => {
                    rebuild(log, files.base(), stored)?;
                    continue 'search;
                }
                None => continue 'search,
            }
        }
        found.sort_unstable_by_key(Abort::marker_offset);
        return Ok(found);
    }
}

pub(super) fn may_need_index(state: &LogState, range: &Range<Offset>) -> bool {
    indexes(state.meta(), range).next().is_some()
}

/// The `.txnindex` files that may list a transaction in `range`, by their segments' bases.
fn indexes(meta: &LogMeta, range: &Range<Offset>) -> impl Iterator<Item = (Offset, StoredAborts)> {
    segments_from(meta, range.start)
        .map(|segment| (segment.base, segment.aborts.stored()))
        .filter(|(_, stored)| stored.may_overlap(range))
}

/// From the newest back to the one that holds `offset`.
fn segments_from(meta: &LogMeta, offset: Offset) -> impl Iterator<Item = &Segment> {
    let first = meta.segment_of(offset).base;
    (meta.segments().rev()).take_while(move |segment| segment.base >= first)
}

/// Finds again the entries of a bad file, for the next checkpoint to store. A transaction may begin
/// anywhere before its marker, so this reads from the log's start.
fn rebuild(log: &Arc<Partition>, base: Offset, stored: StoredAborts) -> Result<()> {
    let path = aborts_path(log.dir().path(), base);
    tracing::warn!(index = %path.display(), "rebuilding a bad index");
    // Retention takes only the oldest batches, and no reader needs the aborts of those.
    let layout = |meta: &LogMeta| (meta.generation, meta.compacted.swaps);
    let state = log.state();
    let (start, layout_before) = (state.meta().offsets.start, layout(state.meta()));
    drop(state);

    let mut settled = Default::default();
    let (mut producers, mut rebuilt) = (Producers::new(&settled), Vec::new());
    read_events(log, start..stored.end(), |events, next| {
        producers.catch_up(&mut settled, events, Some(next));
        let aborts = producers.settle(&mut settled, next).into_iter();
        rebuilt.extend(aborts.filter(|abort| abort.marker_offset() >= base));
    })?;
    log.update(|state| {
        let is_same = layout(state.meta()) == layout_before;
        let segment = state.edit_meta().segment_mut(base);
        // Another reader may have been quicker.
        if let Some(segment) = segment.filter(|it| is_same && it.aborts.stored() == stored) {
            segment.aborts.replace_stored(rebuilt);
        }
    });
    Ok(())
}

/// Reads the batches that the producer snapshot lacks, after an opening or a truncation. No append
/// is under way. If it fails, the caller takes the log offline, as it could not tell a retry.
pub(crate) fn catch_up_producers(log: &Arc<Partition>) -> Result<()> {
    let state = log.state();
    let Some(from) = (state.producers().unread()).filter(|_| state.check_online().is_ok()) else {
        return Ok(());
    };
    let range = from..state.meta().offsets.end;
    drop(state);
    let take = |events: &[Event], unread| {
        log.update(|state| {
            state.edit_producers(|producers, settled| {
                producers.catch_up(settled, events, unread);
                true
            })
        });
    };
    read_events(log, range, |events, next| take(events, Some(next)))?;
    take(&[], None);
    Ok(())
}

/// Hands `take` the events of the synced batches in `range`, some at a time, with the offset that
/// follows them.
fn read_events(
    log: &Arc<Partition>,
    mut range: Range<Offset>,
    mut take: impl FnMut(&[Event], Offset),
) -> Result<()> {
    let now = log.volume().unix_millis();
    // Whole batches, as only the CRC vouches for a header's producer.
    while let Some((bytes, next)) = read_synced(log, range.clone())? {
        let mut events = Vec::new();
        for batch in Batches::new(bytes) {
            events.extend(Event::stored(&batch?, || now));
        }
        take(&events, next);
        range.start = next;
    }
    Ok(())
}
