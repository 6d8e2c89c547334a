//! Reads everything back from the followers, and compares it with the input.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use strandline_engine::{Batches, Offset, StoredBatch};
use strandline_replicator::Partition;

use super::cluster::Cluster;
use crate::interrupt;
use crate::run::load::Totals;
use crate::run::progress;
use crate::run::source::Source;

const READ_BYTES: usize = 1 << 20;

struct Reader<'a> {
    replica: &'a Partition,
    next: Offset,
    end: Offset,
    batches: Batches,
}

impl<'a> Reader<'a> {
    /// Waits until every replica has committed all that the leader has, and picks the last.
    fn of_follower(replicas: &'a [Partition]) -> Result<Self> {
        let end = replicas[0].bounds()?.end;
        for replica in replicas {
            // One that fell out of the ISR under the load serves no reads until it is back.
            let size = replicas.len();
            replica
                .wait_until(move |status| status.isr.len() == size)
                .blocking()?;
            replica.wait_for_high_watermark(end).blocking()?;
        }
        let (replica, batches) = (
            &replicas[replicas.len() - 1],
            Batches::new(Default::default()),
        );
        Ok(Self {
            replica,
            next: Offset::ZERO,
            end,
            batches,
        })
    }

    fn next_batch(&mut self) -> Result<Option<StoredBatch>> {
        if let Some(batch) = self.batches.next() {
            return Ok(Some(batch?));
        }
        if self.next < self.end {
            let records = self.replica.read(self.next, READ_BYTES)?;
            (self.next, self.batches) = (records.next_offset(), records.batches());
        }
        Ok(self.batches.next().transpose()?)
    }
}

/// Says where the logs first differ from the records that were appended, if they do.
pub fn first_difference(
    cluster: &Cluster,
    source: Source<'_>,
    totals: &Totals,
) -> Result<Option<String>> {
    progress::counting("verifying", totals.records, |done| {
        compare(cluster, source, totals, done)
    })
}

fn compare(
    cluster: &Cluster,
    mut source: Source<'_>,
    totals: &Totals,
    done: &AtomicU64,
) -> Result<Option<String>> {
    let readers = cluster
        .partitions
        .iter()
        .map(|replicas| Reader::of_follower(replicas));
    let mut readers = readers
        .collect::<Result<Vec<_>>>()
        .context("the followers did not catch up")?;
    let mut matched = 0;
    for turn in (0..readers.len()).cycle().take(totals.batches as usize) {
        interrupt::check()?;
        done.store(matched, Relaxed);
        let name = readers[turn].replica.name();
        let Some(batch) = readers[turn].next_batch()? else {
            return Ok(Some(format!("{name} ends before record {}", matched + 1)));
        };
        for record in batch.records() {
            let record = record?;
            matched += 1;
            if record.value().map(|value| &value[..]) != source.next()? {
                return Ok(Some(format!(
                    "{name} offset {} is not record {matched}",
                    record.offset()
                )));
            }
        }
    }
    for reader in &mut readers {
        if reader.next_batch()?.is_some() {
            return Ok(Some(format!(
                "{} holds more than was appended",
                reader.replica.name()
            )));
        }
    }
    let may_have_more = source.is_endless() || totals.ran_out_of_space;
    let is_complete = matched == totals.records && (may_have_more || source.next()?.is_none());
    Ok((!is_complete).then(|| format!("the logs hold only the first {matched} records")))
}
