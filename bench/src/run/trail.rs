//! A checksum of what a partition was sent, to verify it by when the records cannot be compared.

use std::collections::VecDeque;

use anyhow::Result;
use strandline_engine::{Offset, StoredBatch};

/// Places to start from lie no further apart than this share of the retention.
const STARTS_RETAINED: u64 = 16;

/// Sums up a partition's values in their order, however a broker has batched them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    records: u64,
    checksum: u32,
}

#[derive(Clone)]
pub struct Trail {
    retention_bytes: Option<u64>,
    sent: Digest,
    /// As of the end of the last whole batch, with the bytes of all batches until then.
    last_batch: (Digest, u64),
    /// The same at the starts of some batches that retention may not delete, the oldest first.
    starts: VecDeque<(Digest, u64)>,
}

impl Digest {
    fn add(&mut self, value: &[u8]) {
        self.records += 1;
        self.checksum = crc32c::crc32c_append(self.checksum ^ value.len() as u32, value);
    }

    /// It passes over any records that it already has, since a read begins with a whole batch.
    pub fn add_batch(&mut self, batch: &StoredBatch) -> Result<()> {
        batch.verify()?;
        for record in batch.records() {
            let record = record?;
            if record.offset() >= self.next_offset() {
                self.add(record.value().map_or(&[], |value| value));
            }
        }
        Ok(())
    }

    pub fn next_offset(self) -> Offset {
        Offset::new(self.records)
    }
}

impl Trail {
    pub fn new(retention_bytes: Option<u64>) -> Self {
        Self {
            retention_bytes,
            sent: Digest::default(),
            last_batch: Default::default(),
            starts: VecDeque::new(),
        }
    }

    pub fn add(&mut self, value: &[u8]) {
        self.sent.add(value);
    }

    /// The values that were added since the last call make up a batch of this size.
    pub fn end_batch(&mut self, bytes: usize) {
        let Some(retention) = self.retention_bytes else {
            return;
        };
        let end = self.last_batch.1 + bytes as u64;
        if (self.starts.back()).is_none_or(|(_, at)| end - at > retention / STARTS_RETAINED) {
            self.starts.push_back(self.last_batch);
        }
        while self.starts.len() > 1 && end - self.starts[0].1 > retention {
            self.starts.pop_front();
        }
        self.last_batch = (self.sent, end);
    }

    /// Where to read back from. Retention must keep all that follows, so it cannot race the reader,
    /// and a log that has deleted too much fails.
    pub fn start(&self) -> Digest {
        self.starts.front().map_or_else(Digest::default, |it| it.0)
    }

    /// How many records lie from the [`start`](Self::start) on.
    pub fn records_to_verify(&self) -> u64 {
        self.sent.records - self.start().records
    }

    /// Given the [`start`](Self::start) with all that was read added, and the partition's end.
    pub fn difference(&self, name: &str, found: Digest, end: Offset) -> Option<String> {
        let (end, records) = (end.get(), self.sent.records);
        match end == records {
            true if found == self.sent => None,
            true => Some(format!("{name} does not return the records that were sent")),
            false => Some(format!(
                "{name} ends at offset {end}, and {records} records were sent"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of batches of one record each, whose value is its offset.
    fn trail(retention_bytes: Option<u64>, sizes: &[usize]) -> Trail {
        let mut trail = Trail::new(retention_bytes);
        for (offset, &size) in sizes.iter().enumerate() {
            trail.add(&offset.to_be_bytes());
            trail.end_batch(size);
            assert!(trail.starts.len() as u64 <= 2 * STARTS_RETAINED + 1);
        }
        trail
    }

    #[test]
    fn nearly_all_that_retention_must_keep_is_verified_and_no_more() {
        let count = |retention, sizes: &[usize]| trail(retention, sizes).records_to_verify();
        assert_eq!(count(None, &[10; 5000]), 5000);
        assert_eq!(count(Some(16_000), &[10; 1600]), 1600);
        assert!((1500..=1600).contains(&count(Some(16_000), &[10; 50_003])));
        assert_eq!(count(Some(16_000), &[10, 10, 20_000]), 1);
    }

    #[test]
    fn a_changed_lost_or_extra_record_is_a_difference() {
        let trail = trail(Some(1000), &[100; 50]);
        let differs = |values: &[usize], end| {
            let mut found = trail.start();
            values.iter().for_each(|it| found.add(&it.to_be_bytes()));
            trail.difference("p", found, Offset::new(end)).is_some()
        };
        let mut values: Vec<_> = (40..50).collect();
        assert!(!differs(&values, 50));
        assert!(differs(&values, 51) && differs(&values[1..], 50));
        values.swap(3, 4);
        assert!(differs(&values, 50));
    }
}
