//! What the manifest says of its volume.

use bytes::Bytes;

use crate::config::Durability;
use crate::format::journal::Ring;
use crate::format::tagged::Unknown;
use crate::ids::{DiskId, LogId, PartitionName};
use crate::owner::Owner;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VolumeMeta {
    pub disk_id: DiskId,
    /// The mode of the run in progress; `None` after a clean stop.
    pub running: Option<Durability>,
    pub journal_sectors: u64,
    /// The number of the first journal sector that no checkpoint covers.
    pub journal_tail: u64,
    /// Generations are unique across logs, so a re-created log inherits no journal entries.
    pub last_generation: u64,
    /// Deleted logs whose files may still be there.
    pub pending_deletes: Vec<PartitionName>,
    /// The unfinished moves that it is the target of, and those that it has committed as the source.
    pub moves: Vec<Move>,
    pub ownership: Ownership,
    pub unknown: Unknown,
}

impl VolumeMeta {
    pub fn new(disk_id: DiskId) -> Self {
        Self {
            disk_id,
            running: None,
            journal_sectors: 0,
            journal_tail: 0,
            last_generation: 0,
            pending_deletes: Vec::new(),
            moves: Vec::new(),
            ownership: Ownership::default(),
            unknown: Unknown::default(),
        }
    }

    /// The shape of the journal that is on disk.
    pub fn ring(&self) -> Ring {
        Ring::new(self.disk_id, self.journal_sectors)
    }

    pub fn next_generation(&mut self) -> u64 {
        self.last_generation += 1;
        self.last_generation
    }

    /// The move by which the log has come, if that is not known to be committed.
    pub fn arrival(&self, log: LogId) -> Option<Move> {
        (self.moves.iter().copied()).find(|it| (it.log, it.target) == (log, self.disk_id))
    }

    pub fn is_arriving(&self, log: LogId) -> bool {
        self.arrival(log).is_some()
    }

    /// No counter is near overflowing, and a live journal has sectors.
    pub fn is_sound(&self) -> bool {
        let counters = [
            self.journal_sectors << 9,
            self.journal_tail,
            self.last_generation,
            self.ownership.set.map_or(0, |set| set.sequence),
        ];
        counters.iter().all(|&counter| counter < 1 << 62)
            && self.journal_sectors < 1 << 32
            && (self.journal_sectors > 0 || self.running != Some(Durability::Fsync))
    }
}

/// A move of a log between two volumes, from the moment that the target's manifest names the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub log: LogId,
    pub source: DiskId,
    pub target: DiskId,
    /// The log's first on the target, which tells this move from another of the same log.
    pub generation: u64,
}

/// Whose the directory is. All the directories of an engine record the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub owner: Option<Owner>,
    /// The owner's own note, which the engine does not read.
    pub memo: Bytes,
    /// `None` until the directory has been opened together with another.
    pub set: Option<DiskSet>,
}

/// An engine that has several directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DiskSet {
    /// The id of the directory that it began with.
    pub id: DiskId,
    /// How many it has, those that are absent too.
    pub dirs: u32,
    /// Rises with each change of the [`Ownership`], so that a disk which was absent shows as behind.
    pub sequence: u64,
}
