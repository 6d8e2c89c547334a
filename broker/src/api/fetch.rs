//! Fetch: a long poll, on the leader or on a follower in the client's rack.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use strandline_engine::Offset;
use strandline_replicator::{Fetch, Partition, Role};
use tokio::time::timeout;

use super::broker::{Broker, isolation, not_leader};
use super::fetch_reply::{Fetched, TopicPartitions, encode};
use super::reply::{Asked, Reply};
use super::reply_memory::{Reservation, STALL_MAX};
use super::{Fault, patience};
use crate::refusal::{Refusal, code_of};

const WAIT_MAX: Duration = Duration::from_secs(30);
/// Long enough for stalled connections to be closed, which frees their memory.
const MEMORY_WAIT_MAX: Duration = STALL_MAX.saturating_mul(2);
/// How long a connection rests after a fetch that found nothing and had no memory to wait in.
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// About what a long poll holds for each partition, here and in the replicator.
const PARTITION_BYTES: usize = 512;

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

/// `charge` pays for the request, and is dropped with it before the wait.
pub async fn fetch(
    broker: &Broker,
    request: FetchRequest,
    asked: Asked,
    charge: impl Send,
) -> Result<Reply, Fault> {
    // We open no sessions, so clients name every partition each time.
    if request.session_id != 0 {
        let error = ResponseError::FetchSessionIdNotFound.code();
        return encode(asked, error, &[], []);
    }
    let (topics, plans) = plan_all(broker, &request);
    let mut fetch = Fetch::new()
        .skip_empty_batches(true)
        .isolation(isolation(request.isolation_level))
        .min_bytes(size(request.min_bytes))
        .max_bytes(size(request.max_bytes).min(broker.settings.fetch_max_bytes));
    let mut max_wait = patience(request.max_wait_ms, WAIT_MAX);
    drop(request);
    for plan in &plans {
        match plan {
            Plan::Read(source) => {
                fetch = fetch.partition(&source.partition, source.from, source.max_bytes);
            }
            // The client must hear of an error or of a nearer replica at once.
            Plan::Known(_) => max_wait = Duration::ZERO,
        }
    }

    let memory = (broker.reply_memory).try_for_long_poll(plans.len() * PARTITION_BYTES);
    let memory = memory.ok_or(charge);
    if memory.is_ok() {
        fetch = fetch.max_wait(max_wait);
    }
    let (results, records) = read(broker, fetch).await;
    let is_idle = |result: &Fetched| matches!(result, Fetched::Read(found) if found.is_empty());
    let pause = (memory.is_err() && results.iter().all(is_idle)).then(|| max_wait.min(PAUSE_MAX));

    let mut results = results.into_iter();
    let outcomes = plans.into_iter().map(|plan| match plan {
        Plan::Read(source) => source.outcome(broker, results.next()),
        Plan::Known(outcome) => outcome,
    });
    Ok(Reply {
        records,
        pause,
        ..encode(asked, 0, &topics, outcomes)?
    })
}

/// The partitions to answer for, and a plan for each. As in Kafka, one that is named several
/// times is answered once.
fn plan_all(broker: &Broker, request: &FetchRequest) -> (Vec<TopicPartitions>, Vec<Plan>) {
    let (mut topics, mut plans, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for topic in &request.topics {
        let (name, mut indexes) = (topic.topic.as_str(), Vec::new());
        for wanted in &topic.partitions {
            if seen.insert((name, wanted.partition)) {
                let plan = plan(broker, name, wanted, &request.rack_id);
                plans.push(plan.unwrap_or_else(|error| Plan::Known(failure(error.code))));
                indexes.push(wanted.partition);
            }
        }
        if !indexes.is_empty() {
            topics.push((name.to_owned(), indexes));
        }
    }
    (topics, plans)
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

/// Waits for records, and reserves the memory to hold them until they are written. If that is
/// short it reads fewer, and if even one batch does not fit it waits for memory, but not for long.
async fn read(broker: &Broker, fetch: Fetch) -> (Vec<Fetched>, Reservation) {
    let memory = &broker.reply_memory;
    let again = |bytes| {
        run(
            broker,
            (fetch.clone().max_bytes(bytes)).max_wait(Duration::ZERO),
        )
    };
    let reserve = |(results, bytes)| match memory.try_for_records(bytes) {
        Some(reservation) => Ok((results, reservation)),
        None => Err(bytes),
    };
    let all_bytes = match reserve(run(broker, fetch.clone()).await) {
        Ok(found) => return found,
        Err(bytes) => bytes,
    };
    let fewer_bytes = match reserve(again(all_bytes.min(memory.spare_record_bytes())).await) {
        Ok(found) => return found,
        Err(bytes) => bytes,
    };
    let waited = timeout(MEMORY_WAIT_MAX, memory.for_records(fewer_bytes)).await;
    let (mut results, bytes) = again(fewer_bytes).await;
    // Meanwhile an earlier partition may have gained a larger batch.
    let reservation = waited.ok().filter(|_| bytes <= fewer_bytes);
    if let Some(reservation) = reservation.or_else(|| memory.try_for_records(bytes)) {
        return (results, reservation);
    }
    for result in &mut results {
        if let Fetched::Read(records) = result {
            *result = Fetched::Withheld(records.bounds());
        }
    }
    (results, Reservation::default())
}

/// The results, and the bytes of their records. None at all if the disk hangs or the node stops.
async fn run(broker: &Broker, fetch: Fetch) -> (Vec<Fetched>, usize) {
    let results = broker.replicator.fetch(fetch).await.unwrap_or_default();
    let sizes = results.iter().flatten().map(|found| found.bytes().len());
    let bytes = sizes.sum();
    let results = results.into_iter().map(|result| match result {
        Ok(records) => Fetched::Read(records),
        Err(error) => failure(code_of(&error)),
    });
    (results.collect(), bytes)
}

/// Consumers retry a fetch only after a few errors. Java's throws at `LEADER_NOT_AVAILABLE`, kafka-go
/// and sarama hand `OFFSET_NOT_AVAILABLE` to the application, and kafkajs runs out of retries on it.
fn failure(code: i16) -> Fetched {
    Fetched::Failed(match ResponseError::try_from_code(code) {
        Some(ResponseError::LeaderNotAvailable | ResponseError::OffsetNotAvailable) => {
            ResponseError::NotLeaderOrFollower.code()
        }
        _ => code,
    })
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
