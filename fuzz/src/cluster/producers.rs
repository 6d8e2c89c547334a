//! Idempotent and transactional producers. Like Kafka's, they keep five batches in flight, and
//! send each again until it is acknowledged.

use std::collections::VecDeque;

use strandline_engine::{Batch, LogId, Marker, PartitionName};
use strandline_replicator::{Acks, Partition};

use super::Checked;
use super::world::World;

pub const PRODUCERS: i64 = 4;
/// This one and those after it write in transactions.
pub const FIRST_TRANSACTIONAL: i64 = 2;
const IN_FLIGHT_MAX: usize = 5;

/// One producer's dealings with one log.
#[derive(Default)]
pub struct Producer {
    epoch: i16,
    next_sequence: i32,
    /// The last batches of this epoch, oldest first.
    window: VecDeque<Sent>,
    /// Whether its transaction commits, from the verdict until a marker is acknowledged.
    verdict: Option<bool>,
    /// Counts verdicts, as a marker can be acknowledged more than once.
    verdicts: u32,
}

#[derive(Clone, Copy)]
struct Sent {
    sequence: i32,
    records: u32,
    is_acknowledged: bool,
}

/// What a write is to its producer.
#[derive(Clone, Copy, Debug)]
pub struct Try {
    producer: i64,
    epoch: i16,
    part: Part,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Data { sequence: i32 },
    Marker { verdict: u32 },
}

impl Producer {
    fn is_at_rest(&self) -> bool {
        self.verdict.is_none() && self.window.iter().all(|sent| sent.is_acknowledged)
    }

    /// A log that lacks its head takes any sequence from a stranger, so the first batch goes alone.
    fn has_room(&self) -> bool {
        let is_limited = |first: &Sent| first.sequence == 0 || self.window.len() == IN_FLIGHT_MAX;
        (self.window.front()).is_none_or(|first| first.is_acknowledged || !is_limited(first))
    }

    fn add(&mut self, records: u32) -> Sent {
        if self.window.len() == IN_FLIGHT_MAX {
            self.window.pop_front();
        }
        let sent = Sent {
            sequence: self.next_sequence,
            records,
            is_acknowledged: false,
        };
        self.next_sequence += records as i32;
        self.window.push_back(sent);
        sent
    }

    fn decide(&mut self, commits: bool) {
        (self.verdict, self.verdicts) = (Some(commits), self.verdicts + 1);
    }

    /// Gives up what is in flight, and aborts its transaction if it writes any.
    fn start_over(&mut self, id: i64) {
        (self.epoch, self.next_sequence) = (self.epoch + 1, 0);
        self.window.clear();
        if id >= FIRST_TRANSACTIONAL {
            self.decide(false);
        }
    }
}

impl World<'_> {
    fn producer(&mut self, log_id: LogId, id: i64) -> &mut Producer {
        self.producers.entry((log_id, id)).or_default()
    }

    /// The producers of the log that have something unacknowledged.
    pub(super) fn waiting_producers(&mut self, log_id: LogId) -> Vec<i64> {
        let waiting = (0..PRODUCERS).filter(|&id| !self.producer(log_id, id).is_at_rest());
        waiting.collect()
    }

    /// Sends again what is unacknowledged, and then up to `batches` new ones.
    pub(super) fn produce(
        &mut self,
        node: usize,
        name: &PartitionName,
        id: i64,
        batches: u8,
    ) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let log_id = partition.log_id();
        let producer = self.producer(log_id, id);
        if let Some(commits) = producer.verdict {
            return self.send_marker(node, &partition, id, commits);
        }
        let (epoch, window) = (producer.epoch, producer.window.clone());
        // As if their acknowledgements had been lost on the way.
        let doubts_all = batches > 0 && self.stage.chance(0.15);
        for sent in window {
            if (doubts_all || !sent.is_acknowledged) && self.producer(log_id, id).epoch == epoch {
                self.send(node, &partition, id, sent)?;
            }
        }
        for _ in 0..batches {
            let records = self.draw_record_count();
            let producer = self.producer(log_id, id);
            if producer.verdict.is_none() && producer.has_room() {
                let sent = producer.add(records);
                self.send(node, &partition, id, sent)?;
            }
        }
        Ok(())
    }

    /// A transaction with batches in flight can only be aborted, in a new epoch.
    pub(super) fn end_transaction(
        &mut self,
        node: usize,
        name: &PartitionName,
        id: i64,
        commits: bool,
    ) -> Checked {
        let Some(partition) = self.partition(node, name) else {
            return Ok(());
        };
        let producer = self.producer(partition.log_id(), id);
        if producer.is_at_rest() {
            producer.decide(commits);
        } else if producer.verdict.is_none() && !commits {
            producer.start_over(id);
            self.stage.case("producer_epoch_raised");
        }
        self.produce(node, name, id, 0)
    }

    fn send(&mut self, node: usize, partition: &Partition, id: i64, sent: Sent) -> Checked {
        // The node may have died of an earlier batch.
        if self.hosts[node].process.is_none() {
            return Ok(());
        }
        let (epoch, sequence) = (self.producer(partition.log_id(), id).epoch, sent.sequence);
        let builder = Batch::builder().producer(id, epoch, sequence);
        let builder = builder.transactional(id >= FIRST_TRANSACTIONAL);
        let batch = self.fill(builder, sent.records)?;
        let attempt = Try {
            producer: id,
            epoch,
            part: Part::Data { sequence },
        };
        self.submit(node, partition, &batch, Acks::All, Some(attempt))
    }

    fn send_marker(
        &mut self,
        node: usize,
        partition: &Partition,
        id: i64,
        commits: bool,
    ) -> Checked {
        let producer = self.producer(partition.log_id(), id);
        let (epoch, verdict) = (producer.epoch, producer.verdicts);
        let marker = if commits {
            Marker::commit
        } else {
            Marker::abort
        };
        let marker = marker(id, epoch, self.oracle.next_write() as i32);
        let batch = Batch::marker(marker.timestamp(self.stage.unix_millis()));
        let attempt = Try {
            producer: id,
            epoch,
            part: Part::Marker { verdict },
        };
        self.submit(node, partition, &batch, Acks::All, Some(attempt))
    }

    pub(super) fn take_acknowledgement(&mut self, log_id: LogId, attempt: Try) {
        let producer = self.producer(log_id, attempt.producer);
        match attempt.part {
            _ if attempt.epoch != producer.epoch => {}
            Part::Data { sequence } => (producer.window.iter_mut())
                .for_each(|sent| sent.is_acknowledged |= sent.sequence == sequence),
            Part::Marker { verdict } if verdict == producer.verdicts => producer.verdict = None,
            Part::Marker { .. } => {}
        }
    }

    /// The node's log has just refused a write on account of its producer.
    pub(super) fn take_rebuff(&mut self, node: usize, log_id: LogId, attempt: Try) -> Checked {
        self.stage.case("sequence_refused");
        let producer = self.producers.entry((log_id, attempt.producer));
        let producer = producer.or_default();
        let is_early = matches!(attempt.part, Part::Data { sequence } if
            (producer.window.iter()).any(|sent| !sent.is_acknowledged && sent.sequence < sequence));
        if !is_early && self.oracle.see_rebuff(node, log_id, attempt.producer)? {
            producer.start_over(attempt.producer);
            self.stage.case("producer_epoch_raised");
        }
        Ok(())
    }
}
