//! What consumers and followers read and search.

use strandline_engine::Log;

use super::Halt;
use super::oracle::{Read, Search, Seen};
use super::run::Run;
use crate::campaign::pick;

const HANDLES_MAX: usize = 8;

impl Run<'_, '_> {
    pub(super) fn read(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let (from, mut seen) = (self.draw_offset(slot, log), Seen::outline(log));
        let max_bytes = pick(&mut self.host.rng, &[0, 300, 5000, usize::MAX]);
        let isolation = pick(&mut self.host.rng, &Read::ISOLATIONS);
        let read = Read::ask(log, from, max_bytes, isolation);
        let next = read.answer.as_ref().map(|records| records.next_offset());
        self.host
            .tell(|| format!("log-{slot}: read from {from} at {isolation:?}: {next:?}"));
        if let Ok(records) = &read.answer {
            self.host.trace.observe(records.next_offset());
            if !records.is_empty() && self.held.len() < HANDLES_MAX {
                self.host.trace.case("handle_held", 1);
                self.held.push((records.clone(), records.bytes().to_vec()));
            }
        }
        seen.reads.push(read);
        self.check_seen(slot, &seen)
    }

    pub(super) fn search(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let (now, mut seen) = (self.host.now(), Seen::outline(log));
        let known = self.host.oracle.slots[slot].running(seen.bounds);
        let batch = known
            .ok()
            .and_then(|log| self.host.rng.choice(log.batches()));
        let near = batch.and_then(|batch| batch.timestamp_of(0));
        let search = Search::ask(log, &mut self.host.rng, near.unwrap_or(now));
        self.host.tell(|| format!("log-{slot}: {search:?}"));
        seen.searches.push(search);
        self.check_seen(slot, &seen)
    }

    /// Reads the whole log, which shows what compaction has left of it.
    pub(super) fn scan(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let seen = Seen::whole(log, &mut self.host.rng);
        self.host
            .tell(|| format!("log-{slot}: read all of {:?}", seen.bounds));
        self.check_seen(slot, &seen)
    }

    fn check_seen(&mut self, slot: usize, seen: &Seen) -> Result<(), Halt> {
        seen.errors()
            .try_for_each(|error| self.check_error(error))?;
        if seen.health.offline.is_none() && !self.host.oracle.slots[slot].is_being_salvaged() {
            let expected = self.host.oracle.slots[slot].running(seen.bounds)?;
            expected.check_served(seen, self.host.trace)?;
        }
        self.after_call()
    }
}
