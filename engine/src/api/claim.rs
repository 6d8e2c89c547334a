//! The exclusive right to change an engine's replicated logs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::engine::NewLog;
use super::log::{Log, ReplicaLog};
use super::shared::Shared;
use super::volumes::lacks_disk;
use crate::config::within;
use crate::error::{Error, Result};
use crate::ids::PartitionName;
use crate::log::meta::{LogMeta, Loss};
use crate::ticket::Ticket;
use crate::volume::Partition;

/// Every write of the manifest repeats the memo.
const MEMO_BYTES_MAX: u64 = 1 << 10;

/// The right to change an engine's replicated logs, from [`Engine::claim`](crate::Engine::claim).
/// An engine has one claim at a time.
///
/// Dropping it releases it. Its [`ReplicaLog`]s then change nothing more, though what they have
/// already asked for still happens, and maintenance removes nothing more from replicated logs.
///
/// It does not keep its engine open.
pub struct Claim {
    shared: Arc<Shared>,
    permit: Permit,
}

/// Tells a handle whether the claim that gave it out is still held.
#[derive(Clone)]
pub(super) struct Permit(Arc<AtomicBool>);

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.0.load(SeqCst)
    }
}

impl Claim {
    pub(super) fn take(shared: &Arc<Shared>) -> Result<Self> {
        if shared.is_claimed().swap(true, SeqCst) {
            let dir = shared.volumes().first_dir().clone();
            return Err(Error::Claimed { dir });
        }
        Ok(Self {
            shared: Arc::clone(shared),
            permit: Permit(Arc::new(true.into())),
        })
    }

    /// The log of this name. If it is not [replicated](Log::is_replicated), plain handles can
    /// change it too, and it commits and sheds by itself. A log whose
    /// [disk is out](Log::is_disk_out) counts as gone, and can be created again.
    pub fn log(&self, name: &PartitionName) -> Option<ReplicaLog> {
        let volumes = self.shared.volumes();
        let partition = volumes.log(name).filter(|it| !volumes.is_log_out(it));
        partition.map(self.opener())
    }

    /// Every log of this name on a disk that works. There are several only after a disk has come
    /// back with a log that was created again meanwhile.
    pub fn copies(&self, name: &PartitionName) -> Vec<ReplicaLog> {
        let copies = self.shared.volumes().all().iter();
        let copies = copies
            .filter_map(|it| it.log(name))
            .filter(|it| !lacks_disk(it));
        copies.map(|partition| self.opener()(partition)).collect()
    }

    /// Creates a replicated log, durably. One that stands in for a log that is gone begins with
    /// a `loss` [note](ReplicaLog::note_loss).
    pub fn create_log(&self, new: impl Into<NewLog>, loss: Option<Loss>) -> Ticket<ReplicaLog> {
        let meta = LogMeta {
            replicated: true,
            loss,
            ..new.into().into_meta(&self.shared)
        };
        self.shared.create_log(meta, self.opener())
    }

    /// What was last given to [`set_memo`](Self::set_memo), in this run or an earlier one. It is
    /// empty when the directory is new to its owner.
    pub fn memo(&self) -> Bytes {
        self.shared.volumes().ownership().memo
    }

    /// Keeps up to 1 KiB in the manifest for the replicator, durably when the ticket resolves.
    /// That syncs no segment, and works on a full disk. With several disks it is written to all,
    /// and the ticket waits for the first.
    pub fn set_memo(&self, memo: Bytes) -> Ticket<()> {
        if let Err(error) = within("the memo's size", memo.len() as u64, 0..=MEMO_BYTES_MAX) {
            return Ticket::ready(Err(error));
        }
        self.shared.volumes().record_anywhere(|it| it.memo = memo)
    }

    /// Leaves the CPU to urgent work, such as thousands of elections. Call it again for as long as
    /// that lasts. A checkpoint that is under way slows down for 2 s, unless the journal is filling
    /// up, and the rest of Kafka's epoch files wait for the next interval.
    pub fn yield_background_work(&self) {
        (self.shared.volumes().all().iter()).for_each(|it| it.request_yield());
    }

    /// Starts a checkpoint at full speed, so that a close which follows has less to sync.
    pub fn start_checkpoint(&self) {
        (self.shared.volumes().all().iter()).for_each(|it| it.request_checkpoint());
    }

    fn opener(&self) -> impl FnOnce(Arc<Partition>) -> ReplicaLog + Send + use<> {
        let (shared, permit) = (Arc::clone(&self.shared), self.permit.clone());
        move |partition| ReplicaLog::new(Log::new(&shared, partition), permit)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.permit.0.store(false, SeqCst);
        for log in self.shared.volumes().copies().into_iter().flatten() {
            let _dropped_unlocked = log.update_current(|state| {
                (state.set_watcher(None), std::mem::take(state.cleanup_mut()))
            });
        }
        self.shared.is_claimed().store(false, SeqCst);
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("dir", self.shared.volumes().first_dir())
            .finish_non_exhaustive()
    }
}
