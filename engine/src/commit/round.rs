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

/// A round that is durable, and not yet acknowledged.
#[must_use]
struct Receipt {
    members: Vec<Member>,
}

impl Receipt {
    fn acknowledge(self, shared: &Shared) {
        for Member {
            log,
            generation,
            end,
        } in self.members
        {
            log.change(shared, |state| {
                state.committing = false;
                // After a cut, the same offsets may name other records.
                if state.record.generation == generation {
                    state.credit(end);
                }
            });
        }
    }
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
    /// The logs in the round that is being gathered.
    members: Vec<Member>,
    /// A round that [`step`](Self::step) has written and not yet acknowledged.
    #[cfg(feature = "sim")]
    written: Option<Receipt>,
}

impl Committer {
    pub fn new(journal: Writer) -> Self {
        Self {
            journal,
            members: Vec::new(),
            #[cfg(feature = "sim")]
            written: None,
        }
    }

    /// Gathers, writes and acknowledges one round. Returns whether there was one.
    ///
    /// The next round waits for the acknowledgements. Started earlier, it would split blocking
    /// writers into two groups that wait for each other's writes.
    pub fn run_round(&mut self, shared: &Shared, route: Route) -> bool {
        if self.members.is_empty() {
            self.gather(shared);
        }
        let receipt = self.write(shared, route);
        receipt.map(|receipt| receipt.acknowledge(shared)).is_some()
    }

    /// Gathers, writes or acknowledges a round, for a simulator to interleave with other work.
    /// Returns whether there was anything to do.
    #[cfg(feature = "sim")]
    pub fn step(&mut self, shared: &Shared) -> bool {
        match self.written.take() {
            Some(receipt) => receipt.acknowledge(shared),
            None if self.members.is_empty() => return self.gather(shared),
            None => self.written = self.write(shared, Route::Ring),
        }
        true
    }

    /// A round is whatever arrived during the last one. Returns whether any log was waiting.
    fn gather(&mut self, shared: &Shared) -> bool {
        let mut waiting = std::mem::take(&mut *shared.agenda.journal.lock());
        let offered = !waiting.is_empty();
        while let Some(log) = waiting.pop_front() {
            match self.offer(shared, &log) {
                Offer::Taken => {}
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
        if bytes >= shared.settings.direct_sync_bytes {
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

    fn write(&mut self, shared: &Shared, route: Route) -> Option<Receipt> {
        let members = std::mem::take(&mut self.members);
        if members.is_empty() || shared.stopped().is_some() {
            return None;
        }
        if let Err(error) = self.journal.write_round(route) {
            shared.stop(error);
            return None;
        }
        shared.counters.journal_writes.add(1);
        let before = shared.journal_head.swap(self.journal.head(), SeqCst);
        let tail = shared.journal_tail.load(SeqCst);
        let ring = self.journal.ring();
        if !ring.is_half_full(tail..before) && ring.is_half_full(tail..self.journal.head()) {
            shared.agenda.upkeep.ring();
        }
        Some(Receipt { members })
    }
}
