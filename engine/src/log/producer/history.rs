//! What a log remembers of one producer, and the rules for its next batch.

use std::ops::Range;

use super::error::ProducerError;
use super::event::{Event, Kind};
use crate::dating::latest_date;
use crate::format::schema;
use crate::ids::Offset;

/// A Kafka producer has at most this many requests in flight, so retries no older one.
const BATCHES_KEPT: usize = 5;

/// What a log knows of a producer, up to the log's end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStatus {
    /// The producer.
    pub producer_id: i64,
    /// Its latest epoch. Older ones are refused.
    pub epoch: i16,
    /// The sequence number of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// The offsets of the batch that holds that record.
    pub last_batch: Option<Range<Offset>>,
    /// The last offset of its last batch or marker.
    pub last_offset: Offset,
    /// When this node last saw it, in milliseconds since the Unix epoch. Expiry counts from here.
    pub last_seen: i64,
    /// The coordinator epoch of its last marker. Older ones are refused.
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<Offset>,
}

/// Where one of a producer's batches went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Written {
    pub base: Offset,
    pub append_time: Option<i64>,
    offset_count: u32,
    sequence: i32,
}

impl Written {
    pub fn end(&self) -> Offset {
        Offset::new(self.base.get().saturating_add(self.offset_count.into()))
    }

    /// Sequences wrap from `i32::MAX` to 0.
    fn sequence_plus(&self, count: u32) -> i32 {
        self.sequence.wrapping_add_unsigned(count) & i32::MAX
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct History {
    epoch: i16,
    /// Whether the log saw this epoch begin, and so has missed none of its batches.
    saw_epoch_begin: bool,
    /// The last few of this epoch, oldest first.
    batches: Vec<Written>,
    coordinator_epoch: Option<i32>,
    pub transaction_start: Option<Offset>,
    /// The end of its last batch or marker.
    pub end: Offset,
    last_seen: i64,
    /// The timestamp of its last batch, if that is after `last_seen`.
    later_timestamp: Option<i64>,
}

impl History {
    /// A producer of which nothing is known before `event`.
    pub fn before(event: &Event) -> Self {
        Self {
            epoch: event.epoch,
            saw_epoch_begin: false,
            batches: Vec::new(),
            coordinator_epoch: None,
            transaction_start: None,
            end: event.base,
            last_seen: event.seen_at,
            later_timestamp: None,
        }
    }

    /// Judges a batch on its way in. If it is a retry, returns where it went the first time.
    /// With `may_have_forgotten`, the producer may have written batches that are not known.
    pub fn check(
        &self,
        event: &Event,
        may_have_forgotten: bool,
    ) -> Result<Option<Written>, ProducerError> {
        let producer_id = event.producer_id;
        if event.epoch < self.epoch {
            return Err(ProducerError::Fenced {
                producer_id,
                epoch: event.epoch,
                latest: self.epoch,
            });
        }
        match event.kind {
            Kind::Marker {
                coordinator_epoch, ..
            } => match coordinator_epoch.zip(self.coordinator_epoch) {
                Some((epoch, latest)) if epoch < latest => Err(ProducerError::CoordinatorFenced {
                    producer_id,
                    epoch,
                    latest,
                }),
                _ => Ok(None),
            },
            Kind::Data {
                sequence,
                is_transactional,
                ..
            } => {
                let sequence = sequence.unwrap_or(-1);
                if let Some(first) = self.first_try(event, sequence) {
                    return Ok(Some(first));
                }
                self.check_sequence(event, sequence, may_have_forgotten)?;
                if self.transaction_start.is_some() && !is_transactional {
                    return Err(ProducerError::InTransaction { producer_id });
                }
                Ok(None)
            }
        }
    }

    fn first_try(&self, event: &Event, sequence: i32) -> Option<Written> {
        let wanted = (event.epoch, sequence, event.offset_count);
        let is_same = |batch: &&Written| (self.epoch, batch.sequence, batch.offset_count) == wanted;
        self.batches.iter().find(is_same).copied()
    }

    fn check_sequence(
        &self,
        event: &Event,
        found: i32,
        may_have_forgotten: bool,
    ) -> Result<(), ProducerError> {
        let producer_id = event.producer_id;
        let expected = match self.batches.last() {
            _ if event.epoch > self.epoch => 0,
            Some(last) => last.sequence_plus(last.offset_count),
            None if self.saw_epoch_begin => 0,
            None if found == 0 || may_have_forgotten => found,
            None => return Err(ProducerError::Unknown { producer_id, found }),
        };
        if found != expected {
            return Err(ProducerError::OutOfSequence {
                producer_id,
                expected,
                found,
            });
        }
        Ok(())
    }

    /// Takes in a batch that is in the log, whatever the rules say of it.
    pub fn apply(&mut self, event: &Event) {
        if event.epoch != self.epoch {
            (self.epoch, self.saw_epoch_begin) = (event.epoch, true);
            self.batches.clear();
        }
        (self.end, self.last_seen) = (event.end(), event.seen_at);
        self.later_timestamp = event.timestamp.filter(|&own| own > event.seen_at);
        match event.kind {
            Kind::Data {
                sequence,
                is_transactional,
                append_time,
            } => {
                if is_transactional {
                    self.transaction_start.get_or_insert(event.base);
                }
                let Some(sequence) = sequence else { return };
                if self.batches.len() >= BATCHES_KEPT {
                    self.batches.remove(0);
                }
                self.batches.push(Written {
                    base: event.base,
                    append_time,
                    offset_count: event.offset_count,
                    sequence,
                });
            }
            Kind::Marker {
                coordinator_epoch, ..
            } => {
                self.transaction_start = None;
                self.coordinator_epoch = coordinator_epoch.or(self.coordinator_epoch);
            }
        }
    }

    /// Keeps only what is known to have been so at `offset`. Returns whether there is any.
    pub fn rewind(&mut self, offset: Offset) -> bool {
        if self.end <= offset {
            return true;
        }
        // A batch that straddles `offset` is not known yet, so neither is a transaction it began.
        let straddler = self.batches.iter().find(|batch| batch.end() > offset);
        let known_to = straddler.map_or(offset, |batch| batch.base.min(offset));
        self.batches.retain(|batch| batch.end() <= offset);
        (self.end, self.saw_epoch_begin, self.coordinator_epoch) = (offset, false, None);
        self.transaction_start.take_if(|first| *first >= known_to);
        // Only a batch shows that the epoch had begun by then.
        !self.batches.is_empty()
    }

    /// Since when it has been silent, as that looks at the time of day `now`. The clock may have
    /// been behind when it was last seen.
    pub fn silent_since(&self, now: i64) -> i64 {
        latest_date(self.later_timestamp, self.last_seen, now)
    }

    pub fn store(&self, id: i64) -> schema::Producer {
        let batches = self.batches.iter().map(|batch| schema::ProducerBatch {
            base: batch.base,
            offset_count: batch.offset_count,
            sequence: batch.sequence,
            append_time: batch.append_time,
        });
        schema::Producer {
            id,
            epoch: self.epoch,
            saw_epoch_begin: self.saw_epoch_begin,
            batches: batches.collect(),
            coordinator_epoch: self.coordinator_epoch,
            transaction_start: self.transaction_start,
            end: self.end,
            last_seen: self.last_seen,
            later_timestamp: self.later_timestamp,
        }
    }

    pub fn load(stored: schema::Producer) -> Self {
        let batches = stored.batches.into_iter().map(|batch| Written {
            base: batch.base,
            append_time: batch.append_time,
            offset_count: batch.offset_count,
            sequence: batch.sequence,
        });
        Self {
            epoch: stored.epoch,
            saw_epoch_begin: stored.saw_epoch_begin,
            batches: batches.collect(),
            coordinator_epoch: stored.coordinator_epoch,
            transaction_start: stored.transaction_start,
            end: stored.end,
            last_seen: stored.last_seen,
            later_timestamp: stored.later_timestamp,
        }
    }

    pub fn status(&self, producer_id: i64) -> ProducerStatus {
        let last = self.batches.last();
        ProducerStatus {
            producer_id,
            epoch: self.epoch,
            last_sequence: last.map(|last| last.sequence_plus(last.offset_count.wrapping_sub(1))),
            last_batch: last.map(|last| last.base..last.end()),
            last_offset: Offset::new(self.end.get().saturating_sub(1)),
            last_seen: self.last_seen,
            coordinator_epoch: self.coordinator_epoch,
            transaction_start: self.transaction_start,
        }
    }
}
