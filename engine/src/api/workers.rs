//! The workers of an engine, and the threads that drive them.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::commit::{Committer, Upkeep};
use crate::compaction::Compactor;
use crate::disk::Route;
use crate::error::{Error, Result};
use crate::log::{Gate, LogCore, Request, Shared};
use crate::scrub::Scrubber;
use crate::state::LogRecord;
use crate::ticket::{self, Ticket};

pub(super) const SCRUB_THREAD: &str = "strand-scrub";
/// Ample for one read of a sound device.
const SCRUB_WAIT_MAX: Duration = Duration::from_millis(100);

pub(super) struct Workers {
    pub shared: Shared,
    /// `None` in page-cache mode, and once the engine has stopped.
    pub committer: Mutex<Option<Committer>>,
    /// `None` once the engine has stopped.
    pub upkeep: Mutex<Option<Upkeep>>,
    pub compactor: Mutex<Compactor>,
    pub scrubber: Mutex<Scrubber>,
    /// For the ids of new logs.
    pub rng: Mutex<fastrand::Rng>,
    pub is_claimed: AtomicBool,
}

impl Workers {
    /// Has upkeep create a log. `open` makes the handle that the ticket resolves to.
    pub fn create_log<T: Send + 'static>(
        &self,
        record: LogRecord,
        open: impl FnOnce(Arc<LogCore>) -> T + Send + 'static,
    ) -> Ticket<T> {
        if let Err(error) = record.config.check() {
            return Ticket::ready(Err(error));
        }
        let (promise, ticket) = ticket::pair();
        self.shared.request(Request::Create {
            record: record.into(),
            reply: Box::new(move |core| promise.resolve(core.map(open))),
        });
        ticket
    }

    /// Starts the threads. They end once the engine begins to close.
    pub fn spawn(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        let mut spawn = |name: &str, run: fn(&Self)| {
            let workers = Arc::clone(self);
            let thread = thread::Builder::new()
                .name(name.to_owned())
                .spawn(move || workers.guard(run));
            let thread =
                thread.map_err(|cause| Error::io("start a thread for", &self.shared.root, cause));
            thread.map(|thread| threads.push(thread))
        };
        spawn("strand-commit", Self::drive_committer)?;
        spawn("strand-upkeep", Self::drive_upkeep)?;
        spawn("strand-compact", Self::drive_compactor)?;
        match self.shared.settings.scrub_bytes_per_second {
            Some(0) => Ok(()),
            _ => spawn(SCRUB_THREAD, Self::drive_scrubber),
        }
    }

    /// Begins to close, and waits for the threads to end.
    pub fn join(&self, threads: &Mutex<Vec<JoinHandle<()>>>) {
        let (shared, agenda) = (&self.shared, &self.shared.agenda);
        shared.begin_closing();
        agenda.committer.ring();
        agenda.upkeep.ring();
        agenda.compactions.bell.ring();
        agenda.scrubber.ring();
        for thread in std::mem::take(&mut *threads.lock()) {
            // A bad sector can hold a read for minutes. The scrub does nothing more after that one.
            let is_stuck = thread.thread().name() == Some(SCRUB_THREAD)
                && self.scrubber.try_lock_for(SCRUB_WAIT_MAX).is_none();
            if !is_stuck && thread.join().is_err() {
                shared.stop(Error::Closed);
            }
        }
    }

    /// Callers' wakers run on these threads. If one panics, nobody must be left waiting.
    fn guard(&self, run: fn(&Self)) {
        if panic::catch_unwind(AssertUnwindSafe(|| run(self))).is_err() {
            let cause = io::Error::other("a thread of the engine panicked");
            self.shared
                .stop(Error::io("go on serving", &self.shared.root, cause));
        }
    }

    /// Runs a round on the caller's thread. If one is under way, waits at `gate` for the next.
    pub fn commit_here(&self, gate: Gate) {
        let agenda = &self.shared.agenda;
        let Some(mut guard) = self.committer.try_lock() else {
            agenda.committer.ring();
            return gate.wait();
        };
        drop(gate);
        if let Some(committer) = &mut *guard {
            committer.run_round(&self.shared, Route::Call);
        }
        drop(guard);
        if !agenda.journal.lock().is_empty() {
            agenda.committer.ring();
        }
    }

    /// Runs rounds until there is nothing to commit.
    pub fn drain_committer(&self) {
        if let Some(committer) = &mut *self.committer.lock() {
            while committer.run_round(&self.shared, Route::Ring) {}
        }
    }

    fn drive_committer(&self) {
        while !self.shared.is_closing() {
            self.drain_committer();
            self.shared.agenda.committer.wait(None);
        }
    }

    fn drive_compactor(&self) {
        while !self.shared.is_closing() {
            if !self.compactor.lock().step(&self.shared) {
                self.shared.agenda.compactions.bell.wait(None);
            }
        }
    }

    fn drive_scrubber(&self) {
        let (shared, opened) = (&self.shared, Instant::now());
        while !shared.is_closing() {
            let mut scrubber = self.scrubber.lock();
            if !scrubber.step(shared, opened.elapsed()) {
                let wait = (scrubber.due()).map(|due| due.saturating_sub(opened.elapsed()));
                drop(scrubber);
                shared.agenda.scrubber.wait(wait);
            }
        }
    }

    fn drive_upkeep(&self) {
        let (shared, opened) = (&self.shared, Instant::now());
        let mut guard = self.upkeep.lock();
        let Some(upkeep) = &mut *guard else { return };
        while !shared.is_closing() {
            let now = opened.elapsed();
            if !upkeep.step(shared, now) {
                let deadline = upkeep.next_deadline(shared, now);
                shared
                    .agenda
                    .upkeep
                    .wait(deadline.map(|deadline| deadline - now));
            }
        }
    }
}
