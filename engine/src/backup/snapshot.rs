//! All of an engine's logs at one instant.
//!
//! It is taken under all their locks, so it has every append that came before one that it has.
//! Its batches may not be in their segments yet, and a job may change those files at any time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::not_copied;
use crate::error::Result;
use crate::ids::{Offset, PartitionName};
use crate::log::LogState;
use crate::log::meta::LogMeta;
use crate::volume::Partition;

/// Past every offset.
pub(super) const BEYOND: Offset = Offset::new(u64::MAX);

pub(super) type Snapshot = BTreeMap<PartitionName, LogSnapshot>;

/// One log of a snapshot.
pub(super) struct LogSnapshot {
    log: Arc<Partition>,
    /// Up to the log's end, durable or not.
    meta: LogMeta,
    repairs: usize,
}

/// Takes the `wanted` logs. `is_current` is asked under their locks whether they are still the ones
/// to take, as one may have been created or moved since they were listed.
pub(super) fn take(
    wanted: &[Arc<Partition>],
    is_current: impl FnOnce() -> Result<bool>,
) -> Result<Option<Snapshot>> {
    // Only a move holds two of these as well, and those are of one name.
    let states = Vec::from_iter(wanted.iter().map(|log| log.state()));
    if !is_current()? {
        return Ok(None);
    }
    let mut snapshot = Snapshot::new();
    for (log, state) in wanted.iter().zip(&states) {
        if !state.is_deleted() {
            let taken = LogSnapshot::of(log, state).map_err(|it| not_copied(log.name(), it))?;
            snapshot.insert(log.name().clone(), taken);
        }
    }
    Ok(Some(snapshot))
}

impl LogSnapshot {
    fn of(log: &Arc<Partition>, state: &LogState) -> Result<Self> {
        state.check_online()?;
        if let Some(damage) = state.health().damage {
            return Err(damage.into());
        }
        let mut meta = state.meta().clone();
        // Its files are read only once the job that is at them has ended.
        (meta.is_truncating, meta.compacted.swapping) = (false, None);
        Ok(Self {
            log: Arc::clone(log),
            meta,
            repairs: state.repaired().len(),
        })
    }

    pub fn log(&self) -> &Arc<Partition> {
        &self.log
    }

    pub fn meta(&self) -> &LogMeta {
        &self.meta
    }

    /// Its segments from this offset on have only grown by the time of `later`.
    pub fn changed_until(&self, later: &Self) -> Offset {
        match Arc::ptr_eq(&self.log, &later.log) {
            true => self.changed_below(&later.meta, later.repairs),
            false => BEYOND,
        }
    }

    /// The same until now, counting a change that has only been begun.
    pub fn changed_so_far(&self) -> Offset {
        let state = self.log.state();
        match state
            .check_online()
            .ok()
            .and_then(|()| state.manifest_entry())
        {
            Some(now) => self.changed_below(&now, state.repaired().len()),
            None => BEYOND,
        }
    }

    fn changed_below(&self, later: &LogMeta, repairs: usize) -> Offset {
        let (compacted, mut changed) = (later.compacted, Offset::ZERO);
        if (later.generation, repairs) != (self.meta.generation, self.repairs) {
            return BEYOND;
        }
        if later.first_base() != self.meta.first_base() {
            changed = later.first_base();
        }
        if compacted.swaps != self.meta.compacted.swaps {
            changed = changed.max(compacted.goal).max(compacted.clean_to);
        }
        changed
    }
}
