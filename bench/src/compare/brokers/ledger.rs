//! The batches to send, where each was acknowledged, and the check of what comes back.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use strandline_engine::{Offset, StoredBatch};

use crate::kafka::{Fetcher, Topic};
use crate::payload::standard_batches;

/// A prime, so that no partition gets the same few. Making each batch anew would take processor
/// time from the brokers.
const DISTINCT_BATCHES: usize = 61;
/// A broker writes the offset and the epoch into the bytes before these.
const KEPT_FROM: usize = 16;
pub const FETCH_WAIT: Duration = Duration::from_millis(500);
pub const SILENCE_MAX: Duration = Duration::from_secs(30);

pub struct Ledger {
    batches: Vec<Bytes>,
    /// For each partition: offsets, and the serial numbers of the batches there.
    acknowledged: Vec<Vec<(Offset, usize)>>,
}

impl Ledger {
    pub fn new(partitions: usize) -> Result<Self> {
        let mut next = standard_batches();
        let build = |_| Ok(next()?.bytes().clone());
        Ok(Self {
            batches: (0..DISTINCT_BATCHES).map(build).collect::<Result<_>>()?,
            acknowledged: vec![Vec::new(); partitions],
        })
    }

    pub fn batch(&self, serial: usize) -> &Bytes {
        &self.batches[serial % DISTINCT_BATCHES]
    }

    pub fn note(&mut self, partition: usize, offset: Option<Offset>, serial: usize) -> Result<()> {
        let offset = offset.context("an acknowledgement has no offset")?;
        self.acknowledged[partition].push((offset, serial));
        Ok(())
    }

    /// The topic must hold every acknowledged batch, byte for byte and where it was said to be,
    /// and nothing else.
    pub fn read_back(mut self, topic: &Topic) -> Result<()> {
        for noted in &mut self.acknowledged {
            noted.sort_unstable_by(|a, b| b.cmp(a));
        }
        let ends = topic.end_offsets()?;
        let mut fetcher = Fetcher::connect(topic, vec![Offset::ZERO; topic.partitions])?;
        let mut last_served = Instant::now();
        while fetcher.positions() != ends && last_served.elapsed() < SILENCE_MAX {
            for (partition, batch) in fetcher.fetch(FETCH_WAIT)? {
                self.strike_off(partition, &batch)?;
                last_served = Instant::now();
            }
        }
        let lost: usize = self.acknowledged.iter().map(Vec::len).sum();
        ensure!(lost == 0, "{lost} acknowledged batches were not read back");
        Ok(())
    }

    /// Takes the last of the partition's notes.
    fn strike_off(&mut self, partition: usize, batch: &StoredBatch) -> Result<()> {
        let offset = batch.header().base_offset();
        let is_right = self.acknowledged[partition]
            .pop()
            .is_some_and(|(at, serial)| {
                at == offset && batch.bytes()[KEPT_FROM..] == self.batch(serial)[KEPT_FROM..]
            });
        ensure!(
            is_right,
            "partition {partition} has at {offset} what was not acknowledged there"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::Batches;

    use super::*;

    #[test]
    fn only_the_right_batch_at_the_right_offset_passes() -> Result<()> {
        for (noted, passes) in [
            (Some((0, 7)), true),
            (Some((0, 8)), false),
            (Some((16, 7)), false),
            (None, false),
        ] {
            let mut ledger = Ledger::new(1)?;
            if let Some((offset, serial)) = noted {
                ledger.note(0, Some(Offset::new(offset)), serial)?;
            }
            let read = Batches::new(ledger.batch(7).clone())
                .next()
                .context("no batch")??;
            assert_eq!(ledger.strike_off(0, &read).is_ok(), passes, "{noted:?}");
        }
        Ok(())
    }
}
