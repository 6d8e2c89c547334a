//! A node's hold on its engine.

use std::time::{Duration, UNIX_EPOCH};

use parking_lot::RwLock;
use strandline_engine::{Claim, DiskId, Engine, Owner, PartitionName, ReplicaLog};

use crate::error::Result;

pub struct Storage {
    /// Let go on closing, so that stray handles do not keep the directory locked.
    claimed: RwLock<Option<(Engine, Claim)>>,
    disk_of_no_log: DiskId,
}

impl Storage {
    pub(super) fn claim(engine: Engine, owner: Owner) -> Result<Self> {
        let claim = engine.claim(owner)?;
        Ok(Self {
            disk_of_no_log: match engine.disks().len() {
                1 => engine.disk_id(),
                _ => DiskId::new(0),
            },
            claimed: RwLock::new(Some((engine, claim))),
        })
    }

    /// `None` once the node is closed.
    pub fn engine(&self) -> Option<Engine> {
        let claimed = self.claimed.read();
        claimed.as_ref().map(|(engine, _)| engine.clone())
    }

    pub fn is_closed(&self) -> bool {
        self.claimed.read().is_none()
    }

    pub fn log(&self, name: &PartitionName) -> Option<ReplicaLog> {
        self.with_claim(|claim| claim.log(name))?
    }

    /// `None` once the node is closed.
    pub(super) fn with_claim<T>(&self, with: impl FnOnce(&Claim) -> T) -> Option<T> {
        self.claimed.read().as_ref().map(|(_, claim)| with(claim))
    }

    /// What a replica without a log reports. With several disks, it must be no copy's id.
    pub(super) fn disk_of_no_log(&self) -> DiskId {
        self.disk_of_no_log
    }

    pub(super) fn has_lost_engine(&self) -> bool {
        let claimed = self.claimed.read();
        (claimed.as_ref()).is_none_or(|(engine, _)| engine.failure().is_some())
    }

    /// Whether it may have a log of this name other than the one that it serves.
    pub(super) fn may_hide_copy(&self, name: &PartitionName) -> bool {
        self.claimed.read().as_ref().is_none_or(|(engine, claim)| {
            claim.copies(name).len() > 1 || engine.disks().iter().any(|it| it.failure.is_some())
        })
    }

    /// By the engine's clock. It is 0 once the node is closed.
    pub fn unix_millis(&self) -> i64 {
        (self.claimed.read().as_ref()).map_or(0, |(engine, _)| engine.unix_millis())
    }

    /// Since 1970, by the engine's clock.
    pub(super) fn time_of_day(&self) -> Duration {
        let time = self.engine().map(|engine| engine.time_of_day());
        (time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())).unwrap_or_default()
    }

    /// From now on it is closed. The logs work until what this returns is dropped.
    pub(super) fn release(&self) -> Option<(Engine, Claim)> {
        self.claimed.write().take()
    }
}
