//! The latest changes, for watches to read.

use std::collections::VecDeque;

use crate::store::contract::{Change, StoreError, Version};

const CHANGES_MAX: usize = 65_536;
const BYTES_MAX: usize = 32 << 20;

pub(super) struct History {
    changes: VecDeque<Change>,
    bytes: usize,
    /// Every change later than this is still here.
    floor: Version,
}

impl History {
    pub(super) fn starting_after(floor: Version) -> Self {
        Self {
            changes: VecDeque::new(),
            bytes: 0,
            floor,
        }
    }

    pub(super) fn push(&mut self, change: Change) {
        self.bytes += weight(&change);
        self.changes.push_back(change);
        while (self.changes.len() > CHANGES_MAX || self.bytes > BYTES_MAX)
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= weight(&oldest);
            self.floor = oldest.version;
        }
    }

    pub(super) fn after(&self, version: Version, prefix: &str) -> Result<Vec<Change>, StoreError> {
        if version < self.floor {
            return Err(StoreError::Compacted);
        }
        let first = self.changes.partition_point(|old| old.version <= version);
        let later = self.changes.range(first..);
        let wanted = later.filter(|change| change.key.starts_with(prefix));
        Ok(wanted.cloned().collect())
    }
}

fn weight(change: &Change) -> usize {
    change.key.len() + change.value.as_ref().map_or(0, |value| value.len())
}
