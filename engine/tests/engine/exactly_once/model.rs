//! A log as a list of all its batches, deleted ones too. Every answer is worked out from scratch.

use strandline_engine::{Batch, Marker};

use super::rig::{self, Seen};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Data {
        sequence: i32,
        records: u32,
        transactional: bool,
    },
    Marker {
        commits: bool,
        coordinator: i32,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub base: u64,
    pub id: i64,
    pub epoch: i16,
    pub kind: Kind,
}

impl Entry {
    pub fn end(&self) -> u64 {
        match self.kind {
            Kind::Data { records, .. } => self.base + u64::from(records),
            _ => self.base + 1,
        }
    }

    pub fn batch(&self) -> Batch {
        let Self { id, epoch, .. } = *self;
        match self.kind {
            Kind::Plain => rig::plain(),
            Kind::Data {
                sequence,
                records,
                transactional,
            } => rig::data(id, epoch, sequence, records, transactional),
            Kind::Marker {
                commits,
                coordinator,
            } => Batch::marker(match commits {
                true => Marker::commit(id, epoch, coordinator),
                false => Marker::abort(id, epoch, coordinator),
            }),
        }
    }

    /// Its first sequence number, and the one after its last.
    fn sequences(&self) -> Option<(i32, i32)> {
        match self.kind {
            Kind::Data {
                sequence, records, ..
            } => Some((sequence, sequence + records as i32)),
            _ => None,
        }
    }

    fn is_transactional(&self) -> bool {
        matches!(self.kind, Kind::Data { transactional, .. } if transactional)
    }

    fn commits(&self) -> Option<bool> {
        match self.kind {
            Kind::Marker { commits, .. } => Some(commits),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Placed(u64),
    Duplicate(u64),
    Refused(i16),
}

#[derive(Default)]
pub struct Model {
    pub entries: Vec<Entry>,
}

impl Model {
    pub fn end(&self) -> u64 {
        self.entries.last().map_or(0, Entry::end)
    }

    fn of(&self, id: i64) -> impl DoubleEndedIterator<Item = &Entry> {
        (self.entries.iter()).filter(move |entry| entry.id == id && entry.kind != Kind::Plain)
    }

    pub fn epoch(&self, id: i64) -> i16 {
        self.of(id).next_back().map_or(0, |last| last.epoch)
    }

    /// The data of one epoch, newest first.
    pub fn data(&self, id: i64, epoch: i16) -> impl Iterator<Item = &Entry> {
        let is_its = move |entry: &&Entry| entry.epoch == epoch && entry.sequences().is_some();
        self.of(id).rev().filter(is_its)
    }

    pub fn next_sequence(&self, id: i64, epoch: i16) -> i32 {
        let last = self.data(id, epoch).find_map(Entry::sequences);
        last.map_or(0, |(_, next)| next)
    }

    pub fn coordinator(&self, id: i64) -> i32 {
        let coordinators = self.of(id).map(|entry| match entry.kind {
            Kind::Marker { coordinator, .. } => coordinator,
            _ => 0,
        });
        coordinators.max().unwrap_or(0)
    }

    pub fn is_in_transaction(&self, id: i64) -> bool {
        self.of(id).next_back().is_some_and(Entry::is_transactional)
    }

    pub fn answer(&self, new: &Entry) -> Answer {
        let Entry { id, epoch, .. } = *new;
        let mut last_five = self.data(id, epoch).take(5);
        match new.kind {
            Kind::Plain => {}
            _ if epoch < self.epoch(id) => return Answer::Refused(47),
            Kind::Marker { coordinator, .. } if coordinator < self.coordinator(id) => {
                return Answer::Refused(52);
            }
            Kind::Marker { .. } => {}
            Kind::Data { sequence, .. } => {
                if let Some(first) = last_five.find(|old| old.sequences() == new.sequences()) {
                    return Answer::Duplicate(first.base);
                } else if sequence != self.next_sequence(id, epoch) {
                    return Answer::Refused(45);
                } else if self.is_in_transaction(id) && !new.is_transactional() {
                    return Answer::Refused(48);
                }
            }
        }
        Answer::Placed(new.base)
    }

    fn marker_of(&self, batch: &Entry) -> Option<&Entry> {
        (self.of(batch.id)).find(|later| later.base > batch.base && later.commits().is_some())
    }

    /// By the batches that end after `from`.
    pub fn last_stable(&self, from: u64, high_watermark: u64) -> u64 {
        let is_unstable = |batch: &&Entry| {
            batch.is_transactional()
                && batch.end() > from
                && (self.marker_of(batch)).is_none_or(|marker| marker.base >= high_watermark)
        };
        let first = self.entries.iter().find(is_unstable);
        first.map_or(high_watermark, |first| first.base.min(high_watermark))
    }

    /// What a consumer gets from `start` up to `end`.
    pub fn seen(&self, start: u64, end: u64) -> Seen {
        let mut seen = Seen::default();
        for batch in self.entries.iter().filter(|batch| batch.end() <= end) {
            match self.marker_of(batch).filter(|_| batch.is_transactional()) {
                _ if batch.commits().is_some() => {}
                Some(marker) if marker.commits() == Some(false) => {
                    if marker.base >= start && start < end {
                        seen.aborted.push((batch.id, batch.base, marker.base));
                    }
                }
                _ => seen.offsets.extend(batch.base.max(start)..batch.end()),
            }
        }
        seen.aborted.sort_by_key(|&(.., marker)| marker);
        seen.aborted.dedup_by_key(|&mut (.., marker)| marker);
        seen
    }
}
