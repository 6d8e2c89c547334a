//! Serves batches by offset, from the cache or from their segments.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::aborts::{aborts_in, may_need_index};
use super::records::Records;
use super::search::Search;
use super::through;
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::ids::Offset;
use crate::log::{Cached, Isolation, LogState};
use crate::volume::Partition;

/// How much is read at a time when the engine reads a log for itself.
const PIECE_BYTES: usize = 1 << 20;

/// How far a read may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Stable,
    Committed,
    Everything,
}

pub(crate) fn read(
    log: &Arc<Partition>,
    from: Offset,
    max_bytes: usize,
    visibility: Visibility,
) -> Result<Records> {
    loop {
        if let Some(records) = try_read(log, from, max_bytes, visibility)? {
            return Ok(records);
        }
    }
}

/// `None` if a job has overtaken it.
fn try_read(
    log: &Arc<Partition>,
    from: Offset,
    max_bytes: usize,
    visibility: Visibility,
) -> Result<Option<Records>> {
    let state = log.state();
    state.check_online()?;
    let (meta, bounds) = (state.meta(), state.bounds());
    if !(bounds.start..=bounds.end).contains(&from) {
        return Err(Error::OutOfRange {
            offset: from,
            start: bounds.start,
            end: bounds.end,
        });
    }
    let limit = match visibility {
        Visibility::Stable => bounds.last_stable,
        Visibility::Committed => bounds.high_watermark,
        Visibility::Everything => bounds.end,
    };
    let (target, mut records) = (meta.offsets.skip_gap(from), Records::empty(from, bounds));
    if target >= limit {
        records.next_offset = from.max(limit);
        return Ok(Some(records));
    }

    let is_stable = visibility == Visibility::Stable;
    let files = is_stable.then(|| state.segment_files(meta.segment_of(target).base));
    if let Some((cached, end)) = state.read_cached(target, limit, max_bytes) {
        drop(state);
        (records.bytes, records.next_offset) = (cached.into_bytes(), end.unwrap_or(from));
    } else {
        let search = Search::new(&state, target);
        let unwritten = unwritten_rest(&state, target, limit, max_bytes);
        drop(state);
        let read = || search.read(log, max_bytes, limit, bounds.high_watermark);
        let Some(read) = through(log, search.files(), read)? else {
            return Ok(None);
        };
        (records.bytes, records.next_offset) = read;
        if let Some((_, rest)) = unwritten.filter(|(start, _)| *start == records.next_offset) {
            extend(&mut records, rest.into_bytes(), max_bytes);
        }
    }

    if let Some(files) = files.filter(|_| !records.is_empty()) {
        let aborts = aborts_in(log, from..records.next_offset)?;
        // Compaction drops a transaction from the index along with its records.
        if through(log, &files, || Ok(()))?.is_none() {
            return Ok(None);
        }
        records.aborted = aborts.iter().map(|abort| abort.transaction).collect();
    }
    Ok(Some(records))
}

/// The batches of `target`'s segment that are not in its file yet, and the offset that they follow.
fn unwritten_rest(
    state: &LogState,
    target: Offset,
    limit: Offset,
    max_bytes: usize,
) -> Option<(Offset, Cached)> {
    let (meta, written) = (state.meta(), state.ends().written().position);
    let next = meta.offsets.skip_gap(written.offset);
    let is_in_segment = |offset| meta.segment_of(offset).base == written.segment;
    let is_wanted = next < limit && is_in_segment(target) && is_in_segment(next);
    let (cached, _) = is_wanted.then(|| state.read_cached(next, limit, max_bytes))??;
    Some((written.offset, cached))
}

/// Adds as many of `batches` as fit.
fn extend(records: &mut Records, batches: Bytes, max_bytes: usize) {
    let (room, mut len) = (max_bytes.saturating_sub(records.bytes.len()), 0);
    while let Ok(header) = BatchHeader::parse(&batches[len..])
        && len + header.size() <= room
    {
        (len, records.next_offset) = (len + header.size(), header.end_offset());
    }
    if len > 0 {
        records.bytes = [&records.bytes[..], &batches[..len]].concat().into();
    }
}

/// Batches from `from` on that lie together in the cache, up to the log's end.
pub(crate) fn view_cached(state: &LogState, from: Offset, max_bytes: usize) -> Option<Records> {
    let bounds = state.bounds();
    let is_held = state.check_online().is_ok() && from >= bounds.start;
    let target = is_held.then(|| state.meta().offsets.skip_gap(from))?;
    let mut records = Records::empty(from, bounds);
    (records.bytes, records.next_offset) = state.view_cached(target, max_bytes)?;
    Some(records)
}

/// The first few batches of a synced `range`, and the offset after them. It may begin below the
/// log's start, in its first segment.
pub(crate) fn read_synced(
    log: &Arc<Partition>,
    range: Range<Offset>,
) -> Result<Option<(Bytes, Offset)>> {
    loop {
        let state = log.state();
        state.check_online()?;
        let (meta, end) = (state.meta(), range.end.min(state.ends().synced().offset()));
        let target = meta.offsets.skip_gap(range.start.max(meta.first_base()));
        if target >= end {
            return Ok(None);
        }
        let search = Search::new(&state, target);
        drop(state);
        // As copies, since a truncation may follow.
        let read = || search.read(log, PIECE_BYTES, end, Offset::ZERO);
        if let Some(read) = through(log, search.files(), read)? {
            return Ok(Some(read).filter(|(bytes, _)| !bytes.is_empty()));
        }
    }
}

/// The first few sound batches of `range`, for a replica that is damaged there; none if this log does
/// not have the first. Even a log that is offline has those that it had synced.
pub(crate) fn read_for_repair(log: &Arc<Partition>, range: Range<Offset>) -> Result<Bytes> {
    loop {
        log.volume().check_open()?;
        let state = log.state();
        let (meta, is_online) = (state.meta(), state.check_online().is_ok());
        let held = match is_online {
            true => meta.offsets.end,
            false => state.ends().synced().offset(),
        };
        let (target, end) = (meta.offsets.skip_gap(range.start), range.end.min(held));
        let is_in_doubt = meta.quarantine.is_some() || state.is_changing_files();
        if target < meta.first_base() || target >= end || state.is_deleted() {
            return Ok(Bytes::new());
        } else if is_in_doubt && !is_online {
            return state.check_online().map(|()| Bytes::new());
        } else if let Some((cached, _)) = state.read_cached(target, end, PIECE_BYTES) {
            drop(state);
            return Ok(cached.into_bytes());
        }
        let search = Search::new(&state, target);
        drop(state);
        let read = || search.read(log, PIECE_BYTES, end, Offset::ZERO);
        if let Some((bytes, _)) = through(log, search.files(), read)? {
            return Ok(bytes);
        }
    }
}

/// Whether a read should wait neither for the disk nor for a job.
pub(crate) fn is_warm(log: &Partition, from: Offset, isolation: Isolation) -> bool {
    let state = log.state();
    let needs_index = isolation == Isolation::ReadCommitted
        && may_need_index(&state, &(from..state.bounds().last_stable));
    !needs_index && state.is_warm(from)
}
