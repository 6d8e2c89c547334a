//! The batches to send, where each was acknowledged, and the check of what comes back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use strandline_engine::{Offset, StoredBatch};

use crate::kafka::{Fetcher, Topic};

/// A prime, so that no partition gets the same few. Making each batch anew would take processor
/// time from the brokers.
const DISTINCT_BATCHES: usize = 61;
/// A broker writes the offset and the epoch into the bytes before these.
const KEPT_FROM: usize = 16;
const FETCH_WAIT: Duration = Duration::from_millis(500);
const SILENCE_MAX: Duration = Duration::from_secs(30);

/// For each partition: offsets, and which of the distinct batches lies there.
type Places = Vec<Vec<(Offset, usize)>>;

pub struct Ledger {
    batches: Arc<[Bytes]>,
    acknowledged: Places,
}

/// Reads a topic from its start, and notes what it is served.
pub struct Consumer {
    fetcher: Fetcher,
    batches: Arc<[Bytes]>,
    served: Places,
    count: usize,
}

impl Ledger {
    pub fn new(partitions: usize, next_batch: impl FnMut(usize) -> Result<Bytes>) -> Result<Self> {
        Ok(Self {
            batches: (0..DISTINCT_BATCHES)
                .map(next_batch)
                .collect::<Result<_>>()?,
            acknowledged: vec![Vec::new(); partitions],
        })
    }

    pub fn batch(&self, serial: usize) -> &Bytes {
        &self.batches[serial % DISTINCT_BATCHES]
    }

    pub fn note(&mut self, partition: usize, offset: Offset, serial: usize) {
        self.acknowledged[partition].push((offset, serial % DISTINCT_BATCHES));
    }

    pub fn consumer(&self, topic: &Topic) -> Result<Consumer> {
        Ok(Consumer {
            fetcher: Fetcher::connect(topic, vec![Offset::ZERO; topic.partitions])?,
            batches: Arc::clone(&self.batches),
            served: vec![Vec::new(); topic.partitions],
            count: 0,
        })
    }

    /// Has `consumer` read to the end. It must then have had every acknowledged batch, byte for
    /// byte and where it was said to be, and nothing else.
    pub fn check(self, topic: &Topic, mut consumer: Consumer) -> Result<()> {
        let ends = topic.end_offsets()?;
        while consumer.fetcher.positions() != ends {
            consumer.read_more()?;
        }
        compare(self.acknowledged, &consumer.served)
    }
}

impl Consumer {
    /// How many batches it has had.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Waits for a reply, which may be empty.
    pub fn poll(&mut self) -> Result<()> {
        for (partition, batch) in self.fetcher.fetch(FETCH_WAIT)? {
            let offset = batch.header().base_offset();
            let index = identify(&self.batches, &batch).with_context(|| {
                format!("partition {partition} has at {offset} what was never sent")
            })?;
            self.served[partition].push((offset, index));
            self.count += 1;
        }
        Ok(())
    }

    /// Waits for at least one batch.
    pub fn read_more(&mut self) -> Result<()> {
        let (before, started) = (self.count, Instant::now());
        while self.count == before {
            ensure!(
                started.elapsed() < SILENCE_MAX,
                "the consumer is sent nothing"
            );
            self.poll()?;
        }
        Ok(())
    }
}

/// The others differ in their CRC, which comes first.
fn identify(batches: &[Bytes], batch: &StoredBatch) -> Option<usize> {
    (batches.iter()).position(|own| own[KEPT_FROM..] == batch.bytes()[KEPT_FROM..])
}

fn compare(acknowledged: Places, served: &Places) -> Result<()> {
    for (partition, (mut acknowledged, served)) in acknowledged.into_iter().zip(served).enumerate()
    {
        acknowledged.sort_unstable();
        ensure!(
            acknowledged == *served,
            "partition {partition} serves {} batches that are not the {} that were acknowledged",
            served.len(),
            acknowledged.len()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use strandline_engine::Batches;

    use super::*;
    use crate::payload::{BATCH_RECORDS, RECORD_BYTES, Values};

    #[test]
    fn only_the_right_batch_at_the_right_offset_passes() -> Result<()> {
        for (noted, passes) in [
            (&[(0, 7)][..], true),
            (&[(0, 7 + DISTINCT_BATCHES)], true),
            (&[(0, 8)], false),
            (&[(16, 7)], false),
            (&[(0, 7), (16, 8)], false),
            (&[], false),
        ] {
            let mut values = Values::new(RECORD_BYTES, 0);
            let mut next = || values.batch(BATCH_RECORDS).map(|(batch, _)| batch);
            let mut ledger = Ledger::new(1, |_| Ok(next()?.bytes().clone()))?;
            for &(offset, serial) in noted {
                ledger.note(0, Offset::new(offset), serial);
            }
            let stored = |bytes: &Bytes| Batches::new(bytes.clone()).next().context("no batch");
            assert_eq!(identify(&ledger.batches, &stored(next()?.bytes())??), None);
            let index = identify(&ledger.batches, &stored(ledger.batch(7))??);
            let served = vec![vec![(Offset::ZERO, index.context("it is not known")?)]];
            let outcome = compare(ledger.acknowledged, &served);
            assert_eq!(outcome.is_ok(), passes, "{noted:?}");
        }
        Ok(())
    }
}
