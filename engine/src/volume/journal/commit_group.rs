//! One round of group commit: gather, write, acknowledge.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::{Journal, Writer};
use crate::format::journal::ENTRY_HEADER_BYTES;
use crate::log::{LogEnd, LogState};
use crate::volume::{Partition, Volume};

pub(super) struct CommitGroup {
    writer: Writer,
    /// Its logs, each with the end of its entries.
    members: Vec<(Arc<Partition>, LogEnd)>,
    is_written: bool,
}

/// What became of a log that was offered to the round.
enum Offer {
    Taken(LogEnd),
    Left,
    NoRoom,
}

impl CommitGroup {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            members: Vec::new(),
            is_written: false,
        }
    }

    pub fn run(&mut self, volume: &Volume, journal: &Journal) {
        if self.members.is_empty() {
            self.gather(volume, journal);
        }
        if !self.members.is_empty() && !self.is_written {
            self.write(volume, journal);
        }
        self.acknowledge();
    }

    /// Takes the next of those three steps. Returns whether there was one.
    #[cfg(feature = "sim")]
    pub fn step(&mut self, volume: &Volume, journal: &Journal) -> bool {
        match (self.members.is_empty(), self.is_written) {
            (true, _) => return self.gather(volume, journal),
            (false, false) => self.write(volume, journal),
            (false, true) => self.acknowledge(),
        }
        true
    }

    /// Returns whether any log was waiting.
    fn gather(&mut self, volume: &Volume, journal: &Journal) -> bool {
        let (mut waiting, mut batches) = (journal.take_logs(), 0);
        let was_any = !waiting.is_empty();
        while let Some(log) = waiting.pop_front() {
            let offer = log.update(|state| {
                let (offer, from) = (self.offer(volume, journal, state), state.ends().durable());
                if let Offer::Taken(end) = &offer {
                    batches += end.batches - from.batches;
                }
                offer
            });
            match offer {
                Offer::Taken(end) => self.members.push((log, end)),
                Offer::Left => {}
                Offer::NoRoom => {
                    waiting.push_front(log);
                    journal.put_back(waiting);
                    break;
                }
            }
        }
        volume.counters.journalled_appends.add(batches as usize);
        was_any
    }

    fn offer(&mut self, volume: &Volume, journal: &Journal, state: &mut LogState) -> Offer {
        let Some(entries) = state.next_entries(volume.load()) else {
            return Offer::Left;
        };
        let sizes = (entries.clone()).map(|(_, bytes)| ENTRY_HEADER_BYTES + bytes.len());
        if sizes.sum::<usize>() <= self.writer.room(journal.tail()) {
            entries.for_each(|(place, bytes)| self.writer.add_entry(place, bytes));
            return Offer::Taken(state.handle_gathered());
        }
        drop(entries);
        if !self.members.is_empty() {
            return Offer::NoRoom;
        }
        state.handle_journal_full();
        Offer::Left
    }

    /// If the volume has failed, or fails here, that has answered the members' appends.
    fn write(&mut self, volume: &Volume, journal: &Journal) {
        let began = (!volume.io().is_simulated()).then(Instant::now);
        let written = match volume.failure() {
            Some(reason) => Err(reason.clone()),
            None => self.writer.write_round(),
        };
        let bytes = match written {
            Ok(bytes) => bytes,
            Err(error) => {
                self.members.clear();
                return volume.fail(error);
            }
        };
        self.is_written = true;
        volume.counters.journal_writes.add(1);
        began.inspect(|began| volume.costs.note_round(bytes, began.elapsed()));

        let before = journal.fill();
        journal.head.store(self.writer.head(), SeqCst);
        (journal.last_round_bytes).store(volume.counters.appended_bytes.get(), SeqCst);
        if before < 0.5 && journal.fill() >= 0.5 {
            volume.checkpoints.note_journal_half_full();
        }
    }

    fn acknowledge(&mut self) {
        self.is_written = false;
        for (log, end) in self.members.drain(..) {
            log.update(|state| state.handle_journalled(&end));
        }
    }
}
