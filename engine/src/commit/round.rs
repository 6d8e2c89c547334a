//! Group commit: the small appends of all logs share one journal write.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::disk::Route;
use crate::ids::Offset;
use crate::journal::{ENTRY_HEADER_BYTES, Place, Writer};
use crate::log::{LogCore, Shared, runs};

/// One log's part in a round.
struct Member {
    log: Arc<LogCore>,
    generation: u64,
    end: Offset,
}

/// How far the current round has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It has no members yet.
    Empty,
    Gathered,
    /// It is durable, and not yet acknowledged.
    Written,
}

/// What became of a log that was offered to the round.
enum Offer {
    Taken,
    NothingToCommit,
    TooLarge,
    NoRoom,
}

pub(crate) struct Committer {
    journal: Writer,
    /// The logs in the current round.
    members: Vec<Member>,
    stage: Stage,
}

impl Committer {
    pub fn new(journal: Writer) -> Self {
        Self {
            journal,
            members: Vec::new(),
            stage: Stage::Empty,
        }
    }

    /// Gathers, writes and acknowledges one round. Returns whether there was one.
    ///
    /// The next round waits for the acknowledgements. Started earlier, it would split blocking
    /// writers into two groups that wait for each other's writes.
    pub fn run_round(&mut self, shared: &Shared, route: Route) -> bool {
        let _opens_at_the_end = shared.agenda.next_gate.take();
        if self.stage == Stage::Empty {
            self.gather(shared);
        }
        if self.stage == Stage::Gathered {
            self.write(shared, route);
        }
        let is_written = self.stage == Stage::Written;
        if is_written {
            self.acknowledge(shared);
        }
        is_written
    }

    /// Gathers, writes or acknowledges a round, for a simulator to interleave with other work.
    /// Returns whether there was anything to do.
    #[cfg(feature = "sim")]
    pub fn step(&mut self, shared: &Shared) -> bool {
        shared.agenda.next_gate.take();
        match self.stage {
            Stage::Empty => return self.gather(shared),
            Stage::Gathered => self.write(shared, Route::Ring),
            Stage::Written => self.acknowledge(shared),
        }
        true
    }

    /// A round is whatever arrived during the last one. Returns whether any log was waiting.
    fn gather(&mut self, shared: &Shared) -> bool {
        let mut waiting = std::mem::take(&mut *shared.agenda.journal.lock());
        let offered = !waiting.is_empty();
        while let Some(log) = waiting.pop_front() {
            match self.offer(shared, &log) {
                Offer::Taken => self.stage = Stage::Gathered,
                Offer::NothingToCommit => log.change(shared, |state| state.committing = false),
                Offer::NoRoom if !self.members.is_empty() => {
                    let mut queue = shared.agenda.journal.lock();
                    waiting.push_front(log);
                    waiting.append(&mut queue);
                    *queue = waiting;
                    break;
                }
                // A full journal slows appends down, but never stops them.
                Offer::TooLarge | Offer::NoRoom => log.go_direct(shared),
            }
        }
        offered
    }

    fn offer(&mut self, shared: &Shared, log: &Arc<LogCore>) -> Offer {
        let mut state = log.state();
        let (generation, durable_end) = (state.record.generation, state.durable_end);
        let (end, bytes) = (state.record.outline.end, state.usage.queued);
        if bytes == 0 {
            return Offer::NothingToCommit;
        }
        if (shared.settings).syncs_directly(bytes, shared.budget.total().backlog) {
            return Offer::TooLarge;
        }
        let batches = state.tail.slice_after(durable_end);
        let room = self.journal.room(shared.journal_tail.load(SeqCst));
        if bytes + runs(batches).count() * ENTRY_HEADER_BYTES > room {
            return Offer::NoRoom;
        }
        for run in runs(batches) {
            let (segment, position) = (run[0].end.segment, run[0].position());
            let len = run[run.len() - 1].end.position - position;
            let place = Place {
                log: log.id,
                generation,
                segment,
                position,
            };
            self.journal.begin_entry(place, len as usize);
            run.iter()
                .flat_map(|batch| batch.pieces())
                .for_each(|piece| self.journal.put(piece));
        }
        shared.counters.journalled_appends.add(batches.len());
        self.members.push(Member {
            log: Arc::clone(log),
            generation,
            end,
        });
        Offer::Taken
    }

    fn write(&mut self, shared: &Shared, route: Route) {
        if shared.stopped().is_some() {
            return self.abandon();
        }
        if let Err(error) = self.journal.write_round(route) {
            shared.stop(error);
            return self.abandon();
        }
        self.stage = Stage::Written;
        shared.counters.journal_writes.add(1);
        let before = shared.journal_head.swap(self.journal.head(), SeqCst);
        let tail = shared.journal_tail.load(SeqCst);
        let ring = self.journal.ring();
        if !ring.is_half_full(tail..before) && ring.is_half_full(tail..self.journal.head()) {
            shared.agenda.upkeep.ring();
        }
    }

    fn acknowledge(&mut self, shared: &Shared) {
        for member in self.members.drain(..) {
            member.log.change(shared, |state| {
                state.committing = false;
                // After a cut, the same offsets may name other records.
                if state.record.generation == member.generation {
                    state.credit(member.end);
                }
            });
        }
        self.stage = Stage::Empty;
    }

    /// The engine has stopped, which fails the members' tickets.
    fn abandon(&mut self) {
        self.members.clear();
        self.stage = Stage::Empty;
    }
}
