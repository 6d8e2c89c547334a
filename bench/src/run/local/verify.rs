//! Reads everything back from the followers, and compares it with the input.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use strandline_engine::{Batches, Offset, StoredBatch};
use strandline_replicator::Partition;

use super::cluster::Cluster;
use crate::interrupt;
use crate::run::load::Totals;
use crate::run::outcome::ReadBack;
use crate::run::progress;
use crate::run::source::Source;
use crate::run::trail::Trail;

const READ_BYTES: usize = 1 << 20;

struct Reader<'a> {
    replica: &'a Partition,
    next: Offset,
    end: Offset,
    batches: Batches,
}

impl<'a> Reader<'a> {
    /// Waits until every replica has committed all that the leader has, and picks the last.
    fn of_follower(replicas: &'a [Partition], next: Offset) -> Result<Self> {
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
            next,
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

/// Compares every record with the input.
pub fn whole(cluster: &Cluster, source: Source<'_>, totals: &Totals) -> Result<ReadBack> {
    let difference = progress::counting("verifying", totals.records, |done| {
        compare(cluster, source, totals, done)
    })?;
    Ok(ReadBack::of(totals.records, difference))
}

/// Checks what retention has to keep. Without the deleted batches, the input cannot be replayed.
pub fn retained(cluster: &Cluster, trails: &[Trail]) -> Result<ReadBack> {
    let records = trails.iter().map(Trail::records_to_verify).sum();
    progress::counting("verifying", records, |done| {
        for (replicas, trail) in cluster.partitions.iter().zip(trails) {
            let mut found = trail.start();
            let mut reader = Reader::of_follower(replicas, found.next_offset())
                .context("the followers did not catch up")?;
            while let Some(batch) = reader.next_batch()? {
                interrupt::check()?;
                found.add_batch(&batch)?;
                done.fetch_add(batch.header().record_count().into(), Relaxed);
            }
            let name = reader.replica.name().to_string();
            if let Some(difference) = trail.difference(&name, found, reader.end) {
                return Ok(ReadBack::of(records, Some(difference)));
            }
        }
        Ok(ReadBack::of(records, None))
    })
}

/// Says where the logs first differ from the records that were appended, if they do.
fn compare(
    cluster: &Cluster,
    mut source: Source<'_>,
    totals: &Totals,
    done: &AtomicU64,
) -> Result<Option<String>> {
    let readers = cluster
        .partitions
        .iter()
        .map(|replicas| Reader::of_follower(replicas, Offset::ZERO));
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
