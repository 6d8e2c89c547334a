//! The exclusive right to change an engine's replicated logs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::engine::NewLog;
use super::log::{Log, ReplicaLog};
use super::workers::Workers;
use crate::config::within;
use crate::error::{Error, Result};
use crate::ids::PartitionName;
use crate::log::{LogCore, Request};
use crate::state::{LogRecord, Loss};
use crate::ticket::{self, Ticket};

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
    workers: Arc<Workers>,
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
    pub(super) fn take(workers: &Arc<Workers>) -> Result<Self> {
        if workers.is_claimed.swap(true, SeqCst) {
            let dir = workers.shared.root.clone();
            return Err(Error::Claimed { dir });
        }
        Ok(Self {
            workers: Arc::clone(workers),
            permit: Permit(Arc::new(true.into())),
        })
    }

    /// The log of this name. If it is not [replicated](Log::is_replicated), plain handles can
    /// change it too, and it commits and sheds by itself.
    pub fn log(&self, name: &PartitionName) -> Option<ReplicaLog> {
        let core = self.workers.shared.logs.read().get(name).cloned();
        core.map(self.opener())
    }

    /// Creates a replicated log, durably. One that stands in for a log that is gone begins with
    /// a `loss` [note](ReplicaLog::note_loss).
    pub fn create_log(&self, new: impl Into<NewLog>, loss: Option<Loss>) -> Ticket<ReplicaLog> {
        let record = LogRecord {
            replicated: true,
            loss,
            ..new.into().into_record(&self.workers)
        };
        self.workers.create_log(record, self.opener())
    }

    /// What was last given to [`set_memo`](Self::set_memo), in this run or an earlier one. It is
    /// empty when the directory is new to its owner.
    pub fn memo(&self) -> Bytes {
        self.workers.shared.ownership.lock().memo.clone()
    }

    /// Keeps up to 1 KiB in the manifest for the replicator, durably when the ticket resolves.
    /// That syncs no segment, and works on a full disk.
    pub fn set_memo(&self, memo: Bytes) -> Ticket<()> {
        if let Err(error) = within("the memo's size", memo.len() as u64, 0..=MEMO_BYTES_MAX) {
            return Ticket::ready(Err(error));
        }
        let (shared, (reply, ticket)) = (&self.workers.shared, ticket::pair());
        shared.ownership.lock().memo = memo;
        shared.request(Request::RecordOwnership { reply });
        ticket
    }

    fn opener(&self) -> impl FnOnce(Arc<LogCore>) -> ReplicaLog + Send + use<> {
        let (workers, permit) = (Arc::clone(&self.workers), self.permit.clone());
        move |core| ReplicaLog::new(Log::new(&workers, core), permit)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.permit.0.store(false, SeqCst);
        for log in self.workers.shared.all_logs() {
            log.forget_replicator();
        }
        self.workers.is_claimed.store(false, SeqCst);
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("dir", &self.workers.shared.root)
            .finish_non_exhaustive()
    }
}
