//! Group commit: the small appends of all logs share one write of the journal.
//!
//! A round is whatever arrived during the last one, and nothing waits on a timer. One round is under
//! way at a time. A blocking appender that finds none runs its own, and otherwise a thread does.

mod commit_group;
mod reader;
mod saved;
mod writer;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};

use self::commit_group::CommitGroup;
pub(crate) use self::reader::{Contents, read};
pub(crate) use self::saved::{SAVED_PREFIX, load_saved, save, saved_path};
pub(crate) use self::writer::{Writer, format};
use super::Volume;
use super::partition::Partition;
use crate::cork;
use crate::error::{Error, Result};
use crate::format::journal::{Entry, Ring};

/// The journal counts as idle once this much has been appended since its last round.
const IDLE_AFTER_BYTES: u64 = 256 << 20;

pub(crate) struct Journal {
    ring: Ring,
    /// The live sectors. Rounds move the head, and checkpoints the tail.
    head: AtomicU64,
    tail: AtomicU64,
    /// The volume's count of appended bytes at the last round; 0 before the first.
    last_round_bytes: AtomicU64,
    /// Held while the live sectors are read back, so that they are not freed meanwhile.
    reading: Mutex<()>,
    /// `None` once the volume has stopped.
    round: Mutex<Option<CommitGroup>>,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The logs for the next round.
    logs: VecDeque<Arc<Partition>>,
    /// Set when that round is over. Woken one by one, its blocking appenders would each find the
    /// other cores idle again, and cost an interrupt to start one. This wakes all with one call.
    next_is_over: Option<Arc<OnceLock<()>>>,
    leader: Option<Leader>,
    thread: Option<JoinHandle<()>>,
}

/// Who runs the round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Appender,
    Thread,
}

impl Journal {
    pub(super) fn new(writer: Writer) -> Self {
        Self {
            ring: writer.ring(),
            head: writer.head().into(),
            tail: writer.head().into(),
            last_round_bytes: 0.into(),
            reading: Mutex::default(),
            round: Some(CommitGroup::new(writer)).into(),
            queue: Mutex::default(),
            has_work: Condvar::new(),
        }
    }

    pub(super) fn start(&self, volume: &Arc<Volume>) -> io::Result<()> {
        if !volume.io().is_simulated() {
            let (volume, mut queue) = (Arc::clone(volume), self.queue.lock());
            let lead = move || volume.journal.iter().for_each(|it| it.lead(&volume));
            let thread = thread::Builder::new().name("strand-journal".into());
            queue.thread = Some(thread.spawn(lead)?);
        }
        Ok(())
    }

    /// Has `log` in the next round.
    pub(super) fn enqueue(&self, log: Arc<Partition>) {
        let mut queue = self.queue.lock();
        queue.logs.push_back(log);
        if queue.leader.is_none() {
            self.pass_lead(&mut queue);
        }
    }

    /// Blocks until the next round is over. `joining` is to be in it.
    pub(super) fn commit(&self, volume: &Volume, joining: Option<Arc<Partition>>) {
        let mut queue = self.queue.lock();
        queue.logs.extend(joining);
        if queue.leader.is_some() && queue.thread.is_some() {
            let is_over = Arc::clone(queue.next_is_over.get_or_insert_default());
            drop(queue);
            is_over.wait();
        } else {
            queue.leader = Some(Leader::Appender);
            drop(queue);
            self.run_round(volume);
        }
    }

    /// Gives the thread the lead if anyone waits, and otherwise leaves it free.
    fn pass_lead(&self, queue: &mut Queue) {
        let has_work = !queue.logs.is_empty() || queue.next_is_over.is_some();
        let leader = (has_work && queue.thread.is_some()).then_some(Leader::Thread);
        if mem::replace(&mut queue.leader, leader) != leader && leader.is_some() {
            self.has_work.notify_one();
        }
    }

    fn lead(&self, volume: &Volume) {
        loop {
            let mut queue = self.queue.lock();
            let is_idle = |it: &mut Queue| it.leader != Some(Leader::Thread) && it.thread.is_some();
            self.has_work.wait_while(&mut queue, is_idle);
            if queue.thread.is_none() {
                return;
            }
            drop(queue);
            // The acknowledgements of all the round's logs leave together.
            (volume.executors).guard(|| cork::hold(|| self.run_round(volume)));
        }
    }

    fn run_round(&self, volume: &Volume) {
        let mut round = self.round.lock();
        let is_over = self.queue.lock().next_is_over.take();
        if let Some(round) = &mut *round {
            volume.executors.guard(|| round.run(volume, self));
        }
        drop(round);
        self.pass_lead(&mut self.queue.lock());
        is_over.inspect(|is_over| *is_over.get_or_init(|| ()));
    }

    /// Gathers, writes or acknowledges a round, for a simulator to interleave with other work.
    /// Returns whether there was anything to do.
    #[cfg(feature = "sim")]
    pub fn step(&self, volume: &Volume) -> bool {
        let mut round = self.round.lock();
        round.as_mut().is_some_and(|round| round.step(volume, self))
    }

    fn take_logs(&self) -> VecDeque<Arc<Partition>> {
        mem::take(&mut self.queue.lock().logs)
    }

    /// Puts logs that a round had no room for first in the next.
    fn put_back(&self, mut logs: VecDeque<Arc<Partition>>) {
        let queue = &mut self.queue.lock().logs;
        logs.append(queue);
        *queue = logs;
    }

    /// Ends the thread, and commits what is queued.
    pub(super) fn finish(&self, volume: &Volume) {
        let thread = self.queue.lock().thread.take();
        self.has_work.notify_one();
        drop(thread.map(JoinHandle::join));
        loop {
            self.run_round(volume);
            if self.round.lock().is_none() || self.queue.lock().logs.is_empty() {
                return;
            }
        }
    }

    /// For a volume that has failed.
    pub(super) fn close(&self, volume: &Volume) {
        self.finish(volume);
        self.round.lock().take();
    }

    pub(super) fn head(&self) -> u64 {
        self.head.load(SeqCst)
    }

    fn tail(&self) -> u64 {
        self.tail.load(SeqCst)
    }

    /// Whether it has had a round lately, going by the volume's count of `appended_bytes`.
    pub(super) fn is_in_use(&self, appended_bytes: u64) -> bool {
        let last = self.last_round_bytes.load(SeqCst);
        last > 0 && appended_bytes < last + IDLE_AFTER_BYTES
    }

    /// The share of it that is live, from 0 to 1.
    pub(super) fn fill(&self) -> f64 {
        let tail = self.tail();
        (self.head() - tail) as f64 / self.ring.sectors() as f64
    }

    /// While the live sectors are read back this does nothing, as acknowledgements may be waiting
    /// for its caller. The next write of the manifest then frees them.
    pub(super) fn free(&self, tail: u64) {
        if tail > self.tail()
            && let Some(_no_readers) = self.reading.try_lock()
        {
            self.tail.store(tail, SeqCst);
        }
    }

    /// Saves the entries of logs that have failed, as their segments may lack what was acknowledged.
    pub(super) fn save_entries(&self, logs: &[Arc<Partition>]) -> Result<()> {
        let _reading = self.reading.lock();
        let at_risk = |log: &Partition| {
            let state = log.state();
            let (meta, ends) = (state.meta(), state.ends());
            let is_at_risk = state.check_online().is_err()
                && !state.is_deleted()
                && meta.saved_entries.is_none()
                && ends.durable().offset() > ends.synced().offset();
            is_at_risk.then_some(meta.generation)
        };
        let mut contents = None;
        for log in logs {
            let Some(generation) = at_risk(log) else {
                continue;
            };
            let contents = match &mut contents {
                Some(contents) => contents,
                None => contents.insert(self.read_live(log.volume())?),
            };
            contents.damage.clone().map_or(Ok(()), Err)?;
            let entries = contents.entries.remove(&generation).unwrap_or_default();
            let saved = save(log.disk(), log.volume().root(), &entries)?;
            log.update(|state| {
                // A salvage may have finished meanwhile.
                if state.meta().generation == generation {
                    state.edit_meta().saved_entries = Some(saved);
                }
            });
        }
        Ok(())
    }

    fn read_live(&self, volume: &Volume) -> Result<Contents> {
        let (tail, head) = (self.tail(), Some(self.head()));
        read(volume.disk(), volume.root(), self.ring, tail, head)
    }
}

/// The entries of a log that is offline, saved or live, as far as they can be read.
pub(crate) fn entries_of(log: &Partition) -> Result<Vec<Entry>> {
    let (volume, journal) = (log.volume(), log.volume().journal());
    let _reading = journal.map(|journal| journal.reading.lock());
    let state = log.state();
    let (generation, saved) = (state.meta().generation, state.meta().saved_entries);
    drop(state);
    match (saved, journal) {
        (Some(crc), _) => match load_saved(volume.disk(), volume.root(), generation, crc) {
            Err(Error::Damaged(_)) => Ok(Vec::new()),
            loaded => loaded,
        },
        (None, Some(journal)) => {
            let mut contents = journal.read_live(volume)?;
            Ok(contents.entries.remove(&generation).unwrap_or_default())
        }
        (None, None) => Ok(Vec::new()),
    }
}
