//! Takes turns among direct syncs, requests, checkpoints and maintenance.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::flush::Flush;
use super::maintenance::Maintenance;
use super::publish::Publisher;
use super::requests;
use crate::error::{Error, Result};
use crate::log::{LogCore, Request, Shared};
use crate::state::StateFile;

/// The logs in one flush. More would hold up the other kinds of work for longer.
const WIDTH: usize = 64;
/// How long to wait when the process is out of descriptors, or the journal cannot be freed.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// What a flush is for.
enum Purpose {
    Direct,
    Requests(Vec<Request>),
    Checkpoint,
    /// Kafka's checkpoints, which need no flush.
    Publish,
}

/// What to do next, and the logs to flush first.
type Work = (Purpose, Vec<Arc<LogCore>>);
type Turn = fn(&mut Upkeep, &Shared, Duration) -> Option<Work>;

const TURNS: [Turn; 3] = [
    Upkeep::direct_turn,
    Upkeep::requests_turn,
    Upkeep::background_turn,
];

struct Job {
    purpose: Purpose,
    flush: Flush,
    is_synced: bool,
}

pub(crate) struct Upkeep {
    state_file: StateFile,
    job: Option<Job>,
    checkpoint: Option<Checkpoint>,
    /// Which kind of work is asked first for the next job.
    turn: usize,
    /// When a change was first seen that no checkpoint has taken.
    changed_since: Option<Duration>,
    paused_until: Duration,
    no_checkpoint_until: Duration,
    publisher: Publisher,
    maintenance: Maintenance,
}

impl Upkeep {
    pub fn new(state_file: StateFile) -> Self {
        Self {
            state_file,
            job: None,
            checkpoint: None,
            turn: 0,
            changed_since: None,
            paused_until: Duration::ZERO,
            no_checkpoint_until: Duration::ZERO,
            publisher: Publisher::default(),
            maintenance: Maintenance::default(),
        }
    }

    /// Takes the next step at the time `now`. Returns whether there was one.
    pub fn step(&mut self, shared: &Shared, now: Duration) -> bool {
        if shared.stopped().is_some() {
            self.abandon(shared);
            return false;
        }
        match self.job.take() {
            None if now < self.paused_until => return false,
            None => {
                let has_maintained = self.maintenance.step(shared, now);
                self.job = self.next_job(shared, now);
                return has_maintained || self.job.is_some();
            }
            Some(mut job) if !job.is_synced => {
                job.flush.sync(shared);
                self.job = Some(Job {
                    is_synced: true,
                    ..job
                });
            }
            Some(job) => {
                if let Err(error) = self.finish(shared, job, now) {
                    shared.stop(error);
                }
            }
        }
        true
    }

    /// Carries out a request that needs no flush at once, between two steps. A simulated engine
    /// has no thread that a blocking call could wait for.
    #[cfg(feature = "sim")]
    pub fn carry_out_now(&mut self, shared: &Shared, request: Request) {
        match shared.stopped() {
            Some(reason) => shared.refuse(request, reason.clone()),
            // A failure has stopped the engine, and is in the answer.
            None => drop(requests::carry_out(
                shared,
                &mut self.state_file,
                vec![request],
                &[],
            )),
        }
    }

    /// Refuses the requests in hand, as the engine has stopped.
    pub fn abandon(&mut self, shared: &Shared) {
        let reason = shared.stopped().unwrap_or(&Error::Closed);
        self.maintenance.abandon(reason);
        if let Some(Job {
            purpose: Purpose::Requests(requests),
            ..
        }) = self.job.take()
        {
            requests
                .into_iter()
                .for_each(|request| shared.refuse(request, reason.clone()));
        }
    }

    /// When, with no new work, there is next a step to take.
    pub fn next_deadline(&self, shared: &Shared, now: Duration) -> Option<Duration> {
        let interval = shared.settings.checkpoint_interval;
        let checkpoint = self
            .changed_since
            .map(|since| since.saturating_add(interval));
        let deadlines = [self.paused_until, self.no_checkpoint_until]
            .into_iter()
            .chain(checkpoint)
            .chain(self.publisher.due())
            .chain(self.maintenance.due());
        deadlines.filter(|&deadline| deadline > now).min()
    }

    /// Finishes what is queued, checkpoints every log, and records a clean stop. The committer
    /// has nothing left to do, and no new work is accepted.
    pub fn close(&mut self, shared: &Shared) -> Result<()> {
        self.no_checkpoint_until = Duration::MAX;
        self.run_until_idle(shared)?;
        self.checkpoint = Some(Checkpoint::begin(shared));
        self.run_until_idle(shared)?;
        // A log that failed in this run has bytes past its mark that only recovery can judge.
        for log in shared.all_logs() {
            let state = log.state();
            let is_half_cut = state.record.cutting && state.record.saved_entries.is_none();
            if state.synced != state.record.end() || is_half_cut {
                return state.check_online();
            }
        }
        shared
            .all_logs()
            .iter()
            .for_each(|log| log.release_reservation(shared, &mut log.writer.lock()));
        self.state_file.engine.running = None;
        self.state_file.commit()
    }

    fn run_until_idle(&mut self, shared: &Shared) -> Result<()> {
        let now = self.paused_until;
        while self.step(shared, now) {}
        shared.stopped().cloned().map_or(Ok(()), Err)
    }

    fn next_job(&mut self, shared: &Shared, now: Duration) -> Option<Job> {
        if self.checkpoint.is_none() && self.is_checkpoint_due(shared, now) {
            (self.checkpoint, self.changed_since) = (Some(Checkpoint::begin(shared)), None);
        }
        let (purpose, logs) = TURNS.iter().find_map(|_| {
            self.turn = (self.turn + 1) % TURNS.len();
            TURNS[self.turn](self, shared, now)
        })?;
        Some(Job {
            purpose,
            flush: Flush::begin(shared, logs),
            is_synced: false,
        })
    }

    fn direct_turn(&mut self, shared: &Shared, _now: Duration) -> Option<Work> {
        let mut direct = shared.agenda.direct.lock();
        let count = direct.len().min(WIDTH);
        (count > 0).then(|| (Purpose::Direct, direct.drain(..count).collect()))
    }

    fn requests_turn(&mut self, shared: &Shared, _now: Duration) -> Option<Work> {
        let taken = shared.agenda.take_requests(WIDTH);
        (!taken.is_empty()).then(|| {
            let requests = requests::prepare(shared, taken);
            let logs = requests::logs_to_flush(&requests);
            (Purpose::Requests(requests), logs)
        })
    }

    fn background_turn(&mut self, shared: &Shared, now: Duration) -> Option<Work> {
        match &mut self.checkpoint {
            Some(checkpoint) => Some((Purpose::Checkpoint, checkpoint.next_slice(WIDTH))),
            None => self
                .publisher
                .is_due(shared, now)
                .then(|| (Purpose::Publish, Vec::new())),
        }
    }

    fn is_checkpoint_due(&mut self, shared: &Shared, now: Duration) -> bool {
        if !shared.agenda.changed.lock().is_empty() {
            self.changed_since.get_or_insert(now);
        }
        let engine = &self.state_file.engine;
        let live = engine.journal_tail..shared.journal_head.load(SeqCst);
        let is_journal_half_full = !live.is_empty() && engine.ring().is_half_full(live);
        let interval = shared.settings.checkpoint_interval;
        let has_grown =
            shared.counters.appended_bytes.get() > shared.checkpoint_at_bytes.load(Relaxed);
        // An append is counted before its log is listed as changed, so the count alone is early.
        let is_due = is_journal_half_full
            || self
                .changed_since
                .is_some_and(|since| has_grown || now.saturating_sub(since) >= interval);
        is_due && now >= self.no_checkpoint_until
    }

    fn finish(&mut self, shared: &Shared, job: Job, now: Duration) -> Result<()> {
        let flushed = match job.flush.finish(shared, &mut self.state_file) {
            Ok(flushed) => flushed,
            Err(error) => {
                // The next step answers its requests.
                self.job = Some(Job {
                    flush: Flush::begin(shared, []),
                    ..job
                });
                return Err(error);
            }
        };
        let mut errors = flushed
            .iter()
            // An offline log only repeats why it failed, and no wait will help it.
            .filter(|(log, _)| log.state().offline.is_none())
            .filter_map(|(_, result)| result.as_ref().err());
        let postponed = errors.find(|error| error.is_out_of_descriptors()).cloned();
        match job.purpose {
            Purpose::Direct => {
                shared.counters.direct_syncs.add(flushed.len());
                for (log, _) in flushed {
                    log.change(shared, |state| state.committing = false);
                }
            }
            Purpose::Requests(requests) => {
                return requests::carry_out(shared, &mut self.state_file, requests, &flushed);
            }
            Purpose::Publish => self.publisher.publish_slice(shared),
            Purpose::Checkpoint => {
                if let Some(checkpoint) = &mut self.checkpoint {
                    checkpoint.absorb(shared, flushed);
                }
                if let Some(checkpoint) = self
                    .checkpoint
                    .take_if(|checkpoint| checkpoint.is_flushed())
                {
                    self.finish_checkpoint(shared, checkpoint, now)?;
                }
            }
        }
        self.pause_after(shared, postponed, now)
    }

    fn finish_checkpoint(
        &mut self,
        shared: &Shared,
        checkpoint: Checkpoint,
        now: Duration,
    ) -> Result<()> {
        self.publisher.note(shared, checkpoint.logs(), now);
        if !checkpoint.finish(shared, &mut self.state_file)? {
            self.no_checkpoint_until = self.no_checkpoint_until.max(now + 10 * RETRY_DELAY);
        }
        Ok(())
    }

    fn pause_after(
        &mut self,
        shared: &Shared,
        postponed: Option<Error>,
        now: Duration,
    ) -> Result<()> {
        match postponed {
            Some(error) if shared.is_closing() => return Err(error),
            Some(_) => self.paused_until = now + RETRY_DELAY,
            None => {}
        }
        Ok(())
    }
}
