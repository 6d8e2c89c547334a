//! Each way to write.

use std::time::Duration;

use futures_util::future::join_all;
use strandline_replicator::{
    Acks, Batch, Cause, Cleanup, Error, ErrorKind, LogConfig, NodeId, Partition, PartitionName,
    PartitionSpec, ProducerEpoch, VerificationGuard,
};

use super::logs::{Logs, TRIMMED};
use crate::kit::{Host, Outcome};

const TRANSACTION_TIMEOUT: Duration = Duration::from_millis(300);

fn keyed(value: &[u8]) -> (&[u8], &[u8]) {
    (&value[..8], value)
}

/// One run of one node.
pub struct Writer {
    partitions: [Partition; 3],
    queue: u64,
}

impl Writer {
    pub async fn open(host: &Host) -> Outcome<Self> {
        let node = host.node();
        // Small, so that sends fill batches and readers cross segments.
        let config = LogConfig::default()
            .segment_bytes(4 << 10)
            .max_batch_bytes(3 << 10);
        let open = async |index: u32, config| -> Outcome<Partition> {
            let replicas = (index..index + 3).map(|node| NodeId::new(node % 4));
            let spec = PartitionSpec::new(PartitionName::new("log", index)?, replicas);
            Ok(node.ensure_partition(spec.config(config)).await?)
        };
        // No key repeats, so the cleaner takes only aborted records, and leaves readers the gaps.
        let compacted = config.cleanup(Cleanup::Compact).min_dirty_ratio(0.05);
        let trimmed = config.retention_bytes(Some(2 << 10));
        Ok(Self {
            partitions: [
                open(0, compacted).await?,
                open(1, config).await?,
                open(TRIMMED as u32, trimmed).await?,
            ],
            queue: host.random(u64::MAX),
        })
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub async fn send(&self, logs: &Logs, host: &Host) -> Outcome {
        let index = host.random(3) as usize;
        let sends = (0..=host.random(6)).map(|_| {
            let change = logs.begin(&[index], Some(self.queue), host);
            let ticket = self.partitions[index].send(keyed(&change.values[0]));
            async move {
                let sent = ticket.await.map(|offset| vec![offset]);
                logs.end(&change, &sent, host);
                sent.map(|_| host.count("send_acknowledged"))
            }
        });
        Ok(join_all(Vec::from_iter(sends))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?)
    }

    pub async fn append_at(&self, logs: &Logs, host: &Host) -> Outcome {
        let (index, partition) = (1, &self.partitions[1]);
        let known_end = logs.known_end(index);
        let expected = match host.random(4) {
            0 => known_end + host.random(3),
            _ => partition.offsets().await?.end,
        };
        assert!(
            expected >= known_end,
            "the log ends at {expected}, below {known_end}"
        );
        let known_end = logs.known_end(index);
        let change = logs.begin(
            &vec![index; 1 + host.random(2) as usize],
            Some(self.queue),
            host,
        );
        let appended = partition.append_at(expected, &change.values).await;
        let offsets = |start| Vec::from_iter((0..change.values.len() as u64).map(|it| start + it));
        logs.end(&change, &appended.clone().map(|it| offsets(it.start)), host);
        match appended {
            Ok(offsets) => {
                assert_eq!(offsets, expected..expected + change.values.len() as u64);
                host.count("conditional_append_taken");
            }
            Err(error) => {
                let &Cause::UnexpectedEnd { end, .. } = error.cause() else {
                    return Err(error.into());
                };
                assert!(
                    end != expected && end >= known_end,
                    "{error}, but it has reached {known_end}"
                );
                assert!(
                    partition.offsets().await?.end >= end,
                    "{error}, which is not committed"
                );
                host.count("conditional_append_refused");
            }
        }
        Ok(())
    }

    /// It works only on the leader, and the oracle must let no more go than this asks for.
    pub async fn delete_before(&self, logs: &Logs, host: &Host) -> Outcome {
        let start = logs.known_end(TRIMMED).saturating_sub(host.random(8));
        let deleted = self.partitions[TRIMMED].delete_before(start).await;
        host.note(format_args!("deletes before {start}: {deleted:?}"));
        Ok(())
    }

    pub async fn append_atomically(&self, logs: &Logs, host: &Host) -> Outcome {
        let indexes = [&[0, 1][..], &[1, 0, 1], &[0, TRIMMED, 1], &[0]][host.random(4) as usize];
        let change = logs.begin(indexes, None, host);
        let partitions = indexes.iter().map(|&index| &self.partitions[index]);
        let mut records = Vec::from_iter(partitions.zip(change.values.iter().map(|it| keyed(it))));
        // One more partition is deleted under the transaction, which must end in the others anyway.
        let doomed = match host.random(5) {
            0 => host.node().open_partition("doomed", 3).await.ok(),
            _ => None,
        };
        if let Some(doomed) = doomed.clone() {
            let own = host.clone();
            host.spawn(async move {
                own.sleep(Duration::from_micros(own.random(20_000))).await;
                drop(doomed.delete().await);
                Ok(())
            });
        }
        records.extend(doomed.iter().map(|doomed| (doomed, keyed(b"unwanted"))));
        let mut appended = host.node().append_atomically(records).await;
        appended
            .iter_mut()
            .for_each(|offsets| offsets.truncate(indexes.len()));
        logs.end(&change, &appended, host);
        host.count(if appended.is_ok() {
            "atomic_append_committed"
        } else {
            "atomic_append_failed"
        });
        match appended {
            Err(error)
                if doomed.is_some()
                    && matches!(
                        error.cause(),
                        Cause::UnknownPartition(_) | Cause::Replaced(_)
                    ) =>
            {
                host.count("participant_deleted");
                Ok(())
            }
            appended => Ok(appended.map(drop)?),
        }
    }

    /// As a Kafka producer would, if this node leads the partition. All nodes share two ids, and so
    /// fence each other.
    pub async fn run_transaction(&self, logs: &Logs, host: &Host) -> Outcome {
        let is_led = |index: &usize| {
            self.partitions[*index]
                .status()
                .is_ok_and(|it| it.leader == Some(host.node().id()))
        };
        let index = (0..TRIMMED).find(is_led).unwrap_or(0);
        let (partition, id) = (
            &self.partitions[index],
            host.node()
                .transactional_id(format!("id-{}", host.random(2))),
        );
        let change = logs.begin(&[index], None, host);
        // As clients from before KIP-890 do.
        let keeps_epoch = host.random(2) == 0;
        let write = async |(producer, guard): (ProducerEpoch, VerificationGuard), sequence| {
            let batch =
                Batch::builder()
                    .timestamp(0)
                    .producer(producer.id, producer.epoch, sequence);
            let batch = batch
                .transactional(true)
                .record(Some(&change.values[0][..8]), Some(&change.values[0]))
                .build()?;
            match keeps_epoch {
                true => {
                    partition
                        .submit(batch, Acks::All)
                        .guarded(guard)
                        .await?
                        .await
                }
                false => partition.submit(batch, Acks::All).await?.await,
            }
        };
        let end = |(producer, _), commits| match commits {
            _ if keeps_epoch => id.end_in_epoch(producer, commits),
            true => id.commit(producer),
            false => id.abort(producer),
        };
        let run = async {
            let producer = id.init_producer(TRANSACTION_TIMEOUT).await?;
            let added = id.add_partitions(producer, std::slice::from_ref(partition));
            let producer = (producer, added.await?);
            let written = write(producer, 0).await?;
            if host.random(3) == 0 {
                host.sleep(TRANSACTION_TIMEOUT * 2).await;
            }
            Ok::<_, Error>((producer, written.base_offset))
        };
        let (outcome, producer) = match run.await {
            // Nobody has asked for a commit.
            Err(error) => (Err(Error::Rejected(error.cause().clone())), None),
            Ok((producer, _)) if host.random(3) == 0 => {
                let aborted = end(producer, false).await;
                (
                    Err(Cause::TransactionAborted.into()),
                    aborted.ok().map(|_| producer),
                )
            }
            Ok((producer, offset)) => {
                let committed = end(producer, true).await;
                if committed
                    .as_ref()
                    .is_err_and(|it| matches!(it.cause(), Cause::TransactionAborted))
                {
                    host.count("transaction_timed_out");
                }
                (committed.map(|_| vec![offset]), None)
            }
        };
        logs.end(&change, &outcome, host);
        // Before the marker it joins the aborted transaction, and after it, it must be refused.
        if let Some(producer) = producer {
            host.sleep(Duration::from_millis(host.random(60))).await;
            match write(producer, 1).await.map_err(|error| error.kind()) {
                Err(ErrorKind::FencedProducer) => host.count("late_write_fenced"),
                Err(ErrorKind::InvalidTransactionState) => host.count("late_write_unverified"),
                _ => {}
            }
        }
        match outcome {
            Err(error) if error.kind() != ErrorKind::FencedProducer => Err(error.into()),
            _ => Ok(()),
        }
    }
}
