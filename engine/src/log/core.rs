//! A log's locks, and the one place where a change to its state takes effect elsewhere.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::agenda::Edit;
use super::shared::Shared;
use super::shedding::Shedding;
use super::state::{Lane, LogState};
use super::writer::WriterLock;
use crate::config::Durability;
use crate::error::Error;
use crate::ids::{LogId, Offset, PartitionName};
use crate::segment::SegmentRef;
use crate::state::LogRecord;

/// Locks are taken in the order of the fields.
pub(crate) struct LogCore {
    pub id: LogId,
    pub name: PartitionName,
    pub dir: PathBuf,
    pub is_replicated: bool,
    /// Shared by readers while they look at files, and taken to cut or remove those.
    pub files_stay: RwLock<()>,
    /// Orders appends, and all writes to the files.
    pub writer: WriterLock,
    /// Never held during I/O.
    state: Mutex<LogState>,
}

/// Who runs the next journal round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rouse {
    Committer,
    /// The caller sees to it.
    Nobody,
}

impl LogCore {
    pub fn new(shared: &Shared, record: LogRecord, offline: Option<Error>) -> Arc<Self> {
        let (id, name, is_replicated) = (record.id, record.name.clone(), record.replicated);
        let mut state = LogState::new(record);
        if let Some(reason) = offline {
            state.go_offline(reason);
        }
        let (files_stay, writer) = Default::default();
        Arc::new(Self {
            id,
            dir: shared.dir_of(&name),
            name,
            is_replicated,
            files_stay,
            writer,
            state: state.into(),
        })
    }

    /// For looking, and for changes that nobody else need hear of.
    pub fn state(&self) -> MutexGuard<'_, LogState> {
        self.state.lock()
    }

    pub fn segment(&self, generation: u64, base: Offset) -> SegmentRef<'_> {
        SegmentRef {
            dir: &self.dir,
            generation,
            base,
        }
    }

    /// Changes the state, then does all that follows from it: frees memory, queues the log for
    /// a lane or a checkpoint, and answers those who wait.
    pub fn change<R>(
        self: &Arc<Self>,
        shared: &Shared,
        edit: impl FnOnce(&mut LogState) -> R,
    ) -> R {
        self.change_rousing(shared, Rouse::Committer, edit)
    }

    pub fn change_rousing<R>(
        self: &Arc<Self>,
        shared: &Shared,
        rouse: Rouse,
        edit: impl FnOnce(&mut LogState) -> R,
    ) -> R {
        let Shared {
            settings,
            budget,
            agenda,
            ..
        } = shared;
        let mut state = self.state.lock();
        let was_changed = state.changed;
        let result = edit(&mut state);

        if settings.durability == Durability::PageCache && !state.has_unvouched_boundary() {
            let written = state.written.offset;
            state.credit(written);
        }
        state.settle_producers();
        let total = budget.total();
        let usage = state.trim_tail(settings, total.held > settings.max_queued_bytes);
        budget.exchange(std::mem::replace(&mut state.usage, usage), usage);
        let lane = state.lane(settings, total.backlog);
        state.committing |= lane.is_some();
        let answers = state.take_answers();
        let readers = state.take_readers();
        let has_news = std::mem::take(&mut state.has_news);
        let watcher = has_news.then(|| state.watcher.clone()).flatten();
        // Queued under the lock, so that no round can carry an append of a log that a
        // checkpoint would then miss.
        if state.changed && !was_changed {
            state.changed_from = state.durable_end;
            let mut changed = agenda.changed.lock();
            changed.push(Arc::clone(self));
            if changed.len() == 1 {
                agenda.upkeep.ring();
            }
        }
        drop(state);

        match lane {
            Some(Lane::Journal) => {
                agenda.journal.lock().push_back(Arc::clone(self));
                if rouse == Rouse::Committer {
                    agenda.committer.ring();
                }
            }
            Some(Lane::Direct) => self.go_direct(shared),
            None => {}
        }
        if let Some(watcher) = watcher {
            watcher.wake();
        }
        answers
            .into_iter()
            .for_each(|(promise, answer)| promise.resolve(answer));
        for (promise, answer) in readers {
            promise.resolve(answer);
        }
        if has_news {
            budget.announce_room();
        }
        result
    }

    /// Passes a log that is committing on to the direct lane.
    pub fn go_direct(self: &Arc<Self>, shared: &Shared) {
        shared.agenda.direct.lock().push_back(Arc::clone(self));
        shared.agenda.upkeep.ring();
    }

    /// Takes the log offline after a failed write or sync, which is never tried again.
    pub fn fail(self: &Arc<Self>, shared: &Shared, cause: &Error) {
        tracing::error!(log = %self.name, %cause, "the log has failed");
        self.change(shared, |state| {
            state.go_offline(cause.clone());
            state.changed = true;
        });
    }

    /// Remembers the first damage that is found. Other errors are ignored.
    pub fn note_damage(self: &Arc<Self>, shared: &Shared, error: &Error) {
        if let Error::Damaged(damage) = error {
            self.change(shared, |state| {
                if state.damage.is_none() {
                    tracing::error!(%damage, "found damage");
                    (state.damage, state.has_news) = (Some(damage.clone()), true);
                }
            });
        }
    }

    /// For a log that will have no more news. Its watcher may hold it, and keep it alive for ever.
    pub fn drop_watcher(&self) {
        let _dropped_unlocked = self.state().watcher.take();
    }

    /// Undoes what the holder of a claim has set.
    pub fn forget_replicator(&self) {
        let mut state = self.state();
        (state.shedding, state.holds_tombstones) = (Shedding::Nothing, false);
        let _dropped_unlocked = (state.watcher.take(), state.clock_limit.take());
        drop(state);
    }

    pub fn begin_edit(&self, edit: Edit) {
        self.state().cuts_pending += usize::from(edit.excludes_appends());
    }

    pub fn end_edit(&self, shared: &Shared, edit: Edit) {
        self.state().cuts_pending -= usize::from(edit.excludes_appends());
        shared.budget.announce_room();
    }
}
