//! Writes and syncs the segments of many logs at once. Each log goes on as soon as its own I/O ends.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Volume;
use super::indexes::{Due, store_indexes};
use super::partition::Partition;
use crate::config::Durability;
use crate::cork;
use crate::error::{Error, Result};
use crate::fs::{Access, File};
use crate::log::segment::{DirtyFile, SegmentFiles};
use crate::log::{LogEnd, LogState, SegmentSync, SegmentWrite};
use crate::task::yield_now;

/// How long a log waits when the process is out of descriptors.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A file that grows takes one write at a time, so only a large one keeps a fast device busy.
const WRITE_BYTES: usize = 16 << 20;
/// Rounds of the journal wait behind a write in the device, so it is smaller while there are any.
const WRITE_BYTES_BESIDE_JOURNAL: usize = 3 << 20;

/// Writes and syncs have a queue each. A sync is several small trips to the device, which would be
/// nearly idle if all that was in flight were syncs.
pub(super) struct Flusher {
    writes: Mutex<Queue>,
    syncs: Mutex<Queue>,
    /// Unset once the file system has refused `O_DIRECT`.
    may_be_direct: AtomicBool,
}

#[derive(Default)]
struct Queue {
    logs: VecDeque<Arc<Partition>>,
    /// The tasks that take from it, each with one operation in flight.
    workers: usize,
}

impl Queue {
    /// Returns whether to start another worker.
    fn push(&mut self, log: &Arc<Partition>, workers_max: usize) -> bool {
        self.logs.push_back(Arc::clone(log));
        let has_room = self.workers < workers_max;
        self.workers += usize::from(has_room);
        has_room
    }

    /// With `None`, the worker that asked has left.
    fn next(queue: &Mutex<Self>) -> Option<Arc<Partition>> {
        let mut queue = queue.lock();
        let next = queue.logs.pop_front();
        queue.workers -= usize::from(next.is_none());
        next
    }
}

impl Flusher {
    pub fn new() -> Self {
        Self {
            writes: Mutex::default(),
            syncs: Mutex::default(),
            may_be_direct: true.into(),
        }
    }

    pub fn write(&self, log: &Arc<Partition>) {
        let volume = log.volume();
        if !self.writes.lock().push(log, volume.width()) {
            return;
        }
        let (io, owned) = (volume.io(), Arc::clone(volume));
        match volume.settings().durability {
            Durability::Fsync => io.events().detach(run_writes(owned)),
            Durability::PageCache => io.blocking().detach(run_cached_writes(owned)),
        }
    }

    pub fn sync(&self, log: &Arc<Partition>) {
        let volume = log.volume();
        let workers_max = volume.width() * volume.io().syncs_per_write();
        if self.syncs.lock().push(log, workers_max) {
            volume.io().events().detach(run_syncs(Arc::clone(volume)));
        }
    }

    fn in_flight(&self) -> usize {
        let writes = self.writes.lock().workers;
        writes + self.syncs.lock().workers
    }
}

async fn run_writes(volume: Arc<Volume>) {
    while let Some(log) = Queue::next(&volume.flusher.writes) {
        end_write(&log, write(&log).await);
        // Only a sync lets a file be closed, so past the limit on open files the syncs go first.
        let take_sync = || volume.flusher.syncs.lock().logs.pop_front();
        while !volume.shared.files.can_hold_another()
            && let Some(log) = take_sync()
        {
            end_sync(&log, &sync(&log).await);
        }
    }
}

/// A worker for page-cache mode, which writes with plain calls on a pool thread. A ring would hand
/// each write to a thread of the kernel's, and so add two hand-offs to it.
async fn run_cached_writes(volume: Arc<Volume>) {
    let writes = &volume.flusher.writes;
    while volume.shared.files.can_hold_another() {
        let Some(log) = Queue::next(writes) else {
            return;
        };
        let write = log.state().next_write(WRITE_BYTES, false);
        let written = write.map(|it| write_blocking(&volume, it)).transpose();
        if volume.io().is_simulated() {
            // On a real disk, other threads run during the write.
            yield_now().await;
        }
        // With a cork, the acknowledgements leave from this thread.
        let has_more = cork::hold(|| match written {
            Ok(Some(written)) => written.report_keeping_next(&log, true),
            unwritten => {
                end_write(&log, unwritten);
                false
            }
        });
        if has_more {
            // It needs no other worker, as this one goes on.
            writes.lock().logs.push_back(log);
        }
    }
    // The event loop can sync files, and so close them.
    volume.io().events().detach(run_writes(Arc::clone(&volume)));
}

async fn run_syncs(volume: Arc<Volume>) {
    while let Some(log) = Queue::next(&volume.flusher.syncs) {
        end_sync(&log, &sync(&log).await);
    }
}

/// A write that has been made.
struct Written {
    end: LogEnd,
    file: DirtyFile,
    was_direct: bool,
}

impl Written {
    fn report(self, state: &mut LogState) {
        state.handle_written(self.end, self.file, self.was_direct);
    }

    /// Returns whether another write is due, which the caller must then make. That is only so if it
    /// `can_go_on`; otherwise the flusher is given that write.
    fn report_keeping_next(self, log: &Arc<Partition>, can_go_on: bool) -> bool {
        let ((), mut effects) = log.transition(|state| self.report(state));
        let goes_on = can_go_on && std::mem::take(&mut effects.io.write);
        log.apply(effects);
        goes_on
    }
}

fn write_bytes(volume: &Volume) -> usize {
    let appended_bytes = volume.counters.appended_bytes.get();
    match volume
        .journal()
        .is_some_and(|it| it.is_in_use(appended_bytes))
    {
        true => WRITE_BYTES_BESIDE_JOURNAL,
        false => WRITE_BYTES,
    }
}

/// `None` if there was nothing to write after all.
async fn write(log: &Arc<Partition>) -> Result<Option<Written>> {
    let (volume, io) = (log.volume(), log.volume().io());
    let may_be_direct = &volume.flusher.may_be_direct;
    let Some(write) = log
        .state()
        .next_write(write_bytes(volume), may_be_direct.load(Relaxed))
    else {
        return Ok(None);
    };
    let SegmentWrite {
        files,
        dirty,
        buffered,
        direct,
        end,
    } = write;
    let file = match dirty {
        Some(file) => file,
        None => (volume.shared.files).hold(open(volume, &files, Access::Write).await?),
    };
    if !buffered.buffers.is_empty() {
        (io.write(&file, buffered.buffers, buffered.position.into())).await?;
    }
    let was_direct = !direct.buffers.is_empty();
    if was_direct {
        let written = match open(volume, &files, Access::Direct).await {
            Ok(file) => {
                io.write(&file, direct.buffers, direct.position.into())
                    .await
            }
            Err(error) => Err(error),
        };
        if let Err(error) = &written
            && error.is_io(ErrorKind::InvalidInput)
        {
            tracing::warn!(%error, "O_DIRECT is refused, so segments go through the page cache");
            may_be_direct.store(false, Relaxed);
            return Ok(None);
        }
        written?;
    }
    Ok(Some(Written {
        end,
        file,
        was_direct,
    }))
}

fn end_write(log: &Arc<Partition>, written: Result<Option<Written>>) {
    match written {
        Ok(Some(written)) => log.update(|state| written.report(state)),
        Ok(None) => log.update(LogState::end_write),
        Err(error) => {
            handle_failure(log, &error);
            log.update(LogState::end_write);
        }
    }
}

/// Makes the write that is due on the caller's thread, through the page cache, and any that follow
/// for what the log holds now.
pub(super) fn write_here(log: &Arc<Partition>) {
    let (volume, mut until) = (log.volume(), None);
    loop {
        let state = log.state();
        let until = *until.get_or_insert(state.ends().end().bytes);
        let write = state.next_write(WRITE_BYTES, false);
        drop(state);
        // With too many files held open, the flusher's width has to bound their number.
        let can_hold =
            |it: &SegmentWrite| it.dirty.is_some() || volume.shared.files.can_hold_another();
        let Some(write) = write.filter(can_hold) else {
            return volume.flusher.write(log);
        };
        let written = match write_blocking(volume, write) {
            Ok(written) => written,
            Err(error) => return end_write(log, Err(error)),
        };
        let is_behind = written.end.bytes < until;
        if !written.report_keeping_next(log, is_behind) {
            return;
        }
    }
}

fn write_blocking(volume: &Volume, write: SegmentWrite) -> Result<Written> {
    let file = match write.dirty {
        Some(file) => file,
        None => (volume.shared.files).hold(write.files.file(Access::Write)?),
    };
    let buffers = write.buffered.buffers.iter();
    let mut slices: Vec<_> = buffers.map(|buffer| IoSlice::new(buffer)).collect();
    file.write_vectored(&mut slices, write.buffered.position.into())?;
    Ok(Written {
        end: write.end,
        file,
        was_direct: false,
    })
}

/// Returns how far the log may now be acknowledged.
async fn sync(log: &Arc<Partition>) -> Result<LogEnd> {
    let (volume, io) = (log.volume(), log.volume().io());
    let (end, segments) = log.state().next_sync()?;
    let has_rolled = segments.len() > 1;
    for segment in segments {
        sync_segment(volume, segment).await?;
    }
    if has_rolled {
        let log = Arc::clone(log);
        io.blocking().call(move || log.sync_dir()).await?;
    }
    if log.update(|state| state.handle_synced(end))? {
        if has_rolled {
            // Recovery indexes nothing below the recovery point.
            let log = Arc::clone(log);
            (io.blocking().call(move || store_indexes(&log, Due::Pages))).await?;
        }
        log.record().await?;
    }
    Ok(end)
}

async fn sync_segment(volume: &Volume, segment: SegmentSync) -> Result<()> {
    let io = volume.io();
    let file = match &segment.dirty {
        Some(file) => File::clone(file),
        None => open(volume, &segment.files, Access::Write).await?,
    };
    if segment.is_sealed {
        // Kafka takes a segment to its end, and the space that was reserved past it is of no use.
        let (sealed, len) = (file.clone(), segment.len.into());
        io.blocking().call(move || sealed.trim_padding(len)).await?;
        return io.sync(&file, 0).await;
    }
    let (synced, took) = io.timed(io.sync(&file, segment.len)).await;
    if let Some(took) = took {
        volume.costs.note_sync(volume.flusher.in_flight(), took);
    }
    synced
}

fn end_sync(log: &Arc<Partition>, synced: &Result<LogEnd>) {
    if let Err(error) = synced {
        handle_failure(log, error.cause());
    }
    log.update(|state| {
        let was_direct = state.end_sync(synced.as_ref().ok());
        log.volume().counters.direct_syncs.add(was_direct.into());
    });
}

async fn open(volume: &Volume, files: &Arc<SegmentFiles>, access: Access) -> Result<File> {
    if let Some(file) = files.cached_file(access) {
        return Ok(file);
    }
    let files = Arc::clone(files);
    (volume.io().blocking().call(move || files.file(access))).await
}

/// A lack of descriptors puts the work off. Any other failure takes the log offline.
fn handle_failure(log: &Arc<Partition>, error: &Error) {
    if !error.is_out_of_descriptors() {
        if log.state().check_online().is_ok() {
            log.fail(error);
        }
        return;
    }
    log.update(|state| state.postpone(error));
    let (log, volume) = (Arc::clone(log), Arc::clone(log.volume()));
    volume.io().events().detach(async move {
        log.volume().io().timers().sleep(RETRY_DELAY).await;
        // A close tries once more, and then gives up.
        if log.volume().check_open().is_ok() {
            log.update(LogState::resume);
        }
    });
}
