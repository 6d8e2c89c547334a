//! Moves the recovery points up, so that the journal can be reused and recovery stays short.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Volume;
use super::closing::finish_files;
use super::flusher::RETRY_DELAY;
use super::indexes::{Due, store_indexes};
use super::manifest::Change;
use super::partition::Partition;
use crate::config::Settings;
use crate::error::Result;
use crate::log::LogState;
use crate::task::Notify;
use crate::ticket::{self, Ticket};

/// The logs that are flushed at once while there is no hurry. Each round of the journal waits in
/// the device behind them.
const WIDTH_UNHURRIED: usize = 12;
/// The cache is emptied when no batch has come for this long after a checkpoint.
const CACHE_IDLE_MAX: Duration = Duration::from_secs(10);
/// How long a checkpoint yields after a request. Elections are followed by handshakes, and by
/// clients that look for the new leaders.
const YIELD_SPAN: Duration = Duration::from_secs(2);
/// How long it pauses before each log meanwhile.
const YIELD_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Checkpoints {
    /// The logs that have changed since a checkpoint last took them.
    dirty: Mutex<Vec<Arc<Partition>>>,
    /// The count of appended bytes at which the next checkpoint is due.
    due_at_bytes: AtomicU64,
    /// Set until a checkpoint that began after the request has ended.
    is_requested: AtomicBool,
    /// Notified when one may have become due.
    wake: Notify,
    finished: Notify,
}

impl Checkpoints {
    pub fn new(settings: &Settings) -> Self {
        Self {
            dirty: Mutex::default(),
            due_at_bytes: settings.checkpoint_bytes.into(),
            is_requested: false.into(),
            wake: Notify::default(),
            finished: Notify::default(),
        }
    }

    pub fn add(&self, log: &Arc<Partition>) {
        let mut dirty = self.dirty.lock();
        dirty.push(Arc::clone(log));
        if dirty.len() == 1 {
            self.wake.notify();
        }
    }

    /// `bytes` is a batch's place among all that the volume has been given.
    pub fn note_appended(&self, bytes: Range<u64>) {
        if bytes.contains(&self.due_at_bytes.load(Relaxed)) {
            self.wake.notify();
        }
    }

    pub fn note_journal_half_full(&self) {
        self.wake.notify();
    }

    pub fn request(&self) {
        self.is_requested.store(true, Relaxed);
        self.wake.notify();
    }

    pub fn finished(&self) -> &Notify {
        &self.finished
    }

    pub fn clear(&self) {
        let _dropped_unlocked = mem::take(&mut *self.dirty.lock());
    }
}

/// Takes each checkpoint as it comes due, until the volume closes.
pub(super) async fn run(volume: Arc<Volume>) {
    let (checkpoints, timers) = (&volume.checkpoints, volume.io().timers());
    let mut deadline = Duration::MAX;
    let (cache, mut idle_at, mut allocations) = (&volume.shared().batches, Duration::MAX, 0);
    while volume.check_open().is_ok() {
        let (now, is_dirty) = (timers.now(), !checkpoints.dirty.lock().is_empty());
        if is_dirty {
            deadline = deadline.min(now.saturating_add(volume.settings().checkpoint_interval));
        }
        let has_grown =
            volume.counters.appended_bytes.get() > checkpoints.due_at_bytes.load(Relaxed);
        let is_half_full = volume.journal().is_some_and(|it| it.fill() >= 0.5);
        let is_requested = checkpoints.is_requested.load(Relaxed);
        if !(is_half_full || is_requested || (is_dirty && (has_grown || now >= deadline))) {
            if now >= idle_at {
                idle_at = Duration::MAX;
                cache.release_if_idle(allocations);
            }
            timers.wait(&checkpoints.wake, deadline.min(idle_at)).await;
            continue;
        }
        deadline = Duration::MAX;
        let take_dirty = || mem::take(&mut *checkpoints.dirty.lock());
        if checkpoint(&volume, take_dirty, Due::Pages).await.is_err() {
            timers.sleep(10 * RETRY_DELAY).await;
        }
        if is_requested {
            checkpoints.is_requested.store(false, Relaxed);
        }
        idle_at = timers.now().saturating_add(CACHE_IDLE_MAX);
        allocations = cache.allocations();
    }
}

/// Checkpoints all logs of a volume that is closing, and leaves their files as Kafka would.
pub(super) async fn last(volume: Arc<Volume>) -> Result<()> {
    volume.failure().cloned().map_or(Ok(()), Err)?;
    checkpoint(&volume, || volume.logs(), Due::All).await
}

async fn checkpoint(
    volume: &Arc<Volume>,
    take_logs: impl FnOnce() -> Vec<Arc<Partition>>,
    due: Due,
) -> Result<()> {
    let (checkpoints, io) = (&volume.checkpoints, volume.io());
    // Every entry before this sector belongs to one of the logs, or lies below a recovery point.
    let head = volume.journal().map(|journal| journal.head());
    let appended = volume.counters.appended_bytes.get();
    let next_due = appended.saturating_add(volume.settings().checkpoint_bytes);
    checkpoints.due_at_bytes.store(next_due, Relaxed);
    let logs = take_logs();
    (logs.iter()).for_each(|log| log.update(LogState::begin_checkpoint));

    let (mut flushing, mut outcome) = (VecDeque::<Ticket<()>>::new(), Ok(()));
    let (mut yields, mut yields_until) = (volume.yield_requests(), Duration::ZERO);
    for log in logs.iter().filter(|log| needs_flush(log, due)) {
        let is_hurried = volume.is_closing()
            || checkpoints.is_requested.load(Relaxed)
            || volume.journal().is_none_or(|it| it.fill() >= 0.75);
        let yields_before = mem::replace(&mut yields, volume.yield_requests());
        if yields > yields_before {
            yields_until = io.timers().now().saturating_add(YIELD_SPAN);
        }
        if !is_hurried && io.timers().now() < yields_until {
            io.timers().sleep(YIELD_PAUSE).await;
        }
        let width = volume.width().min(if is_hurried {
            usize::MAX
        } else {
            WIDTH_UNHURRIED
        });
        while let Some(oldest) = (flushing.len() >= width)
            .then(|| flushing.pop_front())
            .flatten()
        {
            outcome = outcome.and(oldest.await);
        }
        flushing.push_back(io.events().spawn(flush(Arc::clone(log), due)));
    }
    for flushed in flushing {
        outcome = outcome.and(flushed.await);
    }
    if due == Due::All {
        outcome = outcome.and(finish_files(volume, &logs).await);
    }

    let failed: Vec<_> = logs.iter().filter(|log| is_offline(log)).cloned().collect();
    if outcome.is_ok() && !failed.is_empty() {
        let saving = Arc::clone(volume);
        let save = move || (saving.journal().iter()).try_for_each(|it| it.save_entries(&failed));
        outcome = io.blocking().call(save).await.inspect_err(|error| {
            tracing::error!(%error, "the journal stays full: it holds a failed log's records");
        });
    }

    let tail = head.filter(|_| outcome.is_ok()).map(Change::JournalTail);
    let changes = logs.iter().cloned().map(Change::Update);
    volume.record(changes.chain(tail).collect()).await?;
    if outcome.is_err() {
        (logs.iter()).for_each(|log| log.update(LogState::mark_dirty));
    }
    volume.counters.checkpoints.add(1);
    checkpoints.finished.notify();
    outcome
}

fn is_offline(log: &Partition) -> bool {
    log.state().check_online().is_err()
}

fn needs_flush(log: &Partition, due: Due) -> bool {
    let state = log.state();
    let is_behind = state.ends().synced().is_before(&state.checkpoint_goal());
    drop(state);
    is_behind || due == Due::All || due.has_any(log)
}

/// Fails only if the log is still online, and so could not get a descriptor while closing.
async fn flush(log: Arc<Partition>, due: Due) -> Result<()> {
    let (volume, io) = (Arc::clone(log.volume()), log.volume().io());
    loop {
        let (promise, flushed) = ticket::pair();
        log.update(|state| match due {
            Due::Pages => state.flush(state.checkpoint_goal(), promise),
            Due::All => state.flush(*state.ends().end(), promise),
        });
        match flushed.await {
            Ok(()) => break,
            Err(_) if is_offline(&log) => return Ok(()),
            Err(error) if volume.check_open().is_err() => return Err(error),
            Err(_) => io.timers().sleep(RETRY_DELAY).await,
        }
    }
    if due == Due::Pages && due.has_any(&log) {
        let log = Arc::clone(&log);
        let store = move || store_indexes(&log, due);
        // An error says that the log is offline, which the checkpoint looks for itself.
        let _ = io.blocking().call(store).await;
    }
    Ok(())
}
