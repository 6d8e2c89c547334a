//! Waits for records, within the memory that there is for them.

use std::collections::HashMap;
use std::time::Duration;

use strandline_engine::PartitionName;
use strandline_replicator::{Fetch, WatchSet};
use tokio::time::timeout;

use super::encode::Fetched;
use crate::connection::{ReplyMemory, Reservation, STALL_MAX};

/// Long enough for stalled connections to be closed, which frees their memory.
const MEMORY_WAIT_MAX: Duration = STALL_MAX.saturating_mul(2);
const DISK_WAIT_MAX: Duration = Duration::from_secs(30);

type Found = HashMap<PartitionName, Fetched>;

/// Reserves the memory to hold the records until they are written. If that is short it reads fewer,
/// and if even one batch does not fit it waits for memory, but not for long. `named` is `terms` with
/// the partitions that are new or have moved. Without a `max_wait` it gives only
/// offsets and errors. `None` if the disk hangs.
pub async fn read(
    memory: &ReplyMemory,
    watched: &mut WatchSet,
    named: Fetch,
    terms: Fetch,
    max_wait: Option<Duration>,
) -> Option<(Found, Reservation)> {
    let mut found = Found::new();
    let Some(max_wait) = max_wait else {
        poll(watched, named.max_bytes(1), Duration::ZERO, &mut found).await?;
        withhold(&mut found);
        return Some((found, Reservation::default()));
    };
    let all_bytes = poll(watched, named, max_wait, &mut found).await?;
    if let Some(reservation) = memory.try_for_records(all_bytes) {
        return Some((found, reservation));
    }
    withhold(&mut found);
    let fewer = terms
        .clone()
        .max_bytes(all_bytes.min(memory.spare_record_bytes()));
    let fewer_bytes = poll(watched, fewer, Duration::ZERO, &mut found).await?;
    if let Some(reservation) = memory.try_for_records(fewer_bytes) {
        return Some((found, reservation));
    }
    withhold(&mut found);
    let waited = timeout(MEMORY_WAIT_MAX, memory.for_records(fewer_bytes)).await;
    let bytes = poll(
        watched,
        terms.max_bytes(fewer_bytes),
        Duration::ZERO,
        &mut found,
    )
    .await?;
    // Meanwhile an earlier partition may have gained a larger batch.
    let reservation = waited.ok().filter(|_| bytes <= fewer_bytes);
    let reservation = reservation.or_else(|| memory.try_for_records(bytes));
    if reservation.is_none() {
        withhold(&mut found);
    }
    Some((found, reservation.unwrap_or_default()))
}

/// Adds what it reads to `found`, and returns the bytes of the records.
async fn poll(
    watched: &mut WatchSet,
    fetch: Fetch,
    max_wait: Duration,
    found: &mut Found,
) -> Option<usize> {
    let results = timeout(
        max_wait + DISK_WAIT_MAX,
        watched.fetch(fetch.max_wait(max_wait)),
    )
    .await
    .ok()?;
    let bytes = results
        .iter()
        .flat_map(|(_, it)| it)
        .map(|it| it.bytes().len())
        .sum();
    let results = results.into_iter();
    found.extend(results.map(|(name, it)| (name, it.map_or_else(Fetched::from, Fetched::Read))));
    Some(bytes)
}

fn withhold(found: &mut Found) {
    for fetched in found.values_mut() {
        if let Fetched::Read(records) = fetched {
            *fetched = Fetched::Withheld(records.bounds());
        }
    }
}
