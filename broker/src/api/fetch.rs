//! Fetch: a long poll, on the leader or on a follower in the client's rack.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use strandline_engine::{Offset, Records};
use strandline_replicator::{Fetch, Partition, Role};

use super::broker::{Broker, isolation, not_leader};
use super::fetch_reply::{Outcome, encode};
use super::reply::{Asked, Reply};
use super::{Fault, patience};
use crate::refusal::Refusal;
use crate::room::Share;

const WAIT_MAX: Duration = Duration::from_secs(30);

enum Plan {
    Read(Source),
    Answer(Outcome),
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
                .unwrap_or_else(|refusal| Plan::Answer(Outcome::Failed(refusal.code)))
        }));
    }

    let max_bytes = size(request.max_bytes).min(broker.settings.fetch_max_bytes);
    let mut fetch = Fetch::new()
        .isolation(isolation(request.isolation_level))
        .min_bytes(size(request.min_bytes))
        .max_bytes(max_bytes)
        .max_wait(patience(request.max_wait_ms, WAIT_MAX));
    for plan in &plans {
        fetch = match plan {
            Plan::Read(source) => fetch.partition(&source.partition, source.from, source.max_bytes),
            // The client must hear of an error or of a nearer replica at once.
            Plan::Answer(_) => fetch.max_wait(Duration::ZERO),
        };
    }
    let (results, records) = read(broker, fetch).await;

    let mut results = results.into_iter();
    let outcomes = plans.into_iter().map(|plan| match plan {
        Plan::Read(source) => source.outcome(results.next()),
        Plan::Answer(outcome) => outcome,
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
    let is_leader = partition.status()?.role == Role::Leader;
    // Only a client that names a rack can have been sent to a follower.
    if !is_leader && rack.is_empty() {
        return Err(not_leader());
    }
    let Ok(from) = wanted.fetch_offset.try_into().map(Offset::new) else {
        let error = ResponseError::OffsetOutOfRange.code();
        return Ok(Plan::Answer(Outcome::Failed(error)));
    };
    if is_leader && !rack.is_empty() {
        let replica = partition.select_replica(rack, from)?;
        if replica != broker.replicator.id() {
            return Ok(Plan::Answer(Outcome::Nearer(replica, partition.offsets()?)));
        }
    }
    Ok(Plan::Read(Source {
        partition,
        from,
        max_bytes: size(wanted.partition_max_bytes),
        is_leader,
    }))
}

/// Waits for records, and then for room to hold them until they are written.
async fn read(broker: &Broker, fetch: Fetch) -> (Vec<Result<Records, i16>>, Option<Share>) {
    let results = run(broker, fetch.clone()).await;
    let sizes = results.iter().flatten().map(|found| found.bytes().len());
    let bytes = sizes.sum();
    if bytes == 0 {
        return (results, None);
    }
    if let Some(share) = broker.fetched.try_take(bytes) {
        return (results, Some(share));
    }
    drop(results);
    let share = broker.fetched.take(bytes).await;
    let again = fetch.max_bytes(bytes).max_wait(Duration::ZERO);
    (run(broker, again).await, Some(share))
}

/// No results at all if the disk hangs or the node stops.
async fn run(broker: &Broker, fetch: Fetch) -> Vec<Result<Records, i16>> {
    let results = broker.replicator.fetch(fetch).await.into_iter().flatten();
    (results.map(|result| result.map_err(|error| error.kafka_code()))).collect()
}

impl Source {
    fn outcome(&self, result: Option<Result<Records, i16>>) -> Outcome {
        let out_of_range = ResponseError::OffsetOutOfRange.code();
        match result {
            Some(Ok(records)) => Outcome::Read(records),
            // Only the leader can tell, and a client that is told so loses its place.
            Some(Err(code)) if code == out_of_range && !self.is_leader => {
                Outcome::Failed(not_leader().code)
            }
            Some(Err(code)) => Outcome::Failed(code),
            None => Outcome::Failed(ResponseError::KafkaStorageError.code()),
        }
    }
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}
