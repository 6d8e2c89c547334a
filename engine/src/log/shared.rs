//! What all the logs of one engine have in common.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::agenda::{Agenda, Request};
use super::budget::Budget;
use super::core::LogCore;
use crate::config::Settings;
use crate::disk::Disk;
use crate::error::Error;
use crate::ids::PartitionName;
use crate::segment::FileCache;
use crate::state::Ownership;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total.
    pub fn add(&self, amount: usize) -> u64 {
        self.0.fetch_add(amount as u64, Relaxed) + amount as u64
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub appends: Counter,
    pub appended_bytes: Counter,
    pub journal_writes: Counter,
    pub journalled_appends: Counter,
    pub direct_syncs: Counter,
    pub checkpoints: Counter,
    pub compaction_passes: Counter,
    pub scrubbed_bytes: Counter,
    pub scrub_passes: Counter,
    pub scrub_rewrites: Counter,
    pub scrub_failures: Counter,
}

pub(crate) struct Shared {
    pub root: PathBuf,
    pub settings: Settings,
    pub disk: Disk,
    pub files: FileCache,
    pub logs: RwLock<BTreeMap<PartitionName, Arc<LogCore>>>,
    /// It may be ahead of the manifest. Only the holder of the claim changes it.
    pub ownership: Mutex<Ownership>,
    pub agenda: Agenda,
    pub budget: Budget,
    pub counters: Counters,
    /// The live journal sectors. The committer moves the head, and checkpoints the tail.
    pub journal_tail: AtomicU64,
    pub journal_head: AtomicU64,
    /// The count of appended bytes at which the next checkpoint is due.
    pub checkpoint_at_bytes: AtomicU64,
    closing: AtomicBool,
    stopped: OnceLock<Error>,
}

impl Shared {
    pub fn new(root: PathBuf, settings: Settings, disk: Disk, files: FileCache) -> Self {
        Self {
            checkpoint_at_bytes: settings.checkpoint_bytes.into(),
            root,
            settings,
            disk,
            files,
            logs: RwLock::default(),
            ownership: Mutex::default(),
            agenda: Agenda::default(),
            budget: Budget::default(),
            counters: Counters::default(),
            journal_tail: AtomicU64::new(0),
            journal_head: AtomicU64::new(0),
            closing: AtomicBool::new(false),
            stopped: OnceLock::new(),
        }
    }

    /// The time of day by the engine's clock, which may jump either way.
    pub fn unix_millis(&self) -> i64 {
        self.settings.clock.unix_millis()
    }

    pub fn all_logs(&self) -> Vec<Arc<LogCore>> {
        self.logs.read().values().cloned().collect()
    }

    /// Whether `log` has not been deleted.
    pub fn is_enrolled(&self, log: &Arc<LogCore>) -> bool {
        self.logs
            .read()
            .get(&log.name)
            .is_some_and(|known| Arc::ptr_eq(known, log))
    }

    pub fn dir_of(&self, name: &PartitionName) -> PathBuf {
        self.root.join(name.to_string())
    }

    /// Hands a request to upkeep, or refuses it at once.
    pub fn request(&self, request: Request) {
        if let Request::Edit { log, edit, .. } = &request {
            log.begin_edit(*edit);
        }
        if let Some((request, error)) = self.agenda.request(request) {
            self.refuse(request, error);
        }
    }

    /// Hands back a request that has more steps to take.
    pub fn resume(&self, request: Request) {
        self.agenda.put_back(request);
        // If the engine stopped meanwhile, the queue was emptied without it.
        if let Some(reason) = self.stopped() {
            self.stop(reason.clone());
        }
    }

    pub fn refuse(&self, request: Request, error: Error) {
        match request {
            Request::Create { reply, .. } => reply(Err(error)),
            Request::Edit { log, edit, reply } => {
                log.end_edit(self, edit);
                reply.resolve(Err(error));
            }
            Request::RecordOwnership { reply } => reply.resolve(Err(error)),
        }
    }

    /// Takes no new work. What is queued still gets done.
    pub fn begin_closing(&self) {
        self.closing.store(true, SeqCst);
        self.agenda.refuse_new_requests(Error::Closed);
        self.budget.announce_room();
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    /// Ends all work until the engine is reopened, and answers everyone who waits.
    pub fn stop(&self, reason: Error) {
        let reason = self.stopped.get_or_init(|| {
            if !matches!(reason, Error::Closed) {
                tracing::error!(%reason, "the engine has failed, and must be reopened");
            }
            reason
        });
        self.agenda.refuse_new_requests(reason.clone());
        self.agenda.compactions.bell.ring();
        for log in self.all_logs() {
            log.change(self, |state| state.go_offline(reason.clone()));
            log.drop_watcher();
        }
        for waiter in self.agenda.take_maintenance_waiters() {
            waiter.resolve(Err(reason.clone()));
        }
        for request in self.agenda.clear() {
            self.refuse(request, reason.clone());
        }
    }

    pub fn stopped(&self) -> Option<&Error> {
        self.stopped.get()
    }
}
