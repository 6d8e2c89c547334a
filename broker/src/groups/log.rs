//! Reading a shard from its partition, and writing its changes there.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use kafka_protocol::ResponseError;
use strandline_engine::{Appended, Batch, Offset};
use strandline_replicator::{Acks, Error, Partition, Ticket};

use super::record::{self, Change, Parsed};
use super::shard::{Now, Shard, Write};
use super::waiter::Outcome;

const READ_BYTES: usize = 1 << 20;
/// A batch is closed once it has this much.
const BATCH_BYTES: usize = 1 << 20;

/// Replays the log below `end`, which is committed. Blocks.
pub fn load(
    partition: &Partition,
    end: Offset,
    shard: &mut Shard,
    now: impl Fn() -> Now,
) -> anyhow::Result<()> {
    // The groups come last, so that a long load takes nothing from their members' sessions.
    let mut groups = BTreeMap::new();
    let (mut unreadable, mut first_unreadable) = (0_u64, None);
    let mut next = partition.bounds()?.start;
    while next < end {
        let read = partition.read(next, READ_BYTES)?;
        ensure!(read.next_offset() > next, "nothing to read at {next}");
        for batch in read.batches() {
            for record in batch?.records() {
                let record = record?;
                let parsed = record::parse(&record);
                if !matches!(parsed, Parsed::Change(..)) {
                    unreadable += 1;
                    first_unreadable.get_or_insert(record.offset());
                }
                match parsed {
                    Parsed::Change(id, change @ Change::Offset(..)) => {
                        shard.replay(now(), &id, change);
                    }
                    // To skip it would bring back an older offset.
                    Parsed::UnreadableOffset(id, name) => shard.replay_unreadable(now(), &id, name),
                    // Members that are not known join again, and lose nothing.
                    Parsed::Change(id, Change::Group(None)) | Parsed::UnreadableGroup(id) => {
                        groups.remove(&id);
                    }
                    Parsed::Change(id, change) => drop(groups.insert(id, change)),
                    Parsed::Unknown => {}
                }
            }
        }
        next = read.next_offset();
    }
    if let Some(first) = first_unreadable {
        tracing::warn!(
            partition = %partition.name(), unreadable, %first,
            "some records are not of this release; fetching an offset that one of them holds fails"
        );
    }
    for (group_id, change) in groups {
        shard.replay(now(), &group_id, change);
    }
    Ok(())
}

/// Appends `writes` in order, and says of each whether it is committed or certainly absent.
///
/// Where neither is known it fails, and the shard must be loaded again.
pub async fn append(
    partition: &Partition,
    writes: &[Write],
    now: Now,
) -> Result<Vec<Outcome<()>>, Error> {
    let (mut outcomes, mut last) = (Vec::new(), None);
    for write in writes {
        let mut outcome = Ok(());
        for (index, batch) in batches(write, now).enumerate() {
            match submit(partition, batch).await {
                Ok(ticket) => last = Some(ticket),
                Err(error) if index > 0 || error.may_be_present() => return Err(error),
                Err(error) => {
                    // Clients retry at once, and the replicator has warned of a short ISR.
                    tracing::debug!(group = write.group_id, %error, "cannot save a group's change");
                    outcome = Err(ResponseError::CoordinatorNotAvailable);
                    break;
                }
            }
        }
        outcomes.push(outcome);
    }
    // All are in one epoch, so the last vouches for the rest. Requests have their own timeouts.
    if let Some(ticket) = last {
        ticket.timeout(Duration::MAX).await?;
    }
    Ok(outcomes)
}

async fn submit(
    partition: &Partition,
    batch: Result<Batch, Error>,
) -> Result<Ticket<Appended>, Error> {
    partition.submit(batch?, Acks::All).await
}

fn batches(write: &Write, now: Now) -> impl Iterator<Item = Result<Batch, Error>> + Send {
    let mut changes = write.changes.iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = Batch::builder().timestamp(now.unix_millis);
        record::push(&mut batch, &write.group_id, changes.next()?);
        // A group's snapshot, the only large record, is always alone in its write.
        while let Some(change) = changes.next_if(|_| batch.size() < BATCH_BYTES) {
            record::push(&mut batch, &write.group_id, change);
        }
        let built = batch.build().map_err(strandline_engine::Error::from);
        Some(built.map_err(Error::from))
    })
}
