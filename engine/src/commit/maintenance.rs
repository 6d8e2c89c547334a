//! The periodic pass over all logs, for the work that time alone makes due.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::log::{Edit, LogCore, Request, Shared, Shedding};
use crate::ticket::{self, Promise, Ticket};

/// The logs looked at in one step. One with nothing due costs a lock, and no I/O.
const LOOKS_MAX: usize = 1024;
/// The edits queued at one time, so that other requests do not wait behind a whole pass.
const EDITS_MAX: usize = 64;

#[derive(Default)]
pub(super) struct Maintenance {
    /// When the next pass starts unasked; `None` before the first step.
    due: Option<Duration>,
    /// When the last pass began, or else the first step was taken.
    began: Option<Duration>,
    pass: Option<Pass>,
}

struct Pass {
    /// The time since the pass before.
    elapsed: Duration,
    remaining: Vec<Arc<LogCore>>,
    compacted: Vec<Arc<LogCore>>,
    /// Upkeep itself answers these, so it needs no waking for them.
    edits: Vec<Ticket<()>>,
    /// The first failure. It stops no other log's turn.
    outcome: Result<()>,
    /// The callers of `Engine::maintain` who asked before the pass began.
    waiters: Vec<Promise<()>>,
}

impl Maintenance {
    pub fn due(&self) -> Option<Duration> {
        self.due
    }

    /// Takes the next step at the time `now`. Returns whether there was one.
    pub fn step(&mut self, shared: &Shared, now: Duration) -> bool {
        let Some(pass) = &mut self.pass else {
            return self.begin(shared, now);
        };
        pass.collect_answers();
        if !pass.edits.is_empty() {
            return false;
        }
        if shared.is_closing() {
            self.abandon(&Error::Closed);
        } else if !pass.remaining.is_empty() {
            pass.look_at_slice(shared);
        } else if let Some(pass) = self.pass.take() {
            pass.finish(shared);
        }
        true
    }

    /// Ends the pass under way, and tells its waiters why.
    pub fn abandon(&mut self, reason: &Error) {
        for waiter in self.pass.take().into_iter().flat_map(|pass| pass.waiters) {
            waiter.resolve(Err(reason.clone()));
        }
    }

    fn begin(&mut self, shared: &Shared, now: Duration) -> bool {
        let next = now.saturating_add(shared.settings.maintenance_interval);
        let is_due = *self.due.get_or_insert(next) <= now && now < next && !shared.is_closing();
        let began = self.began.get_or_insert(now);
        let waiters = shared.agenda.take_maintenance_waiters();
        if is_due || !waiters.is_empty() {
            self.due = Some(next);
            self.pass = Some(Pass {
                elapsed: now.saturating_sub(std::mem::replace(began, now.max(*began))),
                remaining: shared.all_logs(),
                compacted: Vec::new(),
                edits: Vec::new(),
                outcome: Ok(()),
                waiters,
            });
        }
        self.pass.is_some()
    }
}

impl Pass {
    fn look_at_slice(&mut self, shared: &Shared) {
        let now = shared.unix_millis();
        for _ in 0..LOOKS_MAX {
            let Some(log) = self.remaining.pop() else {
                break;
            };
            if log.state().may_compact() {
                self.compacted.push(Arc::clone(&log));
            }
            expire_aside_files(shared, &log, self.elapsed);
            if let Some(edit) = look_at(shared, &log, now) {
                let (reply, ticket) = ticket::pair();
                shared.request(Request::Edit { log, edit, reply });
                self.edits.push(ticket);
            }
            if self.edits.len() == EDITS_MAX {
                break;
            }
        }
    }

    fn collect_answers(&mut self) {
        self.edits.retain_mut(|edit| match edit.try_take() {
            None => true,
            Some(Ok(()) | Err(Error::Deleted { .. })) => false,
            Some(Err(error)) => {
                tracing::warn!(%error, "a log was not maintained");
                self.outcome = self.outcome.clone().and(Err(error));
                false
            }
        });
    }

    /// Every log has had its turn. Compaction follows, and takes the waiters with it.
    fn finish(self, shared: &Shared) {
        (shared.agenda.compactions).place(self.compacted, self.waiters, &self.outcome);
    }
}

/// An offline log keeps its files, which whoever repairs it may want.
fn expire_aside_files(shared: &Shared, log: &Arc<LogCore>, elapsed: Duration) {
    if log.state().record.aside.files.is_empty() {
        return;
    }
    let expired = log.change(shared, |state| {
        state.check_online().ok()?;
        let (age_max, aside) = (state.aside_age_max(), &mut state.record.aside);
        let (has_aged, expired) = (aside.grow_older(elapsed), aside.take_expired(age_max));
        state.changed |= has_aged || !expired.is_empty();
        Some(expired)
    });
    for path in expired.iter().flatten().map(|name| log.dir.join(name)) {
        shared.disk.expendable().forget(&path);
        let file = path.display();
        // One that stays, or that a crash brings back, is found again by the next opening.
        match shared.disk.remove_file(&path) {
            Ok(()) => tracing::info!(log = %log.name, %file, "records kept aside have expired"),
            Err(error) => tracing::warn!(log = %log.name, %error, "an aside file stays"),
        }
    }
}

/// Does what is due for one log in memory, at the time of day `now`. Returns the edit that it
/// needs, if any.
fn look_at(shared: &Shared, log: &Arc<LogCore>, now: i64) -> Option<Edit> {
    log.change(shared, |state| {
        state.check_online().ok()?;
        if state.may_shed(Shedding::Compaction) {
            state.expire_producers(now);
        }
        state.changed |= state.record.date_segments(now);
        let record = &state.record;
        match state.expired_end(now, record.high_watermark) {
            Some(_) => Some(Edit::Retain),
            None => record.is_roll_due(now).then_some(Edit::Roll),
        }
    })
}
