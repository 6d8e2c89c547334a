//! Fetch: a long poll, on the leader or on a follower in the client's rack.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use strandline_engine::Offset;
use strandline_replicator::{Fetch, Partition, Role};
use tokio::time::{Instant, timeout_at};

use super::broker::{Broker, isolation, not_leader};
use super::fetch_reply::{Fetched, encode};
use super::reply::{Asked, Reply};
use super::{Fault, patience};
use crate::refusal::{Refusal, code_of};
use crate::room::Share;

const WAIT_MAX: Duration = Duration::from_secs(30);
/// The records that a reply may hold whatever other clients do. A connection has one at a time.
const ALLOWANCE_BYTES: usize = 64 << 10;

enum Plan {
    Read(Source),
    Known(Fetched),
}

struct Source {
    partition: Partition,
    from: Offset,
    max_bytes: usize,
    is_leader: bool,
}

pub async fn fetch(broker: &Broker, request: FetchRequest, asked: Asked) -> Result<Reply, Fault> {
    // We open no sessions, so clients name every partition each time.
    if request.session_id != 0 {
        let error = ResponseError::FetchSessionIdNotFound.code();
        return encode(asked, error, &[], []);
    }
    let mut plans = Vec::new();
    for topic in &request.topics {
        plans.extend(topic.partitions.iter().map(|wanted| {
            plan(broker, &topic.topic, wanted, &request.rack_id)
                .unwrap_or_else(|refusal| Plan::Known(Fetched::Failed(refusal.code)))
        }));
    }

    let max_bytes = size(request.max_bytes).min(broker.settings.fetch_max_bytes);
    // The client must hear of an error or of a nearer replica at once.
    let max_wait = match plans.iter().any(|plan| matches!(plan, Plan::Known(_))) {
        true => Duration::ZERO,
        false => patience(request.max_wait_ms, WAIT_MAX),
    };
    let mut fetch = Fetch::new()
        .isolation(isolation(request.isolation_level))
        .min_bytes(size(request.min_bytes))
        .max_bytes(max_bytes)
        .max_wait(max_wait);
    for plan in &plans {
        if let Plan::Read(source) = plan {
            fetch = fetch.partition(&source.partition, source.from, source.max_bytes);
        }
    }
    let (results, records) = read(broker, fetch, Instant::now() + max_wait).await;

    let mut results = results.into_iter();
    let outcomes = plans.into_iter().map(|plan| match plan {
        Plan::Read(source) => source.outcome(broker, results.next()),
        Plan::Known(outcome) => outcome,
    });
    let reply = encode(asked, 0, &request.topics, outcomes)?;
    Ok(Reply { records, ..reply })
}

fn plan(
    broker: &Broker,
    topic: &str,
    wanted: &FetchPartition,
    rack: &str,
) -> Result<Plan, Refusal> {
    let partition = broker.fenced(topic, wanted.partition, wanted.current_leader_epoch)?;
    let is_leader = partition.role()? == Role::Leader;
    // Only a client that names a rack can have been sent to a follower.
    if !is_leader && rack.is_empty() {
        return Err(not_leader());
    }
    let Ok(from) = wanted.fetch_offset.try_into().map(Offset::new) else {
        let error = ResponseError::OffsetOutOfRange.code();
        return Ok(Plan::Known(Fetched::Failed(error)));
    };
    if is_leader && !rack.is_empty() {
        let replica = partition.select_replica(rack, from)?;
        if replica != broker.replicator.id() {
            return Ok(Plan::Known(Fetched::Nearer(replica, partition.bounds()?)));
        }
    }
    Ok(Plan::Read(Source {
        partition,
        from,
        max_bytes: size(wanted.partition_max_bytes),
        is_leader,
    }))
}

/// Waits for records, and then for room to hold them until they are written. At the `deadline` it
/// makes do with fewer, or none.
async fn read(broker: &Broker, fetch: Fetch, deadline: Instant) -> (Vec<Fetched>, Option<Share>) {
    let room = &broker.fetched;
    let try_hold = |bytes| match bytes {
        ..=ALLOWANCE_BYTES => Some(None),
        _ => room.try_take(bytes).map(Some),
    };
    let (results, bytes) = run(broker, fetch.clone()).await;
    if let Some(share) = try_hold(bytes) {
        return (results, share);
    }
    drop(results);

    let again = |bytes| run(broker, fetch.max_bytes(bytes).max_wait(Duration::ZERO));
    if let Ok(share) = timeout_at(deadline, room.take(bytes)).await {
        return (again(bytes).await.0, Some(share));
    }
    // Half, so that a client that has stopped reading leaves some for the next.
    let (mut results, bytes) = again((room.free_bytes() / 2).clamp(ALLOWANCE_BYTES, bytes)).await;
    if let Some(share) = try_hold(bytes) {
        return (results, share);
    }
    for result in &mut results {
        if let Fetched::Read(records) = result {
            *result = Fetched::Withheld(records.bounds());
        }
    }
    (results, None)
}

/// The results, and the bytes of their records. None at all if the disk hangs or the node stops.
async fn run(broker: &Broker, fetch: Fetch) -> (Vec<Fetched>, usize) {
    let results = broker.replicator.fetch(fetch).await.unwrap_or_default();
    let sizes = results.iter().flatten().map(|found| found.bytes().len());
    let bytes = sizes.sum();
    let results = results.into_iter().map(|result| match result {
        Ok(records) => Fetched::Read(records),
        Err(error) => Fetched::Failed(code_of(&error)),
    });
    (results.collect(), bytes)
}

impl Source {
    fn outcome(&self, broker: &Broker, result: Option<Fetched>) -> Fetched {
        // Only the leader can call an offset out of range: a client that is told so loses its place.
        let for_leader = [
            ResponseError::OffsetOutOfRange,
            ResponseError::NotLeaderOrFollower,
        ];
        let is_for_leader = |code| for_leader.iter().any(|error| error.code() == code);
        match result {
            Some(Fetched::Failed(code)) if !self.is_leader && is_for_leader(code) => {
                self.back_to_leader(broker)
            }
            Some(fetched) => fetched,
            None => Fetched::Failed(ResponseError::KafkaStorageError.code()),
        }
    }

    /// After a mere error, librdkafka 2.0 keeps asking its follower unless the leader has changed.
    fn back_to_leader(&self, broker: &Broker) -> Fetched {
        match self.partition.status().map(|status| status.leader) {
            Ok(Some(leader)) if leader != broker.replicator.id() => Fetched::Leader(leader),
            _ => Fetched::Failed(not_leader().code),
        }
    }
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}
