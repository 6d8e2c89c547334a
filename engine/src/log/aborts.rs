//! Finds a log's aborted transactions, and keeps the files that list them.

use std::ops::Range;
use std::sync::Arc;

use super::core::LogCore;
use super::shared::Shared;
use crate::error::Result;
use crate::ids::Offset;
use crate::producer::{Abort, Producers};
use crate::segment::{AbortIndex, Segment, StoredAborts, aborts_path};

/// An active segment's entries wait in the state until there are this many, which spares most
/// checkpoints a sync.
const PENDING_MAX: usize = 64;

impl LogCore {
    /// The aborted transactions that overlap `range`, in the order of their markers. The range
    /// ends by the last stable offset, and the caller holds `files_stay`.
    pub fn aborts_in(
        self: &Arc<Self>,
        shared: &Shared,
        range: Range<Offset>,
    ) -> Result<Vec<Abort>> {
        'search: loop {
            let state = self.state();
            let generation = state.record.generation;
            let (mut found, files) = state.find_aborts(&range);
            drop(state);

            for (base, stored) in files {
                let Some(file) = shared
                    .files
                    .aborts(self.segment(generation, base), stored)?
                else {
                    self.rebuild_aborts(shared, base, stored)?;
                    continue 'search;
                };
                let later = StoredAborts::seek(&file, range.start);
                found.extend(Abort::overlapping(later, &range));
            }
            found.sort_unstable_by_key(Abort::marker_offset);
            return Ok(found);
        }
    }

    /// Finds again the entries of a bad file, for the next checkpoint to store. A transaction may
    /// begin anywhere before its marker, so this reads from the log's start.
    fn rebuild_aborts(
        self: &Arc<Self>,
        shared: &Shared,
        base: Offset,
        stored: StoredAborts,
    ) -> Result<()> {
        let path = aborts_path(&self.dir, base);
        tracing::warn!(index = %path.display(), "rebuilding a bad index");
        let mut settled = Default::default();
        let (mut producers, mut rebuilt) = (Producers::new(&settled), Vec::new());
        let start = self.state().record.outline.start;
        self.read_events(shared, start..stored.end(), |events, next| {
            producers.catch_up(&mut settled, events, Some(next));
            let aborts = producers.settle(&mut settled, next).into_iter();
            rebuilt.extend(aborts.filter(|abort| abort.marker_offset() >= base));
        })?;
        self.change(shared, |state| {
            let segment = state.record.segment_mut(base);
            // Another reader may have been quicker.
            if let Some(segment) = segment.filter(|segment| segment.aborts.stored() == stored) {
                segment.aborts.replace_stored(rebuilt);
                state.changed = true;
            }
        });
        Ok(())
    }

    /// Copies of the indexes whose entries are due to move from the state to their files, each
    /// with its segment's base; with `all`, of any that has some.
    pub fn aborts_due(&self, all: bool) -> Vec<(Offset, AbortIndex)> {
        let state = self.state();
        let active = state.record.active.base;
        let is_due = |segment: &&Segment| match segment.base == active && !all {
            true => segment.aborts.pending_count() >= PENDING_MAX,
            false => segment.aborts.pending_count() > 0,
        };
        let due = state.record.segments().filter(is_due);
        due.map(|due| (due.base, due.aborts.clone())).collect()
    }
}
