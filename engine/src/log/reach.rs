//! How far one read may go, and the part of it that needs no file.

use bytes::Bytes;

use super::records::Records;
use super::state::LogState;
use super::status::Bounds;
use super::tail::Placed;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::producer::Abort;

#[derive(Clone, Copy)]
pub(crate) enum Visibility {
    Stable,
    Committed,
    Everything,
}

pub(super) struct Reach {
    from: Offset,
    /// The first offset from there on that a batch holds.
    pub target: Offset,
    pub limit: Offset,
    pub bounds: Bounds,
}

impl Reach {
    pub fn of(state: &LogState, from: Offset, visibility: Visibility) -> Result<Self> {
        state.check_online()?;
        let bounds = state.bounds();
        if !(bounds.start..=bounds.end).contains(&from) {
            return Err(Error::OutOfRange {
                offset: from,
                start: bounds.start,
                end: bounds.end,
            });
        }
        Ok(Self {
            from,
            target: state.record.outline.skip_gap(from),
            limit: match visibility {
                Visibility::Stable => bounds.last_stable,
                Visibility::Committed => bounds.high_watermark,
                Visibility::Everything => bounds.end,
            },
            bounds,
        })
    }

    /// The batches and the offset after them, unless they are only in a segment.
    pub fn in_memory(&self, state: &LogState, max_bytes: usize) -> Option<(Vec<Placed>, Offset)> {
        if self.target >= self.limit {
            return Some((Vec::new(), self.from.max(self.limit)));
        }
        state.tail.covers(self.target).then(|| {
            let batches = take_within(state.tail.after(self.target), self.limit, max_bytes);
            let next_offset = batches.last().map_or(self.from, |batch| batch.end.offset);
            (batches, next_offset)
        })
    }

    pub fn records(self, bytes: Bytes, next_offset: Offset, mut aborts: Vec<Abort>) -> Records {
        aborts.sort_unstable_by_key(Abort::marker_offset);
        Records {
            bytes,
            from: self.from,
            next_offset,
            bounds: self.bounds,
            aborted: aborts.iter().map(|abort| abort.transaction).collect(),
        }
    }
}

/// The first of `batches` that end by `limit`: as many as fit `max_bytes`, and at least one.
fn take_within<'a>(
    batches: impl Iterator<Item = &'a Placed>,
    limit: Offset,
    max_bytes: usize,
) -> Vec<Placed> {
    let mut total = 0;
    let fits = |batch: &&Placed| {
        total += batch.size();
        batch.end.offset <= limit && (total <= max_bytes || total == batch.size())
    };
    batches.take_while(fits).cloned().collect()
}
