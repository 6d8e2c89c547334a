//! Holds reads and searches against what was written, and learns what compaction has removed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use strandline_engine::{Isolation, Offset, Records, StoredBatch, TimedOffset};

use super::shedding::{Entry, Fate};
use super::{Expected, Search, Seen};
use crate::campaign::{Trace, Violation, require};
use crate::crash::batches::{RECORDS_MAX, Role};

impl Expected {
    /// Checks every answer that is not an error.
    pub fn check_served(&mut self, seen: &Seen, trace: &mut Trace) -> Result<(), Violation> {
        // What a read lacks can forbid what an earlier one had, so those are gone through twice.
        for round in 0..=usize::from(self.compactable_to > self.start) {
            for read in &seen.reads {
                let Ok(records) = &read.answer else { continue };
                self.check_read(read.from, seen.limit(read.isolation), records, trace)?;
                if round == 0 && read.isolation == Some(Isolation::ReadCommitted) {
                    self.check_aborted(records)?;
                    trace.case("aborted_range", records.aborted().len() as u64);
                }
            }
        }
        for search in &seen.searches {
            let Ok(found) = search.answer else { continue };
            self.check_search(search, found, seen.limit(Some(search.isolation)))?;
            trace.case("found_by_time", found.is_some().into());
        }
        if seen.is_whole {
            self.check_clean(seen.compacted_to)?;
        }
        Ok(())
    }

    /// A read from `from` must serve the next batches that end by `limit`, and at least one.
    fn check_read(
        &mut self,
        from: Offset,
        limit: Offset,
        read: &Records,
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        let mut next = self.batches.partition_point(|batch| batch.end <= from);
        require!(
            !read.is_empty() || self.batches.get(next).is_none_or(|due| due.end > limit),
            "lost_record",
            "a read from {from} gave nothing below {limit}"
        );
        let mut previous_end = None;
        for served in read.batches() {
            let served = served.map_err(|error| Violation::new("wrong_data", error.to_string()))?;
            let (base, end) = (served.header().base_offset(), served.header().end_offset());
            let may_differ = end <= self.compactable_to && served.verify().is_ok();
            let is_right = if may_differ && served.header().is_filler() {
                trace.case("filler", 1);
                while self.batches.get(next).is_some_and(|due| due.end <= end) {
                    self.note_present(next, [false; RECORDS_MAX], trace)?;
                    next += 1;
                }
                self.batches.get(next).is_none_or(|due| due.base >= end)
            } else {
                let present = self.batches.get(next).and_then(|due| match may_differ {
                    true => due.find_in(&served),
                    false => (due.bytes == served.bytes()).then_some([true; RECORDS_MAX]),
                });
                present.map_or(Ok(()), |present| self.note_present(next, present, trace))?;
                next += usize::from(present.is_some());
                present.is_some()
            };
            require!(
                is_right && from < end && end <= limit && previous_end.replace(end) <= Some(base),
                "wrong_data",
                "a read from {from} below {limit} gave {:?}, where {:?} belongs",
                served.header(),
                self.batches.get(next).map(|due| due.to_string())
            );
        }
        let resumes = read.next_offset();
        require!(
            self.batches.partition_point(|batch| batch.end <= resumes) == next,
            "wrong_data",
            "a read from {from} says to go on from {resumes}, which skips or repeats a batch"
        );
        Ok(())
    }

    fn note_present(
        &mut self,
        index: usize,
        present: [bool; RECORDS_MAX],
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        for (record, &is_present) in present[..self.batches[index].records.len()]
            .iter()
            .enumerate()
        {
            let entry = &self.batches[index];
            let (offset, fate) = (entry.offset_of(record), entry.fates[record]);
            require!(
                !is_present || fate != Fate::Gone,
                "undead_record",
                "offset {offset} is served, though it or what cancels it had been compacted away"
            );
            require!(
                is_present || fate != Fate::Kept,
                "lost_record",
                "offset {offset} was compacted away, from {}",
                **entry
            );
            if is_present || fate == Fate::Gone {
                continue;
            }
            let kind = match fate {
                Fate::Aborted => "aborted_compacted",
                _ if entry.is_marker() => "marker_compacted",
                _ if entry.records[record].value.is_none() => "tombstone_compacted",
                _ => "value_compacted",
            };
            trace.case(kind, 1);
            if fate == Fate::Obsolete {
                self.forbid_cancelled(index, record);
            }
            self.batches[index].fates[record] = Fate::Gone;
        }
        Ok(())
    }

    /// Without a record, the older ones of its key would count again; without a marker, those of
    /// its transaction would be undecided.
    fn forbid_cancelled(&mut self, index: usize, record: usize) {
        let gone = self.batches[index].clone();
        let (offset, key) = (gone.offset_of(record), gone.records[record].key);
        let marked = gone.sender.filter(|own| own.is_marker()).map(|own| own.id);
        let begun = marked.and_then(|id| self.ledger.beginning(id, offset));
        for entry in &mut self.batches[..=index] {
            let sender = entry.sender.filter(|own| own.is_transactional());
            let is_marked = begun.is_some_and(|first| first <= entry.base)
                && sender.map(|own| own.id) == marked;
            for older in 0..entry.records.len() {
                let is_cancelled = is_marked || key.is_some() && entry.records[older].key == key;
                if is_cancelled && (self.start..offset).contains(&entry.offset_of(older)) {
                    entry.fates[older] = Fate::Gone;
                }
            }
        }
    }

    /// Below `end`, no key may have two records. The whole log has just been read.
    fn check_clean(&self, end: Offset) -> Result<(), Violation> {
        let mut keys = BTreeSet::new();
        for entry in self.batches.iter().take_while(|entry| entry.base < end) {
            for (record, content) in entry.records.iter().enumerate() {
                let offset = entry.offset_of(record);
                let counts =
                    (self.start..end).contains(&offset) && entry.fates[record] != Fate::Gone;
                require!(
                    !counts || content.key.is_none_or(|key| keys.insert(key)),
                    "not_compacted",
                    "it is compacted to {end}, but the key at {offset} has an older record"
                );
            }
        }
        Ok(())
    }

    /// A committed read must list the transaction of each aborted record, and no other kind.
    fn check_aborted(&self, read: &Records) -> Result<(), Violation> {
        for listed in read.aborted() {
            let decision = self
                .ledger
                .decision(listed.producer_id, listed.first_offset);
            require!(
                decision.is_some_and(|end| !end.commits && end.marker == listed.marker_offset),
                "wrong_aborts",
                "a read lists {listed:?}, which ended with {decision:?}"
            );
        }
        for batch in read.batches().flatten() {
            let (header, base) = (batch.header(), batch.header().base_offset());
            let has_data = !header.is_control() && header.record_count() > 0;
            let Some(id) = (header.producer_id()).filter(|_| has_data && header.is_transactional())
            else {
                continue;
            };
            let is_listed = read.aborted().iter().any(|own| {
                own.producer_id == id && (own.first_offset..own.marker_offset).contains(&base)
            });
            let decision = self.ledger.decision(id, base);
            require!(
                decision.is_some_and(|end| end.commits != is_listed),
                "wrong_aborts",
                "a read lists {:?}, and the batch at {base} ended with {decision:?}",
                read.aborted()
            );
        }
        Ok(())
    }

    /// The answer must be a record that may be there, with no better one that has to be.
    fn check_search(
        &self,
        search: &Search,
        found: Option<TimedOffset>,
        limit: Offset,
    ) -> Result<(), Violation> {
        let rank = |offset, timestamp: i64| match search.millis {
            Some(millis) => (timestamp >= millis).then_some((0, Reverse(offset))),
            None => Some((timestamp, Reverse(offset))),
        };
        let found_rank = found.and_then(|found| rank(found.offset, found.timestamp));
        let mut is_genuine = found.is_none();
        for entry in self.batches.iter().take_while(|entry| entry.end <= limit) {
            for record in 0..entry.records.len() {
                let (offset, fate) = (entry.offset_of(record), entry.fates[record]);
                let timestamp = entry.timestamp_of(record);
                let timestamp = timestamp.filter(|_| offset >= self.start && fate != Fate::Gone);
                let own_rank = timestamp.and_then(|timestamp| rank(offset, timestamp));
                require!(
                    own_rank <= found_rank || fate != Fate::Kept,
                    "wrong_time",
                    "{search:?} passes over offset {offset}, dated {timestamp:?}"
                );
                let own = (offset, own_rank.and(timestamp), Some(entry.epoch));
                is_genuine |=
                    found.map(|it| (it.offset, Some(it.timestamp), it.epoch)) == Some(own);
            }
        }
        require!(
            is_genuine,
            "wrong_time",
            "{search:?} is no such record below {limit}"
        );
        Ok(())
    }
}

impl Entry {
    /// Which of its records `served` holds; `None` if that is not what is left of this batch.
    fn find_in(&self, served: &StoredBatch) -> Option<[bool; RECORDS_MAX]> {
        // The offset, the epoch, the last offset's delta and the producer.
        let stays =
            [0..8, 12..16, 23..27, 43..57].map(|at| served.bytes()[at.clone()] == self.bytes[at]);
        let header = served.header();
        let is_transactional = self
            .sender
            .is_some_and(|own| own.is_transactional() || own.is_marker());
        let kind = (
            header.is_control(),
            header.is_transactional(),
            header.is_log_append_time(),
        );
        if stays.contains(&false)
            || kind
                != (
                    self.is_marker(),
                    is_transactional,
                    self.append_time.is_some(),
                )
        {
            return None;
        }
        let mut present = [false; RECORDS_MAX];
        for record in served.records() {
            let record = record.ok()?;
            let index = record.offset().get().checked_sub(self.base.get())? as usize;
            let content = self.records.get(index)?;
            let is_same = match self.sender.map(|sender| sender.role) {
                Some(Role::Marker {
                    commits,
                    coordinator,
                }) => {
                    let marker = served.marker()?;
                    (marker.is_commit(), marker.coordinator_epoch()) == (commits, coordinator)
                }
                _ => {
                    record.key().map(|key| &key[..])
                        == content.key.as_ref().map(std::slice::from_ref)
                        && record.value().map(|value| &value[..]) == content.value.as_deref()
                }
            };
            if !is_same
                || record.timestamp() != self.timestamp_of(index)
                || present[index..].contains(&true)
            {
                return None;
            }
            present[index] = true;
        }
        Some(present)
    }
}
