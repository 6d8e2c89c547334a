//! What an engine's handles have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::ids::LogId;
use crate::jobs::{self, JobQueue};
use crate::log::meta::LogMeta;
use crate::ticket::Ticket;
use crate::volume::{Partition, Volume};

pub(super) struct Shared {
    volume: Arc<Volume>,
    jobs: Arc<JobQueue>,
    /// For the ids of new logs.
    rng: Mutex<fastrand::Rng>,
    is_claimed: AtomicBool,
}

impl Shared {
    pub fn new(volume: Arc<Volume>, rng: fastrand::Rng) -> Self {
        Self {
            volume,
            jobs: Arc::default(),
            rng: rng.into(),
            is_claimed: false.into(),
        }
    }

    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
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

    /// `open` makes the handle that the ticket resolves to.
    pub fn create_log<T: Send + 'static>(
        &self,
        meta: LogMeta,
        open: impl FnOnce(Arc<Partition>) -> T + Send + 'static,
    ) -> Ticket<T> {
        if let Err(error) = meta.config.check() {
            return Ticket::ready(Err(error));
        }
        let (name, created) = (meta.name.clone(), jobs::create(self.volume.clone(), meta));
        (self.jobs).run_named(&self.volume, &name, async { created.await.map(open) })
    }
}
