//! What an engine's handles have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::volumes::{Volumes, lacks_disk};
use crate::error::{Error, Result};
use crate::ids::{DiskId, LogId, PartitionName};
use crate::jobs::{self, JobQueue};
use crate::log::meta::LogMeta;
use crate::ticket::Ticket;
use crate::volume::{Partition, Volume};

pub(super) struct Shared {
    volumes: Volumes,
    jobs: Arc<JobQueue>,
    /// For the ids of new logs.
    rng: Mutex<fastrand::Rng>,
    /// Held while a log is placed, so that one name is not created on two volumes at once.
    placing: Mutex<()>,
    /// For each volume, the creations that are queued and have not taken their ids yet.
    coming: Mutex<BTreeMap<DiskId, usize>>,
    /// The names whose files are on their way between two volumes.
    moving: Mutex<BTreeSet<PartitionName>>,
    is_claimed: AtomicBool,
}

impl Shared {
    pub fn new(volumes: Volumes, rng: fastrand::Rng) -> Self {
        Self {
            volumes,
            jobs: Arc::default(),
            rng: rng.into(),
            placing: Mutex::default(),
            coming: Mutex::default(),
            moving: Mutex::default(),
            is_claimed: false.into(),
        }
    }

    pub fn volumes(&self) -> &Volumes {
        &self.volumes
    }

    pub fn jobs(&self) -> &Arc<JobQueue> {
        &self.jobs
    }

    pub fn is_claimed(&self) -> &AtomicBool {
        &self.is_claimed
    }

    pub fn new_log_id(&self) -> LogId {
        LogId::new(self.rng.lock().u128(..))
    }

    pub fn new_disk_id(&self) -> DiskId {
        DiskId::new(self.rng.lock().u128(..))
    }

    /// `open` makes the handle that the ticket resolves to.
    pub fn create_log<T: Send + 'static>(
        self: &Arc<Self>,
        mut meta: LogMeta,
        open: impl FnOnce(Arc<Partition>) -> T + Send + 'static,
    ) -> Ticket<T> {
        if let Err(error) = meta.config.check() {
            return Ticket::ready(Err(error));
        }
        if self.volumes.ownership().set.is_some() {
            meta.disk_id = Some(self.new_disk_id());
        }
        let _placing = self.placing.lock();
        let (name, volume) = (meta.name.clone(), self.place(&meta));
        let (coming, own) = (Coming::new(self, &volume), Arc::clone(&volume));
        self.jobs.run_named(&volume, &name, async move {
            let shared = Arc::clone(&coming.0);
            shared.check_free(&meta, &own)?;
            coming.take_id(&own, meta.id)?;
            let log = jobs::create(own, meta).await?;
            if shared.volumes.all().len() > 1 {
                shared.volumes.serve(&log);
            }
            Ok(open(log))
        })
    }

    /// The log that has the name. Only a replica is created again beside one whose disk is out.
    fn holder(&self, meta: &LogMeta) -> Option<Arc<Partition>> {
        (self.volumes.log(&meta.name)).filter(|log| !(meta.replicated && lacks_disk(log)))
    }

    fn check_free(&self, meta: &LogMeta, volume: &Volume) -> Result<()> {
        // A copy that is not served has the name's directory all the same.
        if let Some(log) = self.holder(meta).or_else(|| volume.log(&meta.name)) {
            let path = log.dir().path().to_owned();
            return Err(Error::Exists { path });
        }
        match self.moving.lock().contains(&meta.name) {
            true => Err(Error::Busy),
            false => Ok(()),
        }
    }

    /// Keeps others from the name's directories until the guard is dropped.
    pub fn begin_move(self: &Arc<Self>, name: &PartitionName) -> Result<Moving> {
        match self.moving.lock().insert(name.clone()) {
            true => Ok(Moving(Arc::clone(self), name.clone())),
            false => Err(Error::Busy),
        }
    }

    pub fn is_moving(&self) -> bool {
        !self.moving.lock().is_empty()
    }

    /// A name that is in use stays on its volume, which refuses the log unless the earlier one is
    /// deleted first.
    fn place(&self, meta: &LogMeta) -> Arc<Volume> {
        // In this order, as a creation adds its log before it leaves the queue.
        let busy = self.jobs.volume_of(&meta.name);
        let holder = self.holder(meta);
        let taken = (busy.filter(|volume| !volume.has_failed()))
            .or(holder.map(|log| Arc::clone(log.volume())))
            .filter(|volume| !(meta.replicated && volume.has_failed()));
        taken.unwrap_or_else(|| {
            let coming = self.coming.lock();
            let count = |volume: &Volume| coming.get(&volume.id()).copied().unwrap_or(0);
            Arc::clone(self.volumes.roomiest(&meta.name, count))
        })
    }
}

pub(super) struct Moving(Arc<Shared>, PartitionName);

impl Drop for Moving {
    fn drop(&mut self) {
        self.0.moving.lock().remove(&self.1);
    }
}

/// Counts a creation towards its volume's logs, until the manifest does.
struct Coming(Arc<Shared>, DiskId);

impl Coming {
    fn new(shared: &Arc<Shared>, volume: &Volume) -> Self {
        *shared.coming.lock().entry(volume.id()).or_default() += 1;
        Self(Arc::clone(shared), volume.id())
    }

    /// Takes `id` for a new log, unless the engine has another with it, or has too many.
    fn take_id(self, volume: &Volume, id: LogId) -> Result<()> {
        let _alone = self.0.coming.lock();
        let manifests = || self.0.volumes.sound().map(|it| it.manifest());
        if manifests().any(|manifest| manifest.has_id(id)) {
            return Err(Error::IdInUse { id });
        }
        let limit = volume.settings().max_logs;
        if manifests().map(|it| it.log_count()).sum::<usize>() >= limit {
            return Err(Error::TooManyLogs { limit });
        }
        volume.manifest().take_id(id);
        Ok(())
    }
}

impl Drop for Coming {
    fn drop(&mut self) {
        *self.0.coming.lock().entry(self.1).or_insert(1) -= 1;
    }
}
